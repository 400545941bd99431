"""The `pixfeed` command. Commands import the library only when they run, so --help is instant."""

import sys
import warnings
from typing import Annotated, Any

import typer

import pixfeed as pf
from pixfeed.base.errors import PixfeedError, printable_lines
from pixfeed.cli import info, running, upkeep, verify, writing

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("run")(running.run)
app.command("list")(upkeep.list_entries)
app.command("info")(info.info)
app.command("fetch")(upkeep.fetch)
app.command("pack")(writing.pack)
app.command("verify")(verify.verify)
app.command("corrupt")(writing.corrupt)
app.command("partition")(writing.partition)
app.command("index")(upkeep.index)
app.command("cache")(upkeep.cache)
app.command("compile")(upkeep.compile)


def _version(asked: bool) -> None:
    if asked:
        print(f"pixfeed {pf.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Fast, repeatable image datasets for any framework."""


def _plain_warning(message: Any, *_: Any, **__: Any) -> str:
    return printable_lines(f"warning: {message}\n")


def main() -> None:
    warnings.formatwarning = _plain_warning
    if hasattr(sys.stdout, "reconfigure"):  # file names need not be valid text
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="pixfeed")
    except PixfeedError as error:
        sys.exit(f"error: {error}")
