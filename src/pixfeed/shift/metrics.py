"""Accuracy, calibration and uncertainty, summed batch by batch."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.shift import rankings

_MIN_PROBABILITY = 1e-12  # a floor for the true class's probability, so that NLL stays finite
# Sums are whole numbers of this unit, so that they are the same in any order and on any ranks.
_UNIT = 2.0**-44
_CLASS_UNIT = 2.0**-30  # coarser, so that a table of classes x bins fits int64
FINE_BINS = 50


def probabilities(output: np.ndarray, logits: bool, temperature: float) -> np.ndarray:
    """Convert a model's output to class probabilities. An ensemble's members are averaged."""
    if np.isnan(output).any() or not np.isfinite(output.max(axis=-1)).all():
        raise ConfigError("predict returned NaN or infinite values")
    if logits:
        output = np.exp(output - output.max(axis=-1, keepdims=True))
    elif output.min() < 0 or np.abs(output.sum(axis=-1) - 1).max() > 0.02:
        raise ConfigError(
            f"predict returned values from {output.min():.3g} to {output.max():.3g} that are not "
            "probabilities summing to 1. If they are logits, pass logits=True."
        )
    probs = np.ascontiguousarray(output / output.sum(axis=-1, keepdims=True))
    probs = probs.mean(axis=0) if probs.ndim == 3 else probs
    if temperature == 1:
        return probs
    # This is the same as dividing the logits by the temperature.
    scaled = (probs / probs.max(axis=1, keepdims=True)) ** (1 / temperature)
    return np.asarray(scaled / scaled.sum(axis=1, keepdims=True))


class Examples(NamedTuple):
    """The rows of a set: their indices, labels (-1 for none), and class probabilities."""

    rows: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        whole = [np.concatenate(columns) for columns in zip(*parts, strict=True)]
        order = np.argsort(whole[0], kind="stable")
        return cls(*(column[order] for column in whole))


def per_row(probs: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Return each metric's value for each row. Accuracy, NLL and Brier are invalid for label -1."""
    true = probs[np.arange(len(labels)), labels]
    return {
        "accuracy": (probs.argmax(axis=1) == labels).astype(float),
        "nll": -np.log(np.maximum(true, _MIN_PROBABILITY)),
        "brier": np.square(probs).sum(axis=1) - 2 * true + 1,
        "entropy": rankings.entropies(probs),
        "confidence": probs.max(axis=1),
    }


def bin_of(values: np.ndarray, bins: int) -> np.ndarray:
    """Return each value's bin, among equal bins (low, high] from 0 to 1."""
    return np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], values, "left")


def _binned(where: np.ndarray, values: np.ndarray, bins: int) -> np.ndarray:
    sums = np.zeros(bins, object)
    np.add.at(sums, where, np.rint(values / _UNIT).astype(np.int64).astype(object))
    return sums


def _class_gaps(probs: np.ndarray, labels: np.ndarray, bins: int) -> np.ndarray:
    """Sum the probability minus the one-hot label, for each class and each probability bin."""
    gaps = probs.copy()
    gaps[np.arange(len(labels)), labels] -= 1
    cells = bin_of(probs, bins) + bins * np.arange(probs.shape[1])
    sums = np.bincount(cells.ravel(), np.rint(gaps / _CLASS_UNIT).ravel(), bins * probs.shape[1])
    return sums.astype(np.int64).reshape(-1, bins)


def _classwise_ece(gaps: np.ndarray, rows: int, scored_classes: int | None) -> float:
    return float(np.abs(gaps).sum() / (scored_classes or len(gaps)) * _CLASS_UNIT / rows)


class Tally:
    """The running sums for one set. Rows labelled -1 count only for entropy and confidence.

    "bins" and "fine" hold the count, summed confidence and number correct of the labelled rows, in
    bins of confidence. "entropies" is a histogram of all rows' entropy, as a share of the maximum.
    """

    def __init__(self, bins: int, classes: int = 0, scored_classes: int | None = None) -> None:
        self.classes = classes
        self.scored_classes = scored_classes  # how many, if the set has only some of the model's
        self.sums: dict[str, np.ndarray] = {
            "means": np.zeros(5, object),
            "bins": np.zeros((3, bins), object),
            "fine": np.zeros((3, FINE_BINS), object),
            "entropies": np.zeros(FINE_BINS, object),
        }
        self.ood_scores: list[np.ndarray] = []  # only for the clean and out-of-distribution sets
        # Each labelled row's confidence, negated if the prediction is wrong.
        self.outcomes: list[np.ndarray] = []
        self.class_gaps: Any = 0
        self.examples: list[Examples] = []  # only if they were asked for

    def add(self, probs: np.ndarray, labels: np.ndarray) -> None:
        rows = per_row(probs, labels)
        known = labels >= 0
        ones = np.ones(len(labels))
        means = ones, rows["entropy"], rows["confidence"], rows["nll"][known], rows["brier"][known]
        self.sums["means"] += [_binned(np.zeros(len(v), int), v, 1)[0] for v in means]
        self.classes = probs.shape[1]
        bins = self.sums["bins"].shape[1]
        self.outcomes.append((rows["confidence"] * (2 * rows["accuracy"] - 1))[known])
        self.class_gaps += _class_gaps(probs[known], labels[known], bins)
        shares = rows["entropy"] / math.log(max(self.classes, 2))
        self.sums["entropies"] += _binned(bin_of(shares, FINE_BINS), ones, FINE_BINS)
        for table in (self.sums["bins"], self.sums["fine"]):
            where = bin_of(rows["confidence"][known], table.shape[1])
            for sums, values in zip(
                table, (ones, rows["confidence"], rows["accuracy"]), strict=True
            ):
                sums += _binned(where, values[known], len(sums))

    def table(self, name: str) -> np.ndarray:
        return np.asarray(self.sums[name].astype(float) * _UNIT)

    def scores(self) -> dict[str, Any]:
        rows, entropy, confidence, nll, brier = self.table("means")
        bins = self.table("bins")
        sums = {"accuracy": bins[2].sum(), "nll": nll, "brier": brier}
        sums["ece"] = np.abs(bins[1] - bins[2]).sum()
        labelled = bins[0].sum()
        means = {
            name: float(total / labelled) if labelled else None for name, total in sums.items()
        }
        outcomes = np.concatenate([[], *self.outcomes])
        if labelled and len(outcomes) == labelled:  # unless a part was saved without them
            means |= rankings.selective(np.abs(outcomes), outcomes > 0, bins.shape[1])
            means["classwise_ece"] = _classwise_ece(self.class_gaps, labelled, self.scored_classes)
        return means | {
            "rows": int(rows),
            "entropy": float(entropy / max(rows, 1)),
            "confidence": float(confidence / max(rows, 1)),
            "bins": bins.tolist(),
        }

    @classmethod
    def merged(cls, parts: Sequence["Tally"]) -> "Tally":
        bins = parts[0].sums["bins"].shape[1]
        whole = cls(bins, max(part.classes for part in parts), parts[0].scored_classes)
        for part in parts:
            whole.sums = {name: sums + part.sums[name] for name, sums in whole.sums.items()}
            whole.ood_scores += part.ood_scores
            whole.outcomes += part.outcomes
            if part.classes == whole.classes:
                whole.class_gaps = whole.class_gaps + part.class_gaps
            whole.examples += part.examples
        return whole

    def to_json(self, is_part: bool) -> dict[str, Any]:
        """Return the sums as JSON. A rank's partial report also keeps per-row values, to merge."""
        return {
            "classes": self.classes,
            "scored_classes": self.scored_classes,
            "sums": {name: sums.tolist() for name, sums in self.sums.items()},
            "confidences": [some.tolist() for some in self.ood_scores if is_part or self.examples],
            "outcomes": [some.tolist() for some in self.outcomes if is_part],
            "class_gaps": np.asarray(self.class_gaps if is_part else 0).tolist(),
            "examples": [[column.tolist() for column in some] for some in self.examples],
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Tally":
        tally = cls(1, saved["classes"], saved.get("scored_classes"))
        tally.sums = {name: np.array(saved["sums"][name], object) for name in tally.sums}
        tally.ood_scores = [np.array(some) for some in saved["confidences"]]
        tally.outcomes = [np.array(some) for some in saved.get("outcomes", ())]
        tally.class_gaps = np.array(saved.get("class_gaps", 0))
        tally.examples = [Examples(*map(np.array, some)) for some in saved["examples"]]
        return tally


def bootstrapped(
    examples: Examples,
    metric: str,
    bins: int,
    scored_classes: int | None,
    resamples: int,
    rng: np.random.RandomState,
) -> np.ndarray:
    """Return the metric for each of several resamples of the rows, with replacement."""
    used = (examples.labels >= 0) | (metric in ("entropy", "confidence"))
    probs, labels = examples.probabilities[used], examples.labels[used]
    rows = per_row(probs, labels)
    where = bin_of(rows["confidence"], bins)
    gaps = rows["confidence"] - rows["accuracy"]

    def score(k: np.ndarray) -> Any:
        if metric == "ece":
            return np.abs(np.bincount(where[k], gaps[k])).sum() / len(k)
        if metric == "classwise_ece":
            return _classwise_ece(_class_gaps(probs[k], labels[k], bins), len(k), scored_classes)
        if metric in ("adaptive_ece", "aurc"):
            return rankings.selective(rows["confidence"][k], rows["accuracy"][k], bins)[metric]
        return rows[metric][k].mean()

    return np.array([score(rng.randint(len(gaps), size=len(gaps))) for _ in range(resamples)])


def bootstrapped_detection(
    clean: Tally, ood: Tally, metric: str, resamples: int, rng: np.random.RandomState
) -> np.ndarray:
    """Return an OOD metric for each of several resamples of both sets."""
    both = [np.sort(np.concatenate(tally.ood_scores)) for tally in (clean, ood)]
    samples = ([rng.choice(scores, len(scores)) for scores in both] for _ in range(resamples))
    return np.array([rankings.detection(*sample)[metric] for sample in samples])


def best_temperature(examples: Examples) -> float:
    """Return the temperature from 0.01 to 100 that minimises NLL."""
    from scipy import optimize, special

    known = examples.labels >= 0
    logits = np.log(np.maximum(examples.probabilities[known], np.finfo(float).tiny))
    true = logits[np.arange(len(logits)), examples.labels[known]]

    def loss(power: float) -> float:
        return float(np.mean(special.logsumexp(logits / 10**power, axis=1) - true / 10**power))

    return float(10 ** optimize.minimize_scalar(loss, bounds=(-2, 2), options={"xatol": 1e-7}).x)
