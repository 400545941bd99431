"""The options and output that commands share."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pixfeed as pf
from pixfeed.base.errors import ConfigError

if TYPE_CHECKING:
    from pixfeed.dataset.dataset import Dataset

Source = Annotated[str, typer.Argument(help="A catalogue name, path, glob or URL.")]
Split = Annotated[str | None, typer.Option(help="A split, or a form such as 'train[:10%]'.")]
DataDir = Annotated[str | None, typer.Option(help="Where a catalogue dataset's files already lie.")]
LoadOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--option", "-o", metavar="KEY=VALUE", help="An argument of pf.load, such as shape=32,32,3."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
Seed = Annotated[int, typer.Option(help="Fixes the order and the draws.")]
Engine = Annotated[str, typer.Option(help="local or ray.")]


def parsed(pairs: Sequence[str] | None) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is JSON, a list of it without brackets, or else text."""
    options = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not equals:
            raise ConfigError(f"an option must be KEY=VALUE, not {pair!r}")
        value: Any = text.split(",") if key in ("classes", "columns") and "," in text else text
        for form in (f"[{text}]", text, {"True": "true", "False": "false"}.get(text, "")):
            try:
                value = json.loads(form)
            except ValueError:
                continue
        options[key.replace("-", "_")] = value
    return options


def load(
    source: str, split: str | None, data_dir: str | None, pairs: Sequence[str] | None
) -> "Dataset":
    options: dict[str, Any] = {"data_dir": data_dir} | parsed(pairs)
    return pf.load(source, split, **options)


def split_names(source: str, split: str | None, pairs: Sequence[str] | None) -> list[str]:
    return [split] if split else pf.splits(source, **parsed(pairs))


def report(as_json: bool, data: Any, lines: Sequence[str]) -> None:
    print(json.dumps(data, indent=1) if as_json else "\n".join(lines))


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{c!s:{w}}" for c, w in zip(row, widths, strict=True)).rstrip() for row in rows
    ]
