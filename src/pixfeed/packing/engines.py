"""Runs numbered pieces of work locally or on Ray."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from pixfeed.base import checks
from pixfeed.base.errors import PixfeedError, require
from pixfeed.base.files import writing
from pixfeed.base.progress import Advance
from pixfeed.base.threads import cpu_count
from pixfeed.dataset.ray import ray_tasks

ENGINES = ("local", "ray")
T = TypeVar("T")
# work(number, threads, advance). It may be run twice, so it must publish its result atomically.
Work = Callable[[int, int, Advance], T]


def check_engine(engine: str) -> None:
    """Check that the engine is known and installed. Call this before writing anything."""
    if checks.choice("engine", engine, ENGINES) == "ray":
        require("ray", "engine='ray'")


def _on_ray(work: Work[Any], number: int) -> Iterator[dict[str, Any]]:
    try:
        with writing(f"part {number}"):
            result = work(number, 0, lambda rows: None)
    except PixfeedError as error:  # Ray would wrap it in a type of its own
        result = error
    yield {"number": [number], "result": [pickle.dumps(result)]}


def run_all(engine: str, work: Work[T], sizes: Sequence[int], advance: Advance) -> list[T]:
    """Run all pieces: locally one at a time on all cores, or on Ray as one-core tasks."""
    if engine == "local":
        return [work(number, cpu_count(), advance) for number in range(len(sizes))]
    results = {}
    for row in ray_tasks(len(sizes), _on_ray, work).iter_rows():
        result = results[row["number"]] = pickle.loads(row["result"])
        if isinstance(result, PixfeedError):
            raise result
        advance(sizes[row["number"]])
    return [results[number] for number in range(len(sizes))]
