"""Helper processes that compile kernels into the cache, since Numba uses only one core.

A helper reads a line of kernel names, compiles those that no other process has started, and exits.
Helpers are optional: a process compiles for itself whatever they leave undone.
"""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from pixfeed.base.threads import cpu_count

_MOST_HELPERS = 7
_IDLE_SECONDS = 60
_waiting: list["subprocess.Popen[bytes]"] = []
_sent: set[str] = set()
_PROGRAM = (
    "import sys; sys.path[0] = sys.argv[1]\n"
    "from pixfeed.kernels.core import machine, kernel; kernel.serve_as_helper()"
)


def allowed() -> int:
    """Return the maximum number of helper processes."""
    chosen = os.environ.get("PIXFEED_COMPILERS", "")
    return int(chosen) - 1 if chosen.isdigit() else min(cpu_count() - 1, _MOST_HELPERS)


def start(count: int) -> None:
    """Start helpers until `count` are waiting for work, as far as there are cores for them."""
    _waiting[:] = [helper for helper in _waiting if helper.poll() is None]
    is_python = Path(sys.executable or "").name.lower().startswith("python")  # not an application
    with contextlib.suppress(OSError):
        while is_python and len(_waiting) < min(count, allowed()):
            helper = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, Path(__file__).parents[3]],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PIXFEED_COMPILERS": "1"},
            )
            threading.Thread(target=helper.wait, daemon=True).start()
            _waiting.append(helper)


def send(names: Sequence[str]) -> None:
    """Send kernel names to the helpers, skipping those that another thread has already sent."""
    names = [name for name in names if name not in _sent]
    _sent.update(names)
    start(len(names))
    while names and _waiting:
        with contextlib.suppress(OSError, IndexError), _waiting.pop().stdin as pipe:  # type: ignore[union-attr]
            pipe.write(" ".join(names).encode() + b"\n")


def receive() -> list[str]:
    """Read kernel names from stdin. Exit the process if none arrive in time."""
    timer = threading.Timer(_IDLE_SECONDS, os._exit, [0])
    timer.start()
    names = sys.stdin.readline().split()
    timer.cancel()
    return names
