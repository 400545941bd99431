"""Accuracy, calibration and uncertainty, summed batch by batch."""

import numpy as np

from pixfeed.base.errors import ConfigError

_LEAST = 1e-12  # a probability of 0 for the true class counts as this, so that NLL stays finite


def probabilities(output: np.ndarray, logits: bool) -> np.ndarray:
    if np.isnan(output).any() or not np.isfinite(output.max(axis=1)).all():
        raise ConfigError("predict returned NaN or infinite values")
    if logits:
        output = np.exp(output - output.max(axis=1, keepdims=True))
    elif output.min() < 0 or np.abs(output.sum(axis=1) - 1).max() > 0.02:
        raise ConfigError(
            f"predict returned values from {output.min():.3g} to {output.max():.3g} that are not "
            "probabilities summing to 1. If they are logits, pass logits=True."
        )
    return np.asarray(output / output.sum(axis=1, keepdims=True))


class Tally:
    """One set's sums. Rows labelled -1 count for entropy and confidence only."""

    def __init__(self, bins: int) -> None:
        self.edges = np.linspace(0, 1, bins + 1)
        self.bins = np.zeros((3, bins))  # count, confidence and correct, for bins (low, high]
        self.rows, self.entropy, self.confidence, self.nll, self.brier = 0, 0.0, 0.0, 0.0, 0.0

    def add(self, probs: np.ndarray, labels: np.ndarray) -> None:
        self.rows += len(probs)
        self.entropy -= float((probs * np.log(np.where(probs > 0, probs, 1))).sum())
        self.confidence += float(probs.max(axis=1).sum())
        probs, labels = probs[labels >= 0], labels[labels >= 0]
        true, top = probs[np.arange(len(labels)), labels], probs.max(axis=1)
        self.nll -= float(np.log(np.maximum(true, _LEAST)).sum())
        self.brier += float((np.square(probs).sum(axis=1) - 2 * true + 1).sum())
        where = np.searchsorted(self.edges[1:-1], top, "left")
        for sums, weights in zip(
            self.bins, (None, top, probs.argmax(axis=1) == labels), strict=True
        ):
            sums += np.bincount(where, weights, len(sums))

    def scores(self) -> dict[str, float | None]:
        labelled, (_, confidence, correct) = self.bins[0].sum(), self.bins
        sums = {
            "accuracy": correct.sum(),
            "nll": self.nll,
            "brier": self.brier,
            "ece": np.abs(confidence - correct).sum(),
        }
        means = {
            name: float(total / labelled) if labelled else None for name, total in sums.items()
        }
        return means | {
            "entropy": self.entropy / self.rows,
            "confidence": self.confidence / self.rows,
        }


def auroc(familiar: np.ndarray, strange: np.ndarray) -> float:
    """The chance that a familiar row scores above a strange one; ties count half."""
    ordered = np.sort(strange)
    below = np.searchsorted(ordered, familiar, "left") + np.searchsorted(ordered, familiar, "right")
    return float(below.mean() / (2 * len(strange)))
