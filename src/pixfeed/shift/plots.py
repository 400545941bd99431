"""The figures of a calibration study, for one model or several."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, require
from pixfeed.base.files import PathLike, atomic_write
from pixfeed.shift.result import METRICS, OOD_METRICS, Result


def new_figure(width: float, height: float) -> Any:
    return require("matplotlib.figure", "Plotting").Figure((width, height), layout="constrained")


def literal(text: str) -> str:
    """Escape dollar signs in a user's text, which Matplotlib would take for mathematics."""
    return text.replace("$", r"\$")


def saved(figure: Any, path: PathLike | None) -> Any:
    """Return the figure, after writing it to `path` (if given) in the format of its suffix."""
    if path is not None:
        kind = str(path).rpartition(".")[2].lower()
        if kind not in figure.canvas.get_supported_filetypes():
            raise ConfigError(f"path must end in .png, .pdf or .svg, not be {path}")
        with atomic_write(path) as file:
            figure.savefig(file, format=kind, dpi=110)
    return figure


CURVES = ("reliability", "entropy", "confidence", "risk_coverage")
_TITLES = {name: name.upper() for name in ("nll", "ece", "aurc", "auroc", "aupr")}
_TITLES |= {
    "brier": "Brier score",
    "adaptive_ece": "Adaptive ECE",
    "classwise_ece": "Class-wise ECE",
    "fpr95": "FPR at 95% TPR",
}
_BY_NAME = ("natural", "ood")  # the kinds of set that have no levels
_AXES = {
    "corruption": "Severity",
    "roll": "Roll in pixels",
    "rotation": "Rotation in degrees",
    "natural": "",
    "ood": "",
}
_DASHES = ("-", "--", ":", "-.")

Results = Mapping[str, Result]


def _scores_by_level(results: Results, kind: str, metric: str) -> dict[Any, list[float]]:
    """Group the scores of the clean set and of one kind of shift, by level or by set name."""
    groups: dict[Any, list[float]] = {}
    for result in results.values():
        is_scored = kind == "ood" or result.accuracy is not None
        if result.kind in ("clean", kind) and is_scored and getattr(result, metric) is not None:
            tick = result.name if kind in _BY_NAME else result.level
            groups.setdefault(tick, []).append(getattr(result, metric))
    return groups if kind in _BY_NAME else dict(sorted(groups.items()))


def _draw_panel(axes: Any, reports: Mapping[str, Results], kind: str, metric: str) -> list[Any]:
    found = [_scores_by_level(results, kind, metric) for results in reports.values()]
    ticks = list(dict.fromkeys(tick for groups in found for tick in groups))
    if not ticks:
        raise ConfigError(f"the report has no set with a score for {metric!r}")
    if kind not in _BY_NAME:
        ticks.sort()
    width = 0.7 / len(found)
    handles = []
    for number, groups in enumerate(found):
        colour = f"C{number % 10}"
        values = list(groups.values())
        positions = [ticks.index(tick) + (number + 0.5) * width - 0.35 for tick in groups]
        if kind == "corruption" and values:
            boxes = axes.boxplot(
                values, positions=positions, widths=0.85 * width, whis=(0, 100), patch_artist=True,
                boxprops={"facecolor": colour, "alpha": 0.6},
                medianprops={"color": colour, "linewidth": 2},
            )  # fmt: skip
            handles.append(boxes["boxes"][0])
        elif kind in _BY_NAME:
            handles.append(axes.bar(positions, np.ravel(values), width, color=colour))
        else:
            handles += axes.plot(
                list(groups), [np.mean(some) for some in values], ".-", color=colour
            )
    if kind in _BY_NAME:
        axes.set_xticks(range(len(ticks)), [literal(name) for name in ticks])
    elif kind == "corruption":
        axes.set_xticks(range(len(ticks)), [f"{level:g}" if level else "clean" for level in ticks])
    axes.set(xlabel=_AXES[kind], ylabel=_TITLES.get(metric, metric.title()))
    axes.grid(axis="y", alpha=0.3)
    return handles


def scores(reports: Mapping[str, Results], path: PathLike | None, metrics: Sequence[str]) -> Any:
    results = [result for report in reports.values() for result in report.values()]
    labelled = {it.kind for it in results if it.accuracy is not None}
    kinds = [kind for kind in _AXES if kind in labelled]
    if not kinds and "clean" in labelled:
        kinds = ["corruption"]
    metrics = [metrics] if isinstance(metrics, str) else metrics
    of_ood = [it for it in metrics if checks.choice("metrics", it, METRICS) in OOD_METRICS]
    others = [metric for metric in metrics if metric not in OOD_METRICS]
    if not metrics or (others and not kinds):
        raise ConfigError("the report has no labelled clean or corrupted sets to plot")
    rows = dict.fromkeys(kinds, others) if others else {}
    if of_ood:
        rows["ood"] = of_ood
    across = max(map(len, rows.values()))
    figure = new_figure(4.2 * across, 3.4 * len(rows))
    for (kind, shown), row in zip(
        rows.items(), figure.subplots(len(rows), across, squeeze=False), strict=True
    ):
        for axes, metric in zip(row, shown, strict=False):
            handles = _draw_panel(axes, reports, kind, metric)
        for axes in row[len(shown) :]:
            axes.remove()
        if any(reports):
            row[0].legend(handles, [literal(str(name)) for name in reports], frameon=False)
    return saved(figure, path)


def grouped(results: Results, kind: str, sets: Sequence[str] | None) -> dict[str, list[str]]:
    """Map each curve's title to the names of the sets that are pooled in it."""
    if sets is not None:
        return {name: [results[name].name] for name in sets}
    groups: dict[str, list[str]] = {}
    for name, result in results.items():
        title = {"roll": "rolls", "rotation": "rotations"}.get(result.kind, name)
        if result.kind == "corruption":
            title = f"severity {result.level:g}" if kind == "reliability" else "corruptions"
        if kind == "entropy":
            is_shown = result.kind in ("clean", "ood")
        else:
            is_shown = result.accuracy is not None
        if is_shown:
            groups.setdefault(title, []).append(name)
    return groups


def _lines(kind: str, table: np.ndarray, classes: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the x and y values of one curve, for each of the plot's axes."""
    if kind == "entropy":
        edges = np.linspace(0, math.log(max(classes, 2)), len(table) + 1)
        return [(edges.repeat(2)[1:-1], (table / table.sum()).repeat(2))]
    if kind == "risk_coverage":
        return [(np.arange(1, len(table) + 1) / len(table), table)]
    count, confidence, correct = table
    if kind == "reliability":
        used = count > 0
        return [(confidence[used] / count[used], correct[used] / count[used])]
    thresholds = np.arange(len(count)) / len(count)
    above, correct_above = (np.cumsum(some[::-1])[::-1] for some in (count, correct))
    used = above > 0
    return [
        (thresholds[used], correct_above[used] / above[used]),
        (thresholds, above / max(above[0], 1)),
    ]


def curves(
    kind: str, tables: Mapping[tuple[str, str], tuple[np.ndarray, int]], path: PathLike | None
) -> Any:
    """Plot one curve for each (model, title) key of `tables`, from its sums and class count."""
    if not tables:
        raise ConfigError(f"the report has no sets for a plot of {kind}; name some with sets=")
    labels = {
        "reliability": [("Confidence", "Accuracy")],
        "risk_coverage": [("Coverage", "Risk (error rate)")],
        "entropy": [("Entropy in nats", "Share of the rows")],
        "confidence": [("Threshold of confidence", f"{y} above it") for y in ("Accuracy", "Share")],
    }[kind]
    figure = new_figure(4.4 * len(labels) + 2, 4.2)
    panels = figure.subplots(1, len(labels), squeeze=False)[0]
    handles = []
    models, titles = (list(dict.fromkeys(names)) for names in zip(*tables, strict=True))
    if kind == "reliability":
        panels[0].plot([0, 1], [0, 1], color="grey", linestyle=":")
        panels[0].set(aspect="equal")
    for (model, title), sums in tables.items():
        style = {
            "color": f"C{titles.index(title) % 10}",
            "linestyle": _DASHES[models.index(model) % 4],
        }
        for axes, line, (x, y) in zip(panels, _lines(kind, *sums), labels, strict=True):
            drawn = axes.plot(*line, marker="." if kind == "reliability" else "", **style)
            axes.set(xlabel=x, ylabel=y)
        handles += drawn
    names = [literal(", ".join(filter(None, map(str, key)))) for key in tables]
    panels[-1].legend(handles, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return saved(figure, path)
