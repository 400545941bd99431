"""Evaluation of a model on a suite of test sets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.arrays import as_numpy
from pixfeed.base.errors import ConfigError
from pixfeed.base.progress import progress
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.labels import refuse_negative_classes
from pixfeed.loader.loader import Loader
from pixfeed.ops.base import Transform
from pixfeed.shift import metrics, rankings
from pixfeed.shift.report import Report, report_from
from pixfeed.shift.suites import Shift, Suite, dataset_of, renumbered_to


def _array(value: Any) -> np.ndarray:
    try:
        return as_numpy(value).astype(np.float64)
    except (TypeError, ValueError):
        raise ConfigError(f"predict must return an array, not {type(value).__name__}") from None


def _restricted_to(classes: list[int] | None, probs: np.ndarray) -> np.ndarray:
    """Renormalise the probabilities over these classes, as if the model had no others."""
    if classes is None:
        return probs
    subset = np.zeros_like(probs)
    subset[:, classes] = np.maximum(probs[:, classes], np.finfo(float).tiny)
    return np.asarray(subset / subset.sum(axis=1, keepdims=True))


def _shift_of(suite: Mapping[str, Any], name: str, has_labels: bool) -> Shift:
    if isinstance(suite, Suite):
        return suite.shifts[name]
    if name == "clean":
        return Shift("clean")
    return Shift("given" if has_labels else "ood")


def evaluate(
    predict: Callable[[Any], Any],
    suite: Mapping[str, Dataset | Loader],
    *,
    transforms: Transform | Sequence[Transform] = (),
    batch_size: int = 256,
    logits: bool = False,
    bins: int = 15,
    temperature: float = 1.0,
    keep_probabilities: bool = False,
    ood_score: rankings.OodScore = "max_probability",
    **loader_options: Any,
) -> Report:
    """Score `predict(images) -> class probabilities` (or `logits`) on every set of a suite.

    It keeps one batch in memory, and one or two numbers for each row.

    Args:
        predict: Maps a batch of images to probabilities. An ensemble returns members x rows x
            classes, and its members are averaged.
        transforms: Applied after the shift, as normalisation must be.
        batch_size: Rows in a batch, on each rank.
        logits: Whether `predict` returns logits instead of probabilities.
        bins: The number of bins for the calibration errors.
        temperature: Divides the logits; see `fit_temperature`.
        keep_probabilities: Keep each row's probabilities, for `Report.examples` and
            `Report.interval`.
        ood_score: The score that separates the clean set from out-of-distribution ones:
            "max_probability", "entropy", "max_logit", "energy", or a function from what `predict`
            returns to a number for each row, which is higher in distribution.
        loader_options: Passed on to each set's `Loader`.

    >>> suite = pf.shift.suite(ds, types=["contrast"], severities=[1])
    >>> report = pf.shift.evaluate(lambda images: np.full((len(images), 2), 0.5), suite)
    """
    if not callable(predict):
        raise ConfigError(f"predict must be callable, not {predict!r}")
    if not isinstance(suite, Mapping) or not suite:
        raise ConfigError("suite must map names to datasets, as pf.shift.suite(ds) does")
    if "as_tuple" in loader_options:
        raise ConfigError("as_tuple cannot be used here: predict is given the images alone")
    loader_options.setdefault("seed", 0)  # so that a second evaluation gives the same scores
    if loader_options.get("distributed") is None and loader_options.get("world_size") is None:
        loader_options["distributed"] = False
    bins = checks.integer("bins", bins, 1)
    logits = checks.flag("logits", logits)
    temperature = checks.positive("temperature", temperature)
    rankings.check_score(ood_score, logits)
    shifts, tallies = {}, {}
    width = None  # the number of classes that the model has
    classes = None  # the names in the first labelled set, which the others are matched to
    with progress("Evaluating", len(suite)) as advance:
        for name in suite:
            ds = dataset_of(f"suite[{name!r}]", suite[name])
            image, label = ds.info.supervised_keys
            shift = shifts[name] = _shift_of(suite, name, has_labels=bool(label))
            label = None if shift.kind == "ood" else label
            subset = (list(ds.info.category_ids) or None) if shift.kind == "natural" else None
            if label and subset is None:
                if shift.kind != "natural":  # the suite has renumbered natural sets already
                    ds = renumbered_to(classes, ds, name)
                    classes = classes or ds.classes
                width = width or len(ds.classes or ())
                if shift.kind == "natural" and ds.classes and len(ds.classes) != width:
                    raise ConfigError(
                        f"{name!r} has {len(ds.classes)} classes and the model has {width}. Name "
                        "the clean set's classes with with_classes(), so that they can be matched."
                    )
            may_be_signed = bool(label) and not ds.classes
            tally = tallies[name] = metrics.Tally(
                bins, scored_classes=len(subset) if subset else None
            )
            data = ds.select(*filter(None, (image, label))).map(transforms)
            loader = Loader(data, batch_size, **loader_options)
            for batch in loader:
                returned = predict(batch[image])
                output = _array(returned)
                rows = len(batch[image])
                width = width or (output.shape[-1] if output.ndim else None)
                labels = _array(batch[label]).astype(np.int64) if label else np.full(rows, -1)
                if may_be_signed and labels.min() < 0:
                    refuse_negative_classes(ds, ds.column(label or ""), f"suite[{name!r}]")
                    may_be_signed = False
                if (
                    output.shape[-2:] != (rows, width)
                    or output.ndim > 3
                    or labels.max() >= output.shape[-1]
                ):
                    raise ConfigError(
                        f"predict returned shape {output.shape} for {rows} images of {name!r}, "
                        f"which has {max(width or 0, labels.max() + 1)} classes. For a subset of a "
                        "model's classes, load it with classes= the model's."
                    )
                real = _array(batch["mask"]) > 0 if "mask" in batch else slice(None)
                all_probs = _restricted_to(
                    subset, metrics.probabilities(output, logits, temperature)
                )
                probs = all_probs[real]
                tally.add(probs, labels[real])
                if shift.kind in ("clean", "ood"):
                    scores = rankings.ood_scores(ood_score, returned, all_probs, temperature)
                    tally.ood_scores.append(scores[real])
                if keep_probabilities and len(probs):
                    index = _array(batch["index"]).astype(np.int64)[real]
                    tally.examples.append(metrics.Examples(index, labels[real], probs))
            if not tally.classes:
                raise ConfigError(f"suite[{name!r}] gave no rows")
            advance(1)
    is_imagenet = isinstance(suite, Suite) and suite.family == "imagenet" and width == 1000
    score_name = "a function" if callable(ood_score) else ood_score
    return report_from(shifts, tallies, is_imagenet, score_name, (loader.rank, loader.world_size))


def fit_temperature(
    predict: Callable[[Any], Any], validation: Dataset | Loader, **options: Any
) -> float:
    """Return the temperature that minimises NLL on held-out rows (Guo et al. 2017).

    The search runs from 0.01 to 100, so either of those means that the best may be beyond it.

    Args:
        validation: Labelled rows that the model was not trained on. Every rank reads them all.
        options: Passed on to `evaluate`.

    >>> round(pf.shift.fit_temperature(lambda images: [[0.9, 0.1]] * len(images), ds[::2]), 1) < 1
    True
    """
    single_rank: dict[str, Any] = {"distributed": False, "rank": None, "world_size": None}
    report = evaluate(
        predict, {"validation": validation}, keep_probabilities=True, **options | single_rank
    )
    if report["validation"].accuracy is None:
        raise ConfigError("validation has no labels to fit a temperature to")
    return metrics.best_temperature(report.examples("validation"))
