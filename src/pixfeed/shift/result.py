"""One set's scores."""

from typing import NamedTuple

METRICS = ("accuracy", "nll", "brier", "ece", "entropy", "confidence", "auroc")


class Result(NamedTuple):
    """One set's scores; None where one does not apply. `bins` is (count, confidence, correct)."""

    name: str
    kind: str
    type: str
    level: float
    origin: str
    rows: int
    accuracy: float | None
    nll: float | None
    brier: float | None
    ece: float | None
    entropy: float
    confidence: float
    auroc: float | None
    bins: list[list[float]]
