"""The `pixfeed pack`, `corrupt` and `partition` commands."""

from typing import Annotated, Any

import typer

import pixfeed as pf
from pixfeed.base.errors import ConfigError, require
from pixfeed.cli import common
from pixfeed.cli.common import AsJson, DataDir, Engine, LoadOptions, Seed, Source, Split

Out = Annotated[str, typer.Argument(help="The folder or URL to write.")]


def pack(
    source: Source,
    out: Out,
    split: Split = None,
    codec: Annotated[
        str, typer.Option(help="auto (lossless), coefficients, raw, original, png or jpeg.")
    ] = "auto",
    max_side: Annotated[int | None, typer.Option(help="Shrink images with a longer side.")] = None,
    quality: Annotated[
        int | None, typer.Option(help="The quality of new JPEGs; by default 90.")
    ] = None,
    format: Annotated[str, typer.Option(help="store or tfrecord.")] = "store",
    engine: Engine = "local",
    shard_rows: Annotated[
        int | None, typer.Option(help="Rows per shard; by default about 256 MB.")
    ] = None,
    shuffle: Annotated[
        bool, typer.Option("--shuffle", help="Write the rows in a random order, for streaming.")
    ] = False,
    seed: Seed = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing pack.")
    ] = False,
    data_dir: DataDir = None,
    option: LoadOptions = None,
    as_json: AsJson = False,
) -> None:
    """Write a dataset as a store, or as TFRecords. Run it again to resume."""
    from pixfeed.base.urls import redact

    ds = common.load(source, split, data_dir, option)
    pf.pack(
        ds,
        out,
        codec=codec,  # type: ignore[arg-type]
        max_side=max_side,
        quality=quality,
        engine=engine,  # type: ignore[arg-type]
        format=format,  # type: ignore[arg-type]
        shard_rows=shard_rows,
        shuffle=shuffle,
        seed=seed,
        overwrite=overwrite,
    )
    path, rows = redact(out), len(ds)
    common.report(as_json, {"path": path, "rows": rows}, [f"Packed {rows:,} rows into {path}"])


def corrupt(
    source: Source,
    out: Annotated[
        str | None, typer.Argument(help="Where to write; leave out to make only the sheet.")
    ] = None,
    split: Split = None,
    layout: Annotated[
        str, typer.Option(help="store, npy (CIFAR-C's) or folders (ImageNet-C's).")
    ] = "store",
    types: Annotated[str, typer.Option(help="15, 16, 19, or comma-separated names.")] = "19",
    severities: Annotated[str, typer.Option(help="Comma-separated levels.")] = "1,2,3,4,5",
    family: Annotated[
        str | None, typer.Option(help="cifar or imagenet; by default from the size.")
    ] = None,
    size: Annotated[
        int | None,
        typer.Option(help="First resize the short side to 8/7 of this, and crop the centre."),
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(metavar="FILE.png", help="Save the first image, types against severities."),
    ] = None,
    seed: Seed = 0,
    engine: Engine = "local",
    data_dir: DataDir = None,
    option: LoadOptions = None,
    as_json: AsJson = False,
) -> None:
    """Write a corrupted ("-C") version of a dataset. Run it again to resume."""
    from pixfeed.base.urls import redact
    from pixfeed.viewing.sheets import save_sheet, sheet_of

    if out is None and sheet is None:
        raise ConfigError("give OUT, or --sheet, or both")
    try:
        levels = [float(level) for level in severities.split(",")]
    except ValueError:
        raise ConfigError(f"--severities must be numbers with commas, not {severities!r}") from None
    ds = common.load(source, split, data_dir, option)
    if size is not None:
        ds = ds.map(pf.transforms.Resize(size * 8 // 7), pf.transforms.CenterCrop(size))
    chosen: dict[str, Any] = {"severities": levels, "family": family, "seed": seed}
    chosen["types"] = int(types) if types.isdigit() else [name.strip() for name in types.split(",")]
    sets = pf.shift.suite(ds, **chosen)
    names = [name for name in sets if name != "clean"]
    lines = []
    if sheet is not None:
        images = [sets[name][0][ds.info.supervised_keys[0]] for name in names]
        save_sheet(sheet, sheet_of(images, names, len(levels)))
        lines.append(f"Saved {sheet}")
    if out is not None:
        pf.shift.write(ds, out, layout=layout, engine=engine, **chosen)
        lines.append(f"Wrote {len(names)} sets of {len(ds):,} rows into {redact(out)}")
    path = redact(out) if out else out
    common.report(as_json, {"path": path, "rows": len(ds), "sets": names}, lines)


def partition(
    source: Source,
    out: Annotated[str, typer.Argument(help="The .npz file to write.")],
    scheme: Annotated[
        str,
        typer.Option(
            help="iid, dirichlet, dirichlet_balanced, shards, classes, pachinko, "
            "quantity, column, grouped, distribution or continuous."
        ),
    ] = "dirichlet",
    clients: Annotated[int | None, typer.Option(help="The number of clients.")] = None,
    alpha: Annotated[float | None, typer.Option(help="Smaller is more skewed.")] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Another option of the scheme, such as k=2."
        ),
    ] = None,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE.png", help="Save a plot of each client's labels.")
    ] = None,
    split: Split = None,
    seed: Seed = 0,
    data_dir: DataDir = None,
    option: LoadOptions = None,
    as_json: AsJson = False,
) -> None:
    """Split a dataset into federated clients.

    pf.federated.load_partition opens the result.
    """
    if plot is not None:
        require("matplotlib", "--plot")
    ds = common.load(source, split, data_dir, option)
    settings: dict[str, Any] = common.parsed(setting)
    if alpha is not None:
        settings["alpha"] = alpha
    partitioned = pf.federated.partition(ds, scheme, clients=clients, seed=seed, **settings)
    partitioned.save(out)
    stats, lines = common.skew(partitioned)
    if plot is not None:
        partitioned.plot(plot)
    total = sum(partitioned.sizes.values())
    lines = [f"Wrote {len(partitioned):,} clients with {total:,} rows to {out}", *lines]
    common.report(as_json, {"path": out, "clients": len(partitioned), "rows": total} | stats, lines)
