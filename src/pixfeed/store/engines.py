"""Runs numbered pieces of work here or on Ray, and tells whether two runs are the same work."""

import hashlib
import pickle
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from pixfeed.base.errors import PixfeedError
from pixfeed.base.files import writing
from pixfeed.base.progress import Advance
from pixfeed.base.threads import cpu_count
from pixfeed.dataset.ray import ray_tasks

ENGINES = ("local", "ray")
T = TypeVar("T")
# work(number, threads, advance). It may be run twice, so it must publish its result atomically.
Work = Callable[[int, int, Advance], T]


class _Fingerprinter(pickle.Pickler):
    """Hashes what a pickle would hold, and also the code of functions and what they close over."""

    def __init__(self) -> None:
        self.state = hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=self.state.update), protocol=5)
        self.fast = True  # no memo, which would depend on which objects happen to be shared

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return tuple, ((value.co_code, value.co_consts, value.co_names),)
        if isinstance(value, types.FunctionType) and not value.__module__.startswith(
            ("pixfeed", "numpy", "copyreg")
        ):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return tuple, ((value.__code__, value.__defaults__, cells),)
        return NotImplemented


def plan_name(*parts: Any) -> str:
    """Equal only for a run that would write the same. If that cannot be told, equal to none."""
    hasher = _Fingerprinter()
    try:
        hasher.dump(parts)
    except Exception:
        return np.random.default_rng().bytes(10).hex()
    return hasher.state.hexdigest()[:20]


def _on_ray(work: Work[Any], number: int) -> Iterator[dict[str, Any]]:
    try:
        with writing(f"part {number}"):
            result = work(number, 0, lambda rows: None)
    except PixfeedError as error:  # Ray would wrap it in a type of its own
        result = error
    yield {"number": [number], "result": [pickle.dumps(result).hex()]}


def run_all(engine: str, work: Work[T], sizes: Sequence[int], advance: Advance) -> list[T]:
    """Locally one piece at a time on all cores; on Ray, a task of one core for each."""
    if engine == "local":
        return [work(number, cpu_count(), advance) for number in range(len(sizes))]
    results = {}
    for row in ray_tasks(len(sizes), _on_ray, work).iter_rows():
        result = results[row["number"]] = pickle.loads(bytes.fromhex(row["result"]))
        if isinstance(result, PixfeedError):
            raise result
        advance(sizes[row["number"]])
    return [results[number] for number in range(len(sizes))]
