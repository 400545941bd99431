"""The results of `evaluate`: a table, files, summary errors and plots."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, UnknownKeyError, suggest
from pixfeed.base.files import PathLike, atomic_write, write_json
from pixfeed.ops.corruption_names import CORRUPTIONS, LEVELS
from pixfeed.shift.plotting import literal, new_figure, saved
from pixfeed.shift.tables import ALEXNET, ALEXNET_CLEAN

_METRICS = ("accuracy", "nll", "brier", "ece", "entropy", "confidence", "auroc")
_TITLES = {"nll": "NLL", "ece": "ECE", "brier": "Brier score"}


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


def _as_text(cell: Any) -> Any:
    """A spreadsheet would take "=x" for a formula and "1-2" for a date."""
    return f"'{cell}" if isinstance(cell, str) and cell and not cell[0].isalpha() else cell


class Report(Mapping[str, Result]):
    """From a set's name to its scores. It prints as a table."""

    def __init__(self, results: dict[str, Result], is_imagenet: bool) -> None:
        self._results, self._is_imagenet = results, is_imagenet

    def __getitem__(self, name: str) -> Result:
        if name not in self._results:
            raise UnknownKeyError(f"the report has no set {name!r}.{suggest(name, self._results)}")
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def _errors(self) -> np.ndarray | None:
        """The mean error of each of the benchmark's 15 types, if all their levels were run."""
        found = [[self.get(f"{kind}_{level}") for level in LEVELS] for kind in CORRUPTIONS[:15]]
        scores = np.array([[result and result.accuracy for result in row] for row in found], float)
        return None if np.isnan(scores).any() else np.asarray(1 - scores.mean(axis=1))

    def _against_alexnet(self, own: float, alexnet: float) -> float | None:
        if (errors := self._errors()) is None or not self._is_imagenet:
            return None
        return float(np.mean((errors - own) / (np.array([*ALEXNET.values()][:15]) - alexnet)))

    @property
    def mean_error(self) -> float | None:
        """The plain mean over the 15 types and 5 levels, as is reported for CIFAR."""
        return None if (errors := self._errors()) is None else float(errors.mean())

    @property
    def mce(self) -> float | None:
        """Mean corruption error, as a fraction of AlexNet's.

        Defined for ImageNet's classes only.
        """
        return self._against_alexnet(0, 0)

    @property
    def relative_mce(self) -> float | None:
        """The same for the rise in error over the clean set."""
        clean = self["clean"].accuracy if "clean" in self else None
        return None if clean is None else self._against_alexnet(1 - clean, ALEXNET_CLEAN)

    def _summary(self) -> dict[str, float | None]:
        return {"mean_error": self.mean_error, "mce": self.mce, "relative_mce": self.relative_mce}

    def __repr__(self) -> str:
        width = max(4, *map(len, self))
        lines = [
            f"{'set':{width}}  {'origin':8} {'rows':>7}" + "".join(f" {m:>10}" for m in _METRICS)
        ]
        for name, result in self.items():
            scores = (getattr(result, metric) for metric in _METRICS)
            cells = "".join(
                f" {'-':>10}" if score is None else f" {score:10.4f}" for score in scores
            )
            lines.append(f"{name:{width}}  {result.origin:8} {result.rows:7}{cells}")
        lines += [
            f"{name}: {value:.4f}" for name, value in self._summary().items() if value is not None
        ]
        if any(
            result[1] == "corruption" and result.origin == "computed" for result in self.values()
        ):
            lines.append("Corruptions were computed; published scores use the stored files.")
        return "\n".join(lines)

    def to_csv(self, path: PathLike) -> None:
        """A row for each set. A name that a spreadsheet would misread gets a leading apostrophe.

        Args:
            path: Where to write.
        """
        text = io.StringIO()
        rows = [[_as_text(cell) for cell in result[:-1]] for result in self.values()]
        csv.writer(text).writerows([Result._fields[:-1], *rows])
        with atomic_write(path) as file:
            file.write(text.getvalue().encode())

    def to_json(self, path: PathLike) -> None:
        """Everything, with the summary errors and the calibration bins.

        Args:
            path: Where to write.
        """
        write_json(path, self._summary() | {"sets": [result._asdict() for result in self.values()]})

    def plot(
        self, path: PathLike | None = None, metrics: Sequence[str] = ("accuracy", "ece")
    ) -> Any:
        """Quartiles over the corruption types at each severity, as in Ovadia et al.

        Gives the figure.

        Args:
            path: Where to write.
            metrics: Which metrics.
        """
        shown = [
            r for r in self.values() if r.kind in ("clean", "corruption") and r.accuracy is not None
        ]
        levels = sorted({result.level for result in shown})
        if not levels:
            raise ConfigError("the report has no labelled clean or corrupted sets to plot")
        figure = new_figure(4.2 * len(metrics), 3.4)
        for axes, metric in zip(
            figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True
        ):
            checks.choice("metrics", metric, _METRICS[:-1])
            axes.boxplot(
                [[getattr(r, metric) for r in shown if r.level == level] for level in levels],
                whis=(0, 100),
                tick_labels=[f"{level:g}" if level else "clean" for level in levels],
            )
            axes.set(xlabel="Severity", ylabel=_TITLES.get(metric, metric.title()))
            axes.grid(axis="y", alpha=0.3)
        return saved(figure, path)

    def plot_reliability(
        self, path: PathLike | None = None, sets: Sequence[str] | None = None
    ) -> Any:
        """Accuracy against confidence: for `sets`, or by default pooled by severity.

        Args:
            path: Where to write.
            sets: Which sets.
        """
        curves: dict[str, Any] = {name: np.array(self[name].bins) for name in sets or ()}
        for result in self.values() if sets is None else ():
            if result.kind in ("clean", "corruption", "given"):
                title = f"severity {result.level:g}" if result.kind == "corruption" else result.name
                curves[title] = curves.get(title, 0) + np.array(result.bins)
        figure = new_figure(4.4, 4.2)
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
        lines = []
        for count, confidence, correct in curves.values():
            used = count > 0
            lines += axes.plot(confidence[used] / count[used], correct[used] / count[used], ".-")
        axes.set(xlabel="Confidence", ylabel="Accuracy", aspect="equal")
        axes.legend(lines, [literal(title) for title in curves], frameon=False)
        return saved(figure, path)
