"""What each patch of Numba's compiler saves: compiling.py [ROUNDS] [OTHER_SRC].

It measures the CPU time from the start of a process to its first batch, with no kernel cached and
one compiler. OTHER_SRC is the src folder of another checkout to compare with.
"""

import resource
import sys
import tempfile
import textwrap

import inputs
import numpy as np
from footprint import FIRST_BATCHES, run

from pixfeed.kernels.core.numba_internals import PATCHES


def without(*names: str) -> str:
    return (
        "from pixfeed.kernels.core.numba_internals import PATCHES\n"
        f"PATCHES[:] = [patch for patch in PATCHES if patch.__name__ not in {names}]\n"
    )


def cpu_seconds(code: str, **environment: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as home:
        run(code, inputs.photo_folder(), PIXFEED_HOME=home, PIXFEED_COMPILERS="1", **environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(rounds: str = "3", other: str = "") -> None:
    names = [patch.__name__ for patch in PATCHES]
    sides = {"all patches": (without(), {}), "no patch": (without(*names), {})}
    sides |= {f"without {name.lstrip('_')}": (without(name), {}) for name in names}
    if other:
        sides["other checkout"] = "", {"PYTHONPATH": other}
    for title, code in FIRST_BATCHES.items():
        seconds = np.array(
            [
                [cpu_seconds(head + textwrap.dedent(code), **env) for head, env in sides.values()]
                for _ in range(int(rounds))
            ]
        )
        for name, own in zip(sides, seconds.T, strict=True):
            ratios = own / seconds[:, 0]
            print(
                f"{title}, {name}: {np.median(own):.1f} s; ratio {np.median(ratios):.2f} "
                f"({ratios.min():.2f} to {ratios.max():.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
