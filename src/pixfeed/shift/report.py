"""The results of `evaluate`: a table, files, summary errors and plots."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, UnknownKeyError, suggest
from pixfeed.base.files import PathLike, atomic_write, write_json
from pixfeed.base.hashing import frozen_rng
from pixfeed.ops.corruption_names import LEVELS
from pixfeed.shift import metrics, plots, rankings
from pixfeed.shift.metrics import Examples, Tally
from pixfeed.shift.result import METRICS, OOD_METRICS, Result
from pixfeed.shift.suites import TYPES, Shift
from pixfeed.shift.tables import ALEXNET, ALEXNET_CLEAN
from pixfeed.store.reading import naming_file


def _as_text(cell: Any) -> Any:
    """Quote text that a spreadsheet would misread, as it takes "=x" for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell and not cell[0].isalpha() else cell


class Report(Mapping[str, Result]):
    """A mapping from each set's name to its `Result`. It prints as a table."""

    def __init__(self, results: dict[str, Result], is_imagenet: bool) -> None:
        self._results, self._is_imagenet = results, is_imagenet
        self._tallies: dict[str, Tally] = {}
        self._ood_score = "max_probability"
        self._part = (0, 1)  # the rank whose rows it has, and the number of ranks

    @staticmethod
    def merge(reports: Iterable["Report"]) -> "Report":
        """Combine the reports of all ranks into exactly the report that one process gives.

        Args:
            reports: One from each rank, in any order, as from `all_gather_object` or `from_json`.
        """
        parts = [] if isinstance(reports, Report) else sorted(reports, key=lambda it: it._part)
        ranks = [part._part for part in parts]
        if not parts or ranks != [(rank, len(parts)) for rank in range(len(parts))]:
            raise ConfigError(
                f"Report.merge needs a list with each rank's report once, not {ranks}"
            )
        first = parts[0]
        if len(parts) == 1:  # it is complete, and its file has no per-row values to score again
            return first
        for part in parts:
            if list(part._tallies) != list(first) or part._ood_score != first._ood_score:
                raise ConfigError("the reports must all be of the same suite and ood_score")
        if len({len(result.bins[0]) for part in parts for result in part.values()}) > 1:
            raise ConfigError("the reports must all have the same number of bins")
        shifts = {name: Shift(it.kind, it.type, it.level, it.origin) for name, it in first.items()}
        tallies = {name: Tally.merged([part._tallies[name] for part in parts]) for name in first}
        return report_from(shifts, tallies, first._is_imagenet, first._ood_score)

    @classmethod
    def from_json(cls, path: PathLike) -> "Report":
        """Load a report that `to_json` wrote."""
        with naming_file(path):
            saved = json.loads(Path(path).read_bytes())
            results = {result["name"]: Result(**result) for result in saved["sets"]}
            report = cls(results, saved.get("is_imagenet", saved["mce"] is not None))
            report._tallies = {k: Tally.from_json(v) for k, v in saved.get("sums", {}).items()}
            rank, world_size = saved.get("part", (0, 1))
            report._part = rank, world_size
            report._ood_score = saved.get("ood_score", report._ood_score)
        return report

    def _tally(self, name: str) -> Tally:
        if self[name].name not in self._tallies:
            raise ConfigError("this report was saved without its sums; evaluate it again")
        return self._tallies[name]

    def examples(self, name: str) -> Examples:
        """Return a set's `rows`, `labels` and `probabilities`, in the set's own order."""
        if not self._tally(name).examples:
            raise ConfigError("the report has no examples; evaluate with keep_probabilities=True")
        return Examples.joined(self._tally(name).examples)

    def _why_missing(self, name: str, metric: str) -> str:
        if metric in OOD_METRICS:
            if self[name].kind != "ood":
                return "is not out of distribution"
            if "clean" not in self:
                return "has no 'clean' set to be compared with"
        elif self[name].accuracy is None:
            return "has no labels"
        return "was saved by an older pixfeed"

    def interval(
        self, name: str, metric: str = "accuracy", *, level: float = 0.95, resamples: int = 1000,
        seed: int = 0,
    ) -> tuple[float, float]:  # fmt: skip
        """Return a score's percentile bootstrap interval, over the rows of its set.

        Args:
            metric: Any score of a `Result`. For "auroc", "aupr" and "fpr95", the clean set is
                resampled too.
            level: The share of the resamples that fall inside the interval.
        """
        if getattr(self[name], checks.choice("metric", metric, METRICS)) is None:
            raise ConfigError(f"{name!r} {self._why_missing(name, metric)}, and so has no {metric}")
        count = checks.integer("resamples", resamples, 1)
        bins = len(self[name].bins[0])
        rng = frozen_rng("bootstrap", checks.seed(seed))
        tail = (1 - checks.positive("level", level, 1)) / 2
        if metric in OOD_METRICS and self._tally(name).ood_scores:
            both = self._tally("clean"), self._tally(name)
            values = metrics.bootstrapped_detection(*both, metric, count, rng)
        elif metric in OOD_METRICS:
            raise ConfigError("the report has no scores; evaluate with keep_probabilities=True")
        else:
            examples, classes = self.examples(name), self._tally(name).scored_classes
            values = metrics.bootstrapped(examples, metric, bins, classes, count, rng)
        return float(np.quantile(values, tail)), float(np.quantile(values, 1 - tail))

    def __getitem__(self, name: str) -> Result:
        if name not in self._results:
            raise UnknownKeyError(f"the report has no set {name!r}.{suggest(name, self._results)}")
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def _errors(self) -> np.ndarray | None:
        """Return the mean error of each of the 15 benchmark types, or None if a set is missing."""
        found = [[self.get(f"{kind}_{level}") for level in LEVELS] for kind in TYPES[15]]
        scores = np.array([[it.accuracy if it else None for it in row] for row in found], float)
        return None if np.isnan(scores).any() else np.asarray(1 - scores.mean(axis=1))

    def _against_alexnet(self, own: float, alexnet: float) -> float | None:
        if (errors := self._errors()) is None or not self._is_imagenet:
            return None
        return float(
            np.mean((errors - own) / (np.array([ALEXNET[kind] for kind in TYPES[15]]) - alexnet))
        )

    @property
    def mean_error(self) -> float | None:
        """The mean error over the 15 types and 5 levels, as is reported for CIFAR."""
        return None if (errors := self._errors()) is None else float(errors.mean())

    @property
    def mce(self) -> float | None:
        """The mean corruption error relative to AlexNet's, for ImageNet's classes only."""
        return self._against_alexnet(0, 0)

    @property
    def relative_mce(self) -> float | None:
        """The mean rise in error over the clean set, relative to AlexNet's rise."""
        clean = self["clean"].accuracy if "clean" in self else None
        return None if clean is None else self._against_alexnet(1 - clean, ALEXNET_CLEAN)

    def _summary(self) -> dict[str, float | None]:
        return {"mean_error": self.mean_error, "mce": self.mce, "relative_mce": self.relative_mce}

    def __repr__(self) -> str:
        width = max(4, *map(len, self))
        shown = [m for m in METRICS if any(getattr(it, m) is not None for it in self.values())]
        widths = {metric: max(len(metric), 7) + 1 for metric in shown}
        headers = "".join(map(str.rjust, shown, widths.values()))
        lines = [f"{'set':{width}}  {'origin':8} {'rows':>7}{headers}"]
        for name, result in self.items():
            scores = (getattr(result, metric) for metric in shown)
            cells = ("-" if score is None else f"{score:.4f}" for score in scores)
            row = "".join(map(str.rjust, cells, widths.values()))
            lines.append(f"{name:{width}}  {result.origin:8} {result.rows:7}{row}")
        lines += [
            f"{name}: {value:.4f}" for name, value in self._summary().items() if value is not None
        ]
        if any(it.kind == "corruption" and it.origin == "computed" for it in self.values()):
            lines.append("Corruptions were computed; published scores use the stored files.")
        if self._part[1] > 1:
            rank, world_size = self._part
            lines.append(f"These are the rows of rank {rank} of {world_size}; see Report.merge.")
        return "\n".join(lines)

    def to_csv(self, path: PathLike) -> None:
        """Write a CSV row for each set. A name that a spreadsheet would misread starts with "'"."""
        text = io.StringIO()
        fields = [name for name in Result._fields if name not in ("bins", "risks")]
        rows = [[_as_text(getattr(result, name)) for name in fields] for result in self.values()]
        csv.writer(text).writerows([fields, *rows])
        with atomic_write(path) as file:
            file.write(text.getvalue().encode())

    def to_json(self, path: PathLike) -> None:
        """Write the whole report, with the summary errors and any kept probabilities, as JSON."""
        sums = {name: tally.to_json(self._part[1] > 1) for name, tally in self._tallies.items()}
        sets = [result._asdict() for result in self.values()]
        more = {"is_imagenet": self._is_imagenet, "part": self._part, "sums": sums}
        write_json(path, self._summary() | {"sets": sets, "ood_score": self._ood_score} | more)

    def plot(
        self, path: PathLike | None = None, metrics: Sequence[str] = ("accuracy", "ece")
    ) -> Any:
        """Plot quartiles over the corruption types at each severity, as in Ovadia et al.

        Rolls, rotations and natural shifts each get a row of their own, and so do "auroc", "aupr"
        and "fpr95". Every plot returns its figure, and also writes it if given a `path`.
        """
        return plots.scores({"": self}, path, metrics)

    def plot_entropy(self, path: PathLike | None = None, sets: Sequence[str] | None = None) -> Any:
        """Plot histograms of entropy for `sets`, by default the clean and OOD ones."""
        return compare({"": self}, path, kind="entropy", sets=sets)

    def plot_confidence(
        self, path: PathLike | None = None, sets: Sequence[str] | None = None
    ) -> Any:
        """Plot the accuracy and the share of the rows above each threshold of confidence.

        Args:
            sets: By default the clean set, and the others pooled by their kind.
        """
        return compare({"": self}, path, kind="confidence", sets=sets)

    def plot_risk_coverage(
        self, path: PathLike | None = None, sets: Sequence[str] | None = None
    ) -> Any:
        """Plot the error rate against the share of the rows kept, the most confident first."""
        return compare({"": self}, path, kind="risk_coverage", sets=sets)

    def plot_reliability(
        self, path: PathLike | None = None, sets: Sequence[str] | None = None
    ) -> Any:
        """Plot accuracy against confidence for `sets`, by default pooled by severity."""
        return compare({"": self}, path, kind="reliability", sets=sets)


def report_from(
    shifts: Mapping[str, Shift],
    tallies: dict[str, Tally],
    is_imagenet: bool,
    ood_score: str,
    part: tuple[int, int] = (0, 1),
) -> Report:
    """Compute each set's scores from its tally, and return them as a report."""
    results = {}
    for name, tally in tallies.items():
        clean = tallies.get("clean")
        scores: dict[str, Any] = tally.scores() | {"auroc": None}
        if shifts[name].kind == "ood" and clean and clean.ood_scores:
            both = [np.concatenate(it.ood_scores) for it in (clean, tally)]
            if all(map(len, both)):
                scores |= rankings.detection(*both)
        results[name] = Result(name, *shifts[name], **scores)
    report = Report(results, is_imagenet)
    report._tallies = tallies
    report._part = part
    report._ood_score = ood_score
    return report


def compare(
    reports: Mapping[str, Report],
    path: PathLike | None = None,
    metrics: Sequence[str] = ("accuracy", "ece"),
    *,
    kind: str = "scores",
    sets: Sequence[str] | None = None,
) -> Any:
    """Plot several models in one figure, and return the figure.

    Args:
        reports: Maps each model's name to its report.
        metrics: The metrics to plot if `kind` is "scores".
        kind: "scores", "reliability", "entropy", "confidence" or "risk_coverage".
        sets: The names of the sets to plot, for any kind but "scores".
    """
    if (
        not isinstance(reports, Mapping)
        or not reports
        or not all(isinstance(it, Report) for it in reports.values())
    ):
        raise ConfigError("reports must be a dict from each model's name to its report")
    if checks.choice("kind", kind, ("scores", *plots.CURVES)) == "scores":
        return plots.scores(reports, path, metrics)
    curves = {}
    for model, report in reports.items():
        for title, names in plots.grouped(report, kind, sets).items():
            classes = 0  # only the entropy plot needs the number of classes
            if kind == "reliability":
                table = np.sum([report[name].bins for name in names], axis=0)
            elif kind == "risk_coverage":
                if not all(risks := [report[name].risks or [] for name in names]):
                    raise ConfigError(f"the report has no risks for {title!r}; evaluate it again")
                table = np.mean(risks, axis=0)
            else:
                tally = Tally.merged([report._tally(name) for name in names])
                table = tally.table("fine" if kind == "confidence" else "entropies")
                classes = tally.classes
            curves[model, title] = table, classes
    return plots.curves(kind, curves, path)
