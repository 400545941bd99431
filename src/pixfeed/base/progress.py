"""Progress bars on standard error, shown only on a terminal or in a notebook."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from pixfeed.base.errors import printable

Advance = Callable[[int], None]
_showing = threading.Lock()


@contextlib.contextmanager
def progress(title: str, total: int | None, *, in_bytes: bool = False) -> Iterator[Advance]:
    """Show a progress bar and yield a function that advances it. Nested bars are hidden."""
    watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    if not watched or not _showing.acquire(blocking=False):
        yield lambda amount: None
        return
    try:
        from rich import progress as bars
        from rich.console import Console

        with bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.DownloadColumn() if in_bytes else bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
        ) as bar:
            task = bar.add_task(printable(title), total=total)
            yield lambda amount: bar.advance(task, amount)
    finally:
        _showing.release()
