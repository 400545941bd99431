"""The scores of one test set."""

from typing import NamedTuple

LABELLED_METRICS = ("accuracy", "nll", "brier", "ece", "adaptive_ece", "classwise_ece", "aurc")
OOD_METRICS = ("auroc", "aupr", "fpr95")
METRICS = (*LABELLED_METRICS, "entropy", "confidence", *OOD_METRICS)


class Result(NamedTuple):
    """One set's scores, with None for those that do not apply to it.

    `bins` has the count, summed confidence and correct rows of each calibration bin. `risks` has
    the error rate among the most confident 1%, 2% and so on up to 100% of the rows.
    """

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
    # Reports of version 0.2 lack the rest.
    aupr: float | None = None
    fpr95: float | None = None
    adaptive_ece: float | None = None
    classwise_ece: float | None = None
    aurc: float | None = None
    risks: list[float] | None = None
