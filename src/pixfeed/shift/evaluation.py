"""Runs a model over a suite."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.progress import progress
from pixfeed.dataset.build import dataset_list
from pixfeed.dataset.dataset import Dataset
from pixfeed.loader.loader import Loader
from pixfeed.ops.base import Transform
from pixfeed.shift import metrics
from pixfeed.shift.report import Report, Result
from pixfeed.shift.suites import Shift, Suite


def _array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a torch tensor, perhaps on a GPU or in bfloat16
        value = value.detach().cpu().double()
    try:
        return np.asarray(value, np.float64)
    except (TypeError, ValueError):
        raise ConfigError(f"predict must return an array, not {type(value).__name__}") from None


def evaluate(
    predict: Callable[[Any], Any],
    suite: Mapping[str, Dataset],
    *,
    transforms: Transform | Sequence[Transform] = (),
    batch_size: int = 256,
    logits: bool = False,
    bins: int = 15,
    **loader_options: Any,
) -> Report:
    """Score `predict(images) -> class probabilities` (or `logits`) on every set of a suite.

    `transforms`, such as normalisation, apply after the shift. ECE uses `bins` equal bins. Memory
    is a batch, and one number for each row of the clean and out-of-distribution sets.

    Args:
        predict: From a batch of images to probabilities.
        suite: The sets to score.
        transforms: Transforms, or lists of them, in order.
        batch_size: Rows in a batch, on each rank.
        logits: Whether `predict` gives logits.
        bins: The bins of the calibration error.
        loader_options: Passed to the `Loader`.

    >>> suite = pf.shift.suite(ds, types=["contrast"], severities=[1])
    >>> report = pf.shift.evaluate(lambda images: np.full((len(images), 2), 0.5), suite)
    """
    if not callable(predict):
        raise ConfigError(f"predict must be callable, not {predict!r}")
    if not isinstance(suite, Mapping) or not suite:
        raise ConfigError("suite must map names to datasets, as pf.shift.suite(ds) does")
    if "as_tuple" in loader_options:
        raise ConfigError("as_tuple cannot be used here: predict is given the images alone")
    bins, logits = checks.integer("bins", bins, 1), checks.flag("logits", logits)
    results, confidences, width = {}, {}, None
    with progress("Evaluating", len(suite)) as advance:
        for name in suite:
            (ds,) = dataset_list(f"suite[{name!r}]", [suite[name]])
            image, label = ds.info.supervised_keys
            guess = Shift("clean" if name == "clean" else "given" if label else "ood")
            shift = suite.shifts[name] if isinstance(suite, Suite) else guess
            label = None if shift.kind == "ood" else label
            width = width or (len(ds.classes or ()) if label else None)
            tally, kept = metrics.Tally(bins), []
            data = ds.select(*filter(None, (image, label))).map(transforms)
            for batch in Loader(data, batch_size, **loader_options):
                output, rows = _array(predict(batch[image])), len(batch[image])
                width = width or (output.shape[-1] if output.ndim else None)
                labels = _array(batch[label]).astype(np.int64) if label else np.full(rows, -1)
                if output.shape != (rows, width) or labels.max() >= output.shape[-1]:
                    raise ConfigError(
                        f"predict returned shape {output.shape} for {rows} images of {name!r}, "
                        f"which has {max(width or 0, labels.max() + 1)} classes. For a subset of a "
                        "model's classes, load it with classes= the model's."
                    )
                real = _array(batch["mask"]) > 0 if "mask" in batch else slice(None)
                probs = metrics.probabilities(output, logits)[real]
                tally.add(probs, labels[real])
                kept += [probs.max(axis=1)] * (shift.kind in ("clean", "ood"))
            if not tally.rows:
                raise ConfigError(f"suite[{name!r}] gave no rows")
            confidences[name] = np.concatenate(kept) if kept else np.empty(0)
            scores: dict[str, Any] = tally.scores() | {"auroc": None, "bins": tally.bins.tolist()}
            results[name] = Result(
                name, shift.kind, shift.type, shift.level, shift.origin, tally.rows, **scores
            )
            advance(1)
    for name, result in results.items():
        if result.kind == "ood" and "clean" in results:
            results[name] = result._replace(
                auroc=metrics.auroc(confidences["clean"], confidences[name])
            )
    return Report(
        results, isinstance(suite, Suite) and suite.family == "imagenet" and width == 1000
    )
