"""The `pixfeed info` command."""

import dataclasses
from typing import Annotated, Any

import typer

import pixfeed as pf
from pixfeed.base.errors import DataError, some_of
from pixfeed.cli import common
from pixfeed.cli.common import AsJson, DataDir, LoadOptions, Source, Split

_SHOWN_CLASSES = 40


def _shapes(specs: dict[str, Any]) -> dict[str, Any]:
    shapes: dict[str, Any] = dict.fromkeys(specs)
    for name, spec in specs.items():
        if spec is not None:
            dtype = "str" if spec.dtype.kind == "U" else spec.dtype.name
            shapes[name] = {"shape": spec.array_shape, "dtype": dtype}
    return shapes


def _describe(ds: "pf.Dataset", stats: bool) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """Describe a split, as JSON data and as table rows."""
    from pixfeed.checking import summaries

    about: dict[str, Any] = {"rows": len(ds), "columns": _shapes(ds.columns)}
    roles = {name: f", as {role}" for name, role in ds.roles.items()}
    rows = [(name, f"{spec}{roles.get(name, '')}") for name, spec in ds.columns.items()]
    rows += [(name, f"{spec}, spare") for name, spec in ds.spare.items()]
    if ds.spare:
        about["spare"] = _shapes(ds.spare)
    if ds.roles:
        about["roles"] = {name: str(role) for name, role in ds.roles.items()}
    if ds.layout:
        about["layout"] = ds.layout
        rows.append(("layout", str(ds.layout)))
    if sizes := summaries.image_sizes(ds):
        about["sizes"] = sizes
        least, median, most = ("{} x {}".format(*sizes[key]) for key in ("min", "median", "max"))
        spread = least if least == most else f"{least} to {most}, median {median}"
        sampled = f", in {sizes['rows']:,} images" if sizes["rows"] < len(ds) else ""
        rows.append(("height x width", spread + sampled))
    for column, unit, counts in summaries.class_counts(ds):
        about.setdefault("class_counts", counts)
        about.setdefault("class_counts_by_column", {})[column] = counts
        shown = list(counts)
        if len(shown) > _SHOWN_CLASSES:  # not all fit, so show the commonest
            shown.sort(key=lambda name: -counts[name])
        listed = some_of([f"{name}: {counts[name]}" for name in shown], _SHOWN_CLASSES)
        is_label = column == ds.schema.label_key and unit == "images"
        rows.append(("classes", listed if is_label else f"{listed} ({unit}, by {column})"))
    if stats and len(ds):
        for name, values in summaries.channel_statistics(ds).items():
            about[name] = values
            rows.append((name, " ".join(f"{value:.5f}" for value in values)))
    if ds.assumptions:
        about["assumed"] = [str(assumption) for assumption in ds.assumptions]
        rows += [("assumed", text) for text in about["assumed"]]
    return about, [(f"  {name}", text) for name, text in rows]


def info(
    source: Source,
    split: Split = None,
    stats: Annotated[
        bool, typer.Option("--stats", help="Add each channel's mean and standard deviation.")
    ] = False,
    data_dir: DataDir = None,
    option: LoadOptions = None,
    as_json: AsJson = False,
) -> None:
    """Show a dataset's layout, splits, columns, image sizes and class counts."""
    data: dict[str, Any] = {"splits": {}}
    lines, failures = [], []
    for name in common.split_names(source, split, option):
        try:
            clients = common.clients(source, name, data_dir)
            if clients is None:
                ds = common.load(source, name, data_dir, option)
            else:
                ds = clients.pooled()
        except DataError as error:  # the other splits may be fine
            data["splits"][name] = {"error": str(error)}
            lines += f"{name}: {error}".split("\n")
            failures.append(error)
            continue
        data = dataclasses.asdict(ds.info) | data
        about, rows = _describe(ds, stats)
        data["splits"][name] = about
        lines += [f"{name}: {len(ds):,} rows", *common.table(rows)]
        if clients is not None:
            stats_of_clients, table = common.skew(clients)
            about |= {"clients": len(clients)} | stats_of_clients
            lines += [f"  {line}" for line in (f"{len(clients):,} clients", *table)]
    if failures and len(failures) == len(data["splits"]):
        raise failures[0]
    heading = [data[key] for key in ("name", "description") if data.get(key)]
    common.report(as_json, data, [*heading, *lines])
