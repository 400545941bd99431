"""`pixfeed info` and `pixfeed verify`."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pixfeed as pf
from pixfeed.base.errors import DataError, some_of
from pixfeed.cli import common
from pixfeed.cli.common import AsJson, DataDir, LoadOptions, Source, Split

if TYPE_CHECKING:
    from pixfeed.dataset.dataset import Dataset

_SHOWN_CLASSES = 20


def _moments(ds: "Dataset") -> dict[str, list[float]]:
    """Over all pixels, on the scale that Normalize takes."""
    import numpy as np

    from pixfeed.base.memory import Workspace
    from pixfeed.base.progress import progress
    from pixfeed.base.threads import cpu_count
    from pixfeed.dataset import access
    from pixfeed.dataset.access import sweep
    from pixfeed.dataset.nodes import Request
    from pixfeed.ops.planner import materialize

    key = ds.info.supervised_keys[0]
    floats = ds.map(pf.transforms.ToFloat())
    planar = getattr(floats.columns[key], "planar", False)

    def sums(rows: np.ndarray, space: Workspace) -> np.ndarray:
        images = materialize(access.fetch(floats.node, rows, [key], Request(space))[key], space)
        flat = np.concatenate(
            [
                np.moveaxis(i, 0 if planar else -1, 0).reshape(i.shape[0 if planar else -1], -1)
                for i in images
            ],
            axis=1,
        )
        return np.array(
            [np.full(len(flat), flat.shape[1]), flat.sum(1, float), np.square(flat).sum(1, float)]
        )

    with progress("Measuring", len(ds)) as advance:
        found = []
        for rows, some in sweep(floats.node, [key], sums, cpu_count()):
            found.append(some)
            advance(len(rows))
    count, total, squares = np.sum(found, axis=0)
    mean = total / count
    return {
        "mean": mean.tolist(),
        "std": np.sqrt(np.maximum(squares / count - mean**2, 0)).tolist(),
    }


def _shapes(specs: dict[str, Any]) -> dict[str, Any]:
    return {
        k: s and {"shape": s.array_shape, "dtype": "str" if s.dtype.kind == "U" else s.dtype.name}
        for k, s in specs.items()
    }


def _describe(ds: "Dataset", stats: bool) -> dict[str, Any]:
    import numpy as np

    specs, label = ds.columns, ds.info.supervised_keys[1]
    label = None if ds.node.is_streamed else label  # counting its classes would fetch every shard
    about: dict[str, Any] = {"rows": len(ds), "columns": _shapes(specs)}
    if ds.spare:
        about["spare"] = _shapes(ds.spare)
    if ds.assumptions:
        about["assumed"] = [str(assumption) for assumption in ds.assumptions]
    if ds.roles:
        about["roles"] = {name: str(role) for name, role in ds.roles.items()}
    if label and (spec := specs[label]) and spec.shape == () and spec.dtype.kind in "iuU":
        names = dict(enumerate(ds.classes or ())) | {-1: "(no label)"}
        found = dict(
            zip(*(v.tolist() for v in np.unique(ds.column(label), return_counts=True)), strict=True)
        )
        counts = dict.fromkeys(range(len(ds.classes or ())), 0) | found
        about["class_counts"] = {
            names.get(value, str(value)): count for value, count in counts.items()
        }
    return about | (_moments(ds) if stats and len(ds) else {})


def info(
    source: Source,
    split: Split = None,
    stats: Annotated[
        bool, typer.Option("--stats", help="Also each channel's mean and deviation.")
    ] = False,
    data_dir: DataDir = None,
    option: LoadOptions = None,
    as_json: AsJson = False,
) -> None:
    """Show a dataset's splits, columns, shapes and class counts."""
    data: dict[str, Any] = {"splits": {}}
    lines, failures = [], []
    for name in common.split_names(source, split, option):
        try:
            clients = common.clients(source, name, data_dir)
            ds = (
                common.load(source, name, data_dir, option) if clients is None else clients.pooled()
            )
        except DataError as error:  # the other splits may be fine
            data["splits"][name] = {"error": str(error)}
            lines += f"{name}: {error}".split("\n")
            failures.append(error)
            continue
        data = dataclasses.asdict(ds.info) | data
        about = data["splits"][name] = _describe(ds, stats)
        roles = {column: f", as {role}" for column, role in ds.roles.items()}
        rows = [(f"  {k}", f"{spec}{roles.get(k, '')}") for k, spec in ds.columns.items()]
        rows += [(f"  {column}", f"{spec}, spare") for column, spec in ds.spare.items()]
        if counts := [f"{k}: {v}" for k, v in about.get("class_counts", {}).items()]:
            rows.append(("  classes", some_of(counts, _SHOWN_CLASSES)))
        rows += [
            (f"  {k}", " ".join(f"{v:.5f}" for v in about[k]))
            for k in ("mean", "std")
            if k in about
        ]
        rows += [("  assumed", str(assumption)) for assumption in ds.assumptions]
        lines += [f"{name}: {len(ds):,} rows", *common.table(rows)]
        if clients is not None:
            stats_of_clients, table = common.skew(clients)
            about |= {"clients": len(clients)} | stats_of_clients
            lines += [f"  {line}" for line in (f"{len(clients):,} clients", *table)]
    if failures and len(failures) == len(data["splits"]):
        raise failures[0]
    common.report(
        as_json, data, [*filter(None, [data.get("name"), data.get("description")]), *lines]
    )


def verify(
    source: Source,
    split: Split = None,
    data_dir: DataDir = None,
    option: LoadOptions = None,
    as_json: AsJson = False,
) -> None:
    """Check a source's checksums and images.

    A store or a catalogue dataset has checksums; of any other source, every image is decoded.
    Lists all that is wrong, and exits with 1 if anything is.
    """
    from pixfeed.base.urls import is_url
    from pixfeed.catalog.entry import find
    from pixfeed.formats.readers import store
    from pixfeed.formats.whole_passes import bad_rows
    from pixfeed.store.reading import Store

    files, problems, notes, rows = 0, list[str](), list[str](), 0
    if (entry := find(source)) and not is_url(data_dir):
        for path, result in pf.catalog.verify(source, data_dir):
            files += 1
            if result != "ok":
                (notes if result == "no checksum is known" else problems).append(
                    f"{path}: {result}"
                )
        if not files and data_dir is None and entry.files:
            raise DataError(f"no files of {entry.name} are cached; fetch it, or pass --data-dir")
    elif not is_url(source) and store.detect(found := pf.formats.Source.at(source)):
        for folder in store.parts(found) or [store.folder_of(found)]:
            problems += Store(folder).verify()
    lines = list(problems)
    for name in () if problems or files else common.split_names(source, split, option):
        try:
            ds = common.load(source, name, data_dir, option)
        except DataError as error:
            problems.append(str(error))
            lines += str(error).split("\n")
            continue
        bad = [f"{name}: {message}" for _, message in bad_rows(ds)]
        problems += bad
        lines += bad
        rows += len(ds)
    checked = f"{files} files" if files else f"{rows:,} rows"
    data = {"ok": not problems, "files": files, "rows": rows, "problems": problems, "notes": notes}
    total = f"{len(problems)} problem{'s' * (len(problems) != 1)}; checked {checked}"
    common.report(as_json, data, [*lines, *notes, total])
    if problems:
        raise typer.Exit(1)
