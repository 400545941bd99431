"""The options and output that commands share."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import pixfeed as pf
from pixfeed.base.errors import ConfigError, printable

Source = Annotated[str, typer.Argument(help="A catalogue name, path, glob or URL.")]
Split = Annotated[str | None, typer.Option(help="A split, or a form such as 'train[:10%]'.")]
DataDir = Annotated[
    str | None, typer.Option(help="The folder that holds a catalogue dataset's files.")
]
LoadOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--option", "-o", metavar="KEY=VALUE", help="An argument of pf.load, such as shape=32,32,3."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
Seed = Annotated[int, typer.Option(help="Seeds the order and the random transforms.")]
Engine = Annotated[str, typer.Option(help="local or ray.")]


def parsed(pairs: Sequence[str] | None) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. A value is JSON, a JSON list without its brackets, or else text."""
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


def _is_federated(source: str) -> bool:
    from pixfeed.catalog.entry import find

    entry = find(source)
    return entry.format == "federated" if entry else source.endswith((".sqlite", ".sqlite.lzma"))


def clients(source: str, split: str | None, data_dir: str | None) -> "pf.federated.Clients | None":
    """Load the clients of a federated source, or return None for any other source."""
    return pf.federated.load(source, split, data_dir=data_dir) if _is_federated(source) else None


def skew(clients: "pf.federated.Clients") -> tuple[dict[str, Any], list[str]]:
    """Summarise how clients' sizes and labels are spread, as JSON data and as table lines."""
    import numpy as np

    spreads = {"rows_per_client": np.array([*clients.sizes.values()])}
    if clients.pooled().info.supervised_keys[1]:
        counts = clients.label_counts()
        spreads["classes_per_client"] = np.count_nonzero(counts, axis=1)
        spreads["largest_class_share"] = counts.max(axis=1, initial=0) / counts.sum(axis=1).clip(1)
    headers = ("min", "median", "max")
    stats = {
        name: dict(zip(headers, np.percentile(values, [0, 50, 100]).round(3).tolist(), strict=True))
        for name, values in spreads.items()
    }
    rows = [(k.replace("_", " "), *(f"{x:g}" for x in v.values())) for k, v in stats.items()]
    return stats, table([("", *headers), *rows])


def load(
    source: str, split: str | None, data_dir: str | None, pairs: Sequence[str] | None, **more: Any
) -> "pf.Dataset":
    """Open a command's source. Federated clients are pooled."""
    if (found := clients(source, split, data_dir)) is not None:
        return found.pooled()
    options: dict[str, Any] = {"data_dir": data_dir} | parsed(pairs) | more
    return pf.load(source, split, **options)


def split_names(source: str, split: str | None, pairs: Sequence[str] | None) -> list[str]:
    if not split and _is_federated(source):
        from pixfeed.federated.natural import splits

        return splits(source)
    return [split] if split else pf.splits(source, **parsed(pairs))


def report(as_json: bool, data: Any, lines: Sequence[str]) -> None:
    """Print a command's result. Every command prints through here, so all names are escaped."""
    print(json.dumps(data, indent=1) if as_json else "\n".join(map(printable, lines)))


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
