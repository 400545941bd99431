"""Metrics that rank rows: out-of-distribution detection, risk against coverage, and adaptive ECE.

None of them depends on the order of the rows, so that ranks' reports merge exactly.
"""

from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np

from pixfeed.base import checks
from pixfeed.base.arrays import as_numpy
from pixfeed.base.errors import ConfigError

ScoreName = Literal["max_probability", "entropy", "max_logit", "energy"]
OodScore = ScoreName | Callable[[Any], Any]
CURVE_POINTS = 100
_TRUE_POSITIVE_PERCENT = 95


def check_score(score: OodScore, logits: bool) -> None:
    if not callable(score):
        checks.choice("ood_score (if not a function)", score, get_args(ScoreName))
        if score in ("max_logit", "energy") and not logits:
            raise ConfigError(
                f"ood_score={score!r} needs predict to return logits, and logits=True"
            )


def entropies(probs: np.ndarray) -> np.ndarray:
    return np.asarray(-(probs * np.log(np.where(probs > 0, probs, 1))).sum(axis=1))


def ood_scores(score: OodScore, output: Any, probs: np.ndarray, temperature: float) -> np.ndarray:
    """Return a score for each row that is higher in distribution. An ensemble's are averaged."""
    from scipy import special

    if callable(score):
        values = as_numpy(score(output)).astype(np.float64)
        if values.shape != (len(probs),) or np.isnan(values).any():
            found = f"shape {values.shape}" if values.shape != (len(probs),) else "NaN"
            raise ConfigError(
                f"ood_score must give a number for each of {len(probs)} rows, not {found}"
            )
        return values
    if score in ("max_probability", "entropy"):
        return probs.max(axis=1) if score == "max_probability" else -entropies(probs)
    logits = np.ascontiguousarray(as_numpy(output), np.float64)
    if score == "max_logit":
        return np.asarray(np.atleast_2d(logits.max(axis=-1)).mean(axis=0))
    negative_energies = temperature * special.logsumexp(logits / temperature, axis=-1)
    return np.asarray(np.atleast_2d(negative_energies).mean(axis=0))


def detection(clean: np.ndarray, ood: np.ndarray) -> dict[str, float]:
    """Return AUROC, AUPR and the FPR at 95% TPR. The clean rows are the positives."""
    clean, ood = np.sort(clean), np.sort(ood)
    below, at_most = (np.searchsorted(ood, clean, side) for side in ("left", "right"))
    # The true and false positives with each clean row's score as the threshold.
    true = len(clean) - np.searchsorted(clean, clean)
    false = len(ood) - below
    rejected = len(clean) * (100 - _TRUE_POSITIVE_PERCENT) // 100
    return {
        "auroc": float((below + at_most).mean() / (2 * len(ood))),
        "aupr": float(np.mean(true / (true + false))),
        "fpr95": float(false[rejected] / len(ood)),
    }


def selective(confidences: np.ndarray, correct: np.ndarray, bins: int) -> dict[str, Any]:
    """Return adaptive ECE, and the risk-coverage curve with its area.

    Rows with the same confidence share their mean accuracy, so their order does not matter.
    """
    levels, owners, counts = np.unique(confidences, return_inverse=True, return_counts=True)
    accuracies = (np.bincount(owners, correct) / counts).repeat(counts)
    gaps = np.array_split(levels.repeat(counts) - accuracies, bins)
    risks = np.cumsum(1 - accuracies[::-1]) / np.arange(1, len(correct) + 1)
    covered = -(-np.arange(1, CURVE_POINTS + 1) * len(correct) // CURVE_POINTS)
    return {
        "adaptive_ece": float(sum(abs(some.sum()) for some in gaps) / len(correct)),
        "aurc": float(risks.mean()),
        "risks": risks[covered - 1].tolist(),
    }
