#!/usr/bin/env python3
"""Runs pixfeed, its tests or its linters from a checkout, setting up .venv as needed.

python3 scripts/dev.py run [ARGUMENTS]          any pixfeed command, here `pixfeed run`
python3 scripts/dev.py test [ARGUMENTS]         the quick tests, which need no framework
python3 scripts/dev.py test-oldest [ARGUMENTS]  those and the slow ones, with the oldest
                                                dependencies, a generic CPU and bounds checks
python3 scripts/dev.py test-more [ARGUMENTS]    the slow ones, and those with real frameworks
python3 scripts/dev.py test-gpu                 those of the CUDA path, which fail with no GPU
python3 scripts/dev.py lint                     ruff, mypy and the layer check
python3 scripts/dev.py docs                     the manual as a site, in build/site
"""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIGHT_EXTRAS = "[hub,plot,remote,tiff]"
HEAVY_EXTRAS = "[array-record,ray,s3]"
NO_FRAMEWORKS = ("--ignore", "tests/interop", "-m")


class Environment:
    def __init__(self, name: str) -> None:
        self.folder = ROOT / name
        self.tools = Path(sysconfig.get_path("scripts", "venv", {"base": str(self.folder)}))

    def call(self, tool: str, *arguments: str, cwd: Path | None = ROOT, **more: str) -> None:
        # Bytecode is kept, or every child process of the tests would compile its imports again.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | more
        if status := subprocess.call([self.tools / tool, *arguments], cwd=cwd, env=env):
            sys.exit(status)

    def _add(self, *arguments: str) -> None:
        """uv takes seconds where pip takes minutes, but only pip is sure to be there."""
        if uv := shutil.which("uv"):
            self.call(uv, "pip", "install", "-q", "--python", str(self.folder), *arguments)
        elif "--resolution" in arguments:
            sys.exit("this needs uv: pip install uv")
        else:
            self.call("python", "-m", "pip", "install", "-q", "--no-compile", *arguments)

    def install(self, extras: str = "", group: str = "", oldest: bool = False) -> None:
        """Once for each state of pyproject.toml."""
        import tomllib

        text = (ROOT / "pyproject.toml").read_bytes()
        done = self.folder / f"installed-{group}-{hashlib.sha256(text).hexdigest()[:12]}"
        if done.exists():
            return
        print(f"Installing into {self.folder.name} ...", file=sys.stderr, flush=True)
        if not self.tools.exists():
            venv.create(self.folder, with_pip=True, symlinks=os.name == "posix")
        packages = tomllib.loads(text.decode())["dependency-groups"].get(group, [])
        if oldest:
            self._add("--resolution", "lowest-direct", "-e", f".{extras}")
        self._add("-e", f".{extras}", *packages)
        done.touch()

    def pytest(self, *arguments: str, **more: str) -> None:
        workers = str(min(os.cpu_count() or 1, 4))
        self.call("pytest", "-q", "-n", workers, "--dist", "worksteal", *arguments, **more)


def main(command: str = "--help", *arguments: str) -> None:
    usual = Environment(".venv")
    if command in ("-h", "--help"):
        print(__doc__)
    elif command == "test":
        usual.install(LIGHT_EXTRAS, "test")
        usual.pytest(*NO_FRAMEWORKS, "not interop and not slow", *arguments)
    elif command == "test-oldest":
        (oldest := Environment(".venv-oldest")).install(LIGHT_EXTRAS, "test", oldest=True)
        strict = {"NUMBA_CPU_NAME": "generic", "NUMBA_BOUNDSCHECK": "1"}
        oldest.pytest(*NO_FRAMEWORKS, "not interop", *arguments, **strict)
    elif command == "test-more":
        usual.install(LIGHT_EXTRAS, "test")
        usual.install(HEAVY_EXTRAS, "interop")
        (flower := Environment(".venv-flower")).install(group="flower")
        python = str(flower.tools / "python")
        usual.pytest("-m", "interop or slow", *arguments, PIXFEED_TEST_FLOWER=python)
    elif command == "test-gpu":
        usual.install(LIGHT_EXTRAS, "test")
        usual.install(group="gpu")
        usual.call("python", "-c", "import torch; assert torch.cuda.is_available(), 'no GPU'")
        usual.call("pytest", "-q", "tests/interop/test_cuda.py", *arguments)
    elif command == "lint":
        usual.install(group="lint")
        usual.call("ruff", "check")
        usual.call("ruff", "format", "--check")
        usual.call("mypy")
        usual.call("lint-imports")
    elif command == "docs":
        usual.install(group="docs")
        usual.call("sphinx-build", "-q", "--fail-on-warning", "docs", "build/site", *arguments)
    else:
        usual.install()
        usual.call("pixfeed", command, *arguments, cwd=None)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("pixfeed needs Python 3.11 or later")
    main(*sys.argv[1:])
