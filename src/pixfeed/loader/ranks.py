"""Finds this process's rank, and its share of the host's cores."""

import functools
import os
import re
import sys
from typing import Literal, NamedTuple

from pixfeed.base import checks
from pixfeed.base.cores import cgroup_quota, cpu_count
from pixfeed.base.errors import ConfigError, warn

Distributed = bool | Literal["auto"] | None

# Each launcher's variables for the rank and the world size. One that runs inside another comes
# first. A SLURM batch script has SLURM_PROCID=0 too, but only a task of srun has a step.
_LAUNCHERS = (
    ("torchrun", "RANK", "WORLD_SIZE"),
    ("Horovod", "HOROVOD_RANK", "HOROVOD_SIZE"),
    ("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MPI", "PMI_RANK", "PMI_SIZE"),
    ("Lightning", "LOCAL_RANK", "WORLD_SIZE"),
    ("SLURM", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
# How many ranks share this host, from launchers that may also have bound each to its own cores.
_BINDING_LOCAL_SIZES = (
    "HOROVOD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
)  # fmt: skip


class Ranks(NamedTuple):
    rank: int
    world_size: int
    found_in: str = ""


ALONE = Ranks(0, 1)
_UNKNOWN = -1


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
    for launcher, *names in _LAUNCHERS:
        rank, world_size = map(_variable, names)
        if rank is not None and world_size is not None:
            if launcher == "Lightning" and _variable("NODE_RANK"):  # it gives no ranks per node
                rank = _UNKNOWN
            return Ranks(rank, world_size, f"{launcher} ({' and '.join(names)})")
    return None


@functools.cache
def _warn_once(ranks: Ranks) -> None:
    warn(
        f"{ranks.found_in} says that there are {ranks.world_size} ranks, but each will load all "
        "the data. Pass distributed='auto' to share it out, or distributed=False if that is meant."
    )


def _checked(ranks: Ranks) -> Ranks:
    where = f" (from {ranks.found_in})" if ranks.found_in else ""
    if where and ranks.rank == _UNKNOWN:
        raise ConfigError(
            f"{ranks.found_in} does not give the rank beyond the first node. Pass "
            "distributed='auto', which waits for torch.distributed, or rank and world_size."
        )
    size = checks.integer(f"world_size{where}", ranks.world_size, 1)
    return Ranks(checks.integer(f"rank{where}", ranks.rank, 0, size - 1), size, ranks.found_in)


class Choice:
    """A loader's arguments about ranks. Launchers start late, so it may be asked again."""

    def __init__(self, distributed: Distributed, rank: int | None, world_size: int | None) -> None:
        if distributed is not None and not (isinstance(distributed, str) and distributed == "auto"):
            distributed = checks.flag("distributed (if not 'auto')", distributed)
        if (rank is None) != (world_size is None):
            raise ConfigError("rank and world_size must be given together")
        if distributed is False and world_size not in (None, 1):
            raise ConfigError(f"distributed=False contradicts world_size={world_size}")
        self._distributed = distributed
        self._given = ALONE if distributed is False else None
        if rank is not None and world_size is not None:
            self._given = _checked(Ranks(rank, world_size))
        self.is_settled = self._is_explicit = self._given is not None

    @property
    def may_grow(self) -> bool:
        """Whether ranks that start later would still be followed."""
        return self._distributed == "auto" and not self.is_settled

    def find_them(self) -> None:
        """Behave as "auto" does, unless the user has said otherwise."""
        if self._distributed is None and not self._is_explicit:
            self._distributed, self._given, self.is_settled = "auto", None, False

    def follow(self, sharding: Ranks, has_replicas: bool) -> None:
        """Take the ranks that a JAX sharding over several hosts implies."""
        given = self._given
        # Without replicas, any order of the ranks gives each host rows of its own.
        if given and (given[1] != sharding[1] or (has_replicas and given[0] != sharding[0])):
            raise ConfigError(
                f"device is a sharding that makes this host rank {sharding.rank} of "
                f"{sharding.world_size}, not {given.rank} of {given.world_size}. "
                "Leave out rank, world_size and distributed."
            )
        self._given, self.is_settled = given or sharding, True

    def look(self, starting: bool) -> Ranks:
        """The ranks as they now appear. `starting` says that batches are about to be made."""
        if self._given is not None:
            return self._given
        found = find()
        if found is None and self._distributed is True:
            raise ConfigError(
                "distributed=True found no ranks. Pass distributed='auto' to look again at the "
                "first loop; or initialise torch.distributed or jax.distributed first, launch "
                "with torchrun, mpirun or srun, or pass rank and world_size."
            )
        early = found is not None and found.rank == _UNKNOWN and not starting
        if found is None or found.world_size == 1 or (early and self._distributed == "auto"):
            return ALONE
        if self._distributed is None:
            _warn_once(found)
            found = ALONE
        self._given, self.is_settled = _checked(found), True
        return self._given


def on_this_host() -> int | None:
    """How many ranks share this host, if the launcher says."""
    names = ("LOCAL_WORLD_SIZE", *_BINDING_LOCAL_SIZES, "SLURM_STEP_TASKS_PER_NODE")
    return next(filter(None, map(_variable, names)), None)


def default_threads() -> int:
    """This rank's share of the host's cores."""
    cores, found = cpu_count(), find()
    if sharing := _variable("LOCAL_WORLD_SIZE"):
        return max(1, cores // sharing)
    if sharing := next(filter(None, map(_variable, _BINDING_LOCAL_SIZES)), None):
        on_host = max(cores, int(min(os.cpu_count() or 1, cgroup_quota())))
        return max(1, min(cores, on_host // sharing))
    if (sharing := _variable("SLURM_STEP_TASKS_PER_NODE")) and sharing > 1:
        # srun may have bound this task to its share already.
        return max(1, min(cores, (_variable("SLURM_CPUS_ON_NODE") or cores) // sharing))
    by_torch = found is not None and found.found_in.startswith(("torch", "Lightning"))
    if found is not None and by_torch and sharing is None:
        # Lightning's launcher and mp.spawn do not say; a host has at most a rank for each GPU.
        torch = sys.modules.get("torch")
        gpus = torch.cuda.device_count() if torch is not None else 0
        return max(1, cores // min(found.world_size, gpus if gpus > 1 else found.world_size))
    return cores
