"""The `pixfeed list`, `fetch`, `index`, `cache` and `compile` commands."""

import re
from typing import Annotated

import typer

import pixfeed as pf
from pixfeed.base.errors import ConfigError
from pixfeed.cli import common
from pixfeed.cli.common import AsJson, Engine, LoadOptions, report, table

_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def list_entries(as_json: AsJson = False) -> None:
    """List the datasets that are known by name."""
    entries = pf.catalog.entries()
    data = [
        e.about | {"aliases": list(e.aliases), "splits": list(e.splits), "manual": e.manual}
        for e in entries
    ]
    rows = [
        (e.name, f"{e.description} Manual download." if e.manual else e.description)
        for e in entries
    ]
    report(as_json, data, table(rows))


def fetch(
    name: Annotated[str, typer.Argument(help="A catalogue name.")],
    split: Annotated[str | None, typer.Option(help="Only the files of this split.")] = None,
    as_json: AsJson = False,
) -> None:
    """Download a catalogue dataset into the cache, and check it."""
    paths = [str(path) for path in pf.catalog.fetch(name, split)]
    report(as_json, {"files": paths}, paths or [f"{name} needs no files"])


def index(
    source: Annotated[str, typer.Argument(help="The URL, path or glob of some shards.")],
    out: Annotated[
        str | None, typer.Option(help="Write here, for load's index=, and not beside the shards.")
    ] = None,
    engine: Engine = "local",
    option: LoadOptions = None,
    as_json: AsJson = False,
) -> None:
    """Count the rows of WebDataset or TFRecord shards, so that they can stream."""
    from pixfeed.streaming.index import write

    done = write(source, common.parsed(option), engine, out)
    line = f"Indexed {done.rows:,} rows of {done.shards:,} shards in {done.path}"
    report(as_json, done._asdict(), [line if done.path else "It streams without an index."])


def _parse_age(age: str) -> float:
    if not (found := re.fullmatch(r"(\d+\.?\d*) ?([dhms]?)", age)):
        raise ConfigError(f"--older-than must be an age such as 30d, 12h or 10m, not {age!r}")
    return float(found[1]) * _SECONDS[found[2] or "d"]


def _format_age(seconds: float) -> str:
    unit = next((unit for unit, size in _SECONDS.items() if seconds >= size), "s")
    return f"{max(seconds, 0) // _SECONDS[unit]:.0f}{unit}"


def cache(
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Remove entries unused for this long, such as 30d."),
    ] = None,
    max_size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Remove the least recently used entries, down to a size such as 50GB.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would be removed.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the cache, or trim it.

    Trimming also removes the kernels of other versions. It leaves what running jobs use, and the
    catalogue's datasets.
    """
    from rich.filesize import decimal

    from pixfeed import housekeeping
    from pixfeed.base.checks import byte_count
    from pixfeed.base.home import writable_home

    age = None if older_than is None else _parse_age(older_than)
    max_bytes = None
    if max_size is not None:
        max_bytes = int(max_size) if max_size.isdigit() else byte_count("--max-size", max_size)
    is_trim = age is not None or max_bytes is not None
    removed = housekeeping.trim(age, max_bytes, dry_run) if is_trim else []
    gone = {it.name for it in removed}
    kept = [it for it in housekeeping.entries() if it.name not in gone]
    rows = [
        (it.name, decimal(it.bytes), "in use" if it.in_use else _format_age(it.idle), it.source)
        for it in (removed if is_trim else kept)
    ]
    lines = table([("entry", "size", "idle", "source"), *rows]) if rows else []
    if is_trim:
        verb = "Would remove" if dry_run else "Removed"
        lines.append(f"{verb} {decimal(sum(it.bytes for it in removed))}.")
    total = sum(it.bytes for it in kept)
    lines.append(f"{writable_home()} {'would hold' if dry_run else 'holds'} {decimal(total)}.")
    listed = {"entries": [it._asdict() for it in kept], "removed": [it._asdict() for it in removed]}
    report(as_json, {"home": str(writable_home()), "bytes": total} | listed, lines)


def compile(
    cpu: Annotated[
        list[str] | None,
        typer.Option(
            help="avx2 (any x86 since 2015), generic, or native; it may be repeated. By default "
            "the first of those that this machine supports."
        ),
    ] = None,
    only_common: Annotated[
        bool, typer.Option("--common", help="Only decoding, crops, flips and normalising.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compile the kernels now, for a container image or a cluster. It takes minutes."""
    from pixfeed.base.home import writable_home
    from pixfeed.warming import compile_for

    done = [compile_for(one, only_common) for one in cpu or [""]]
    folder = str(writable_home() / "kernels")
    line = f"Compiled for {' and '.join(done)} CPUs into {folder}"
    report(as_json, {"cpus": done, "path": folder}, [line])
