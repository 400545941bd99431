#!/usr/bin/env python3
"""Runs pixfeed, its tests or its linters from a checkout, setting up .venv as needed.

python3 scripts/dev.py run [ARGUMENTS]        any pixfeed command, here `pixfeed run`
python3 scripts/dev.py test [ARGUMENTS]       the tests that need no framework
python3 scripts/dev.py test-more [ARGUMENTS]  those with real frameworks, servers and bounds checks
python3 scripts/dev.py test-gpu               those of the CUDA path, which fail with no GPU
python3 scripts/dev.py lint                   ruff, mypy and the layer check
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / ".venv" / "bin"
LIGHT_EXTRAS = "hub,parquet,plot,remote,tiff"
HEAVY_EXTRAS = "array-record,ray,s3"


def call(tool: str, *arguments: str, cwd: Path | None = ROOT, **environment: str) -> None:
    # Bytecode is kept, or every child process of the tests would compile its imports again.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    if status := subprocess.call([BIN / tool, *arguments], cwd=cwd, env=env):
        sys.exit(status)


def install(extras: str = "", group: str = "") -> None:
    """Once for each state of pyproject.toml."""
    text = (ROOT / "pyproject.toml").read_bytes()
    done = BIN.parent / f"installed-{group}-{hashlib.sha256(text).hexdigest()[:12]}"
    if done.exists():
        return
    print("Installing into .venv ...", file=sys.stderr, flush=True)
    if not (BIN / "pip").exists():
        venv.create(BIN.parent, with_pip=True, symlinks=True)
    import tomllib

    packages = tomllib.loads(text.decode())["dependency-groups"].get(group, [])
    call("python", "-m", "pip", "install", "-q", "--no-compile", "-e", f".{extras}", *packages)
    done.touch()


def pytest(*arguments: str, **environment: str) -> None:
    workers = str(min(os.cpu_count() or 1, 4))
    call("pytest", "-q", "-n", workers, "--dist", "worksteal", *arguments, **environment)


def main(command: str = "--help", *arguments: str) -> None:
    if command in ("-h", "--help"):
        print(__doc__)
    elif command == "test":
        install(f"[{LIGHT_EXTRAS}]", "test")
        pytest("--ignore", "tests/interop", "-m", "not interop", *arguments)
    elif command == "test-more":
        install(f"[{LIGHT_EXTRAS}]", "test")
        install(f"[{HEAVY_EXTRAS}]", "interop")
        pytest("-m", "interop", *arguments)
        if not arguments:
            pytest("-m", "kernels", NUMBA_BOUNDSCHECK="1")
    elif command == "test-gpu":
        install(f"[{LIGHT_EXTRAS}]", "test")
        install(group="gpu")
        call("python", "-c", "import torch; assert torch.cuda.is_available(), 'there is no GPU'")
        call("pytest", "-q", "tests/interop/test_cuda.py", *arguments)
    elif command == "lint":
        install(group="lint")
        call("ruff", "check")
        call("ruff", "format", "--check")
        call("mypy")
        call("lint-imports")
    else:
        install()
        call("pixfeed", command, *arguments, cwd=None)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("pixfeed needs Python 3.11 or later")
    main(*sys.argv[1:])
