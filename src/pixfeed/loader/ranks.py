"""Finds this process's rank, and its share of the host's cores."""

import functools
import os
import re
import sys
from typing import NamedTuple

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, warn
from pixfeed.base.threads import cpu_count

_VARIABLES = (
    ("torchrun", "RANK", "WORLD_SIZE"),
    ("SLURM", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM", "SLURM_PROCID", "SLURM_NTASKS"),
)


class Ranks(NamedTuple):
    rank: int
    world_size: int
    found_in: str = ""


def _variable(name: str) -> int | None:
    """The leading number of an environment variable: SLURM writes counts as "4(x2)"."""
    found = re.match(r"\d+", os.environ.get(name, ""))
    return int(found[0]) if found else None


def find() -> Ranks | None:
    """Asks only frameworks that are already running, so it imports and starts nothing."""
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return Ranks(torch.get_rank(), torch.get_world_size(), "torch.distributed")
    jax = sys.modules.get("jax")
    if jax is not None and getattr(getattr(jax, "distributed", None), "is_initialized", bool)():
        return Ranks(jax.process_index(), jax.process_count(), "JAX")
    for launcher, *names in _VARIABLES:
        rank, world_size = map(_variable, names)
        if rank is not None and world_size is not None:
            return Ranks(rank, world_size, f"{launcher} ({' and '.join(names)})")
    return None


@functools.cache
def _warn_once(ranks: Ranks) -> None:
    warn(
        f"{ranks.found_in} says that there are {ranks.world_size} ranks, but each will load all "
        "the data. Pass distributed=True to share it out, or distributed=False if that is meant."
    )


def choose(distributed: bool | None, rank: int | None, world_size: int | None) -> Ranks:
    if distributed is not None:
        checks.flag("distributed", distributed)
    if rank is not None or world_size is not None:
        if rank is None or world_size is None:
            raise ConfigError("rank and world_size must be given together")
        if distributed is False and world_size != 1:
            raise ConfigError(f"distributed=False contradicts world_size={world_size}")
        chosen: Ranks | None = Ranks(rank, world_size)
    else:
        chosen = Ranks(0, 1) if distributed is False else find()
        if distributed is None:
            if chosen is not None and chosen.world_size > 1:
                _warn_once(chosen)
            chosen = Ranks(0, 1)
    if chosen is None:
        raise ConfigError(
            "distributed=True found no ranks. Initialise torch.distributed or jax.distributed "
            "first, launch with torchrun or srun, or pass rank and world_size."
        )
    where = f" (from {chosen.found_in})" if chosen.found_in else ""
    size = checks.integer(f"world_size{where}", chosen.world_size, 1)
    return Ranks(checks.integer(f"rank{where}", chosen.rank, 0, size - 1), size)


def default_threads() -> int:
    cores = cpu_count()
    if sharing := _variable("LOCAL_WORLD_SIZE"):
        return max(1, cores // sharing)
    if tasks := _variable("SLURM_STEP_TASKS_PER_NODE") or _variable("SLURM_NTASKS_PER_NODE"):
        # srun may have bound this task to its share already.
        return max(1, min(cores, (_variable("SLURM_CPUS_ON_NODE") or cores) // tasks))
    return cores
