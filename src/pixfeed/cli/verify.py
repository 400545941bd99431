"""The `pixfeed verify` command."""

import functools
from typing import Annotated, Any

import typer

import pixfeed as pf
from pixfeed.base.errors import DataError
from pixfeed.cli import common
from pixfeed.cli.common import AsJson, DataDir, LoadOptions, Source, Split

_NO_CHECKSUM = "no checksum is known"
_HEADINGS = {
    "leaks": "Leaks between splits",
    "label_conflicts": "Copies with different labels",
    "duplicates": "Copies",
}


def _checksums(source: str, data_dir: str | None) -> tuple[int, list[str], list[str]]:
    """Compare checksums. Return the number of catalogue files, the problems, and the notes."""
    from pixfeed.base.urls import is_url
    from pixfeed.catalog.entry import find
    from pixfeed.formats.readers import store
    from pixfeed.store.reading import Store

    if (entry := find(source)) and not is_url(data_dir):
        results = list(pf.catalog.verify(source, data_dir))
        if not results and data_dir is None and entry.files:
            raise DataError(f"no files of {entry.name} are cached; fetch it, or pass --data-dir")
        problems = [f"{path}: {it}" for path, it in results if it not in ("ok", _NO_CHECKSUM)]
        notes = [f"{path}: {it}" for path, it in results if it == _NO_CHECKSUM]
        return len(results), problems, notes
    if not is_url(source) and store.detect(found := pf.formats.Source.at(source)):
        folders = store.parts(found) or [store.folder_of(found)]
        return 0, [problem for folder in folders for problem in Store(folder).verify()], []
    return 0, [], []


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def verify(
    source: Source,
    split: Split = None,
    duplicates: Annotated[
        bool, typer.Option("--duplicates", help="Also find copies, and leaks between splits.")
    ] = False,
    report: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Write the findings as a web page.")
    ] = None,
    data_dir: DataDir = None,
    option: LoadOptions = None,
    as_json: AsJson = False,
) -> None:
    """List every bad file and annotation, and exit with 1 if there is one, or a leak.

    Stores and catalogue files are compared with their checksums. Every row is read too, except
    that catalogue files are read only with --duplicates or --report.
    """
    from pixfeed.base.urls import redact
    from pixfeed.checking.findings import Copies, check_split, find_copies
    from pixfeed.checking.report_page import write_report

    files, problems, notes = _checksums(source, data_dir)
    splits = {}
    lines = list(problems)
    if not problems and (duplicates or report or not files):
        for name in common.split_names(source, split, option):
            splits[name] = check_split(
                functools.partial(common.load, source, name, data_dir, option)
            )
            own = [f"{name}: {problem}" for problem in splits[name].problems]
            problems += own
            if splits[name].good is None:  # the reason that a split does not open has several lines
                own = [*own[:-1], *own[-1].split("\n")]
            lines += own
    rows = sum(checked.rows for checked in splits.values())
    data: dict[str, Any] = {"files": files, "rows": rows, "problems": problems, "notes": notes}
    totals = [_counted(len(problems), "problem")]
    sections: dict[str, list[Copies]] = {}
    if duplicates:
        groups = find_copies({name: it.good for name, it in splits.items() if it.good is not None})
        kinds = {
            "leaks": [it for it in groups if it.is_leak],
            "label_conflicts": [it for it in groups if it.labels_differ],
            "duplicates": groups,
        }
        data |= {kind: [it.to_json() for it in some] for kind, some in kinds.items()}
        totals += [
            _counted(len(groups), "group") + " of copies",
            _counted(len(data["leaks"]), "leak"),
        ]
        kinds["duplicates"] = [it for it in groups if not (it.is_leak or it.labels_differ)]
        sections = {_HEADINGS[kind]: some for kind, some in kinds.items() if some}
        for heading, some in sections.items():
            lines += [f"{heading}:", *(f"  {group}" for group in some)]
    checked = _counted(rows, "row") if splits or not files else _counted(files, "file")
    verdict = f"{', '.join(totals)}; checked {checked}"
    is_good = not problems and not data.get("leaks")
    common.report(as_json, {"ok": is_good} | data, [*lines, *notes, verdict])
    if report is not None:
        write_report(report, redact(source), verdict, problems, splits, sections)
    if not is_good:
        raise typer.Exit(1)
