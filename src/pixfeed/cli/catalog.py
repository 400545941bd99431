"""`pixfeed list` and `pixfeed fetch`."""

from typing import Annotated

import typer

import pixfeed as pf
from pixfeed.cli.common import AsJson, report, table


def list_entries(as_json: AsJson = False) -> None:
    """List the datasets that are known by name."""
    entries = pf.catalog.entries()
    data = [
        e.about | {"aliases": list(e.aliases), "splits": list(e.splits), "manual": e.manual}
        for e in entries
    ]
    rows = [(e.name, e.description + " Manual download." * bool(e.manual)) for e in entries]
    report(as_json, data, table(rows))


def fetch(
    name: Annotated[str, typer.Argument(help="A catalogue name.")],
    split: Annotated[str | None, typer.Option(help="Only the files of this split.")] = None,
    as_json: AsJson = False,
) -> None:
    """Download a catalogue dataset into the cache, and check it."""
    paths = [str(path) for path in pf.catalog.fetch(name, split)]
    report(as_json, {"files": paths}, paths or [f"{name} needs no files"])
