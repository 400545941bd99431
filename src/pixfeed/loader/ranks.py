"""Finds this process's rank, and its share of the host's cores."""

import os
import re
import sys
from typing import Any, Literal, NamedTuple

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.threads import cgroup_quota, cpu_count
from pixfeed.dataset.dataset import Dataset
from pixfeed.loader import meshes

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
# These also start independent jobs side by side, such as the runs of a sweep.
_JOB_LAUNCHERS = ("Open MPI", "MPI", "SLURM")
# How many ranks share this host, from launchers that may also have bound each to its own cores.
_BINDING_LOCAL_SIZES = (
    "HOROVOD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
)  # fmt: skip


class Ranks(NamedTuple):
    rank: int
    world_size: int
    found_in: str = ""

    @property
    def has_peers(self) -> bool:
        """Whether other processes need the same order, even if only for model parallelism."""
        return self.world_size > 1 or bool(self.found_in)


ALONE = Ranks(0, 1)
_UNKNOWN = -1
_SAY_WHICH = (
    "Pass distributed='auto' to shard the data across the ranks, or distributed=False to serve "
    "all of it here."
)


def _variable(name: str) -> int | None:
    """Parse the leading number of an environment variable: SLURM writes counts as "4(x2)"."""
    found = re.match(r"\d+", os.environ.get(name, ""))
    return int(found[0]) if found else None


def _has_ranks(jax: Any) -> bool:
    is_initialized = getattr(getattr(jax, "distributed", None), "is_initialized", None)
    if is_initialized is not None and is_initialized():
        return True
    # The hosts of a TPU pod find each other without `jax.distributed`, as the backend starts.
    is_running = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", None)
    return bool(is_running is not None and is_running() and jax.process_count() > 1)


def find() -> Ranks | None:
    """Detect the ranks from running frameworks and the environment. Imports and starts nothing."""
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return Ranks(torch.get_rank(), torch.get_world_size(), "torch.distributed")
    jax = sys.modules.get("jax")
    if jax is not None and _has_ranks(jax):
        return Ranks(jax.process_index(), jax.process_count(), "JAX")
    for launcher, *names in _LAUNCHERS:
        if (rank := _variable(names[0])) is None:
            continue
        if (world_size := _variable(names[1])) is not None:
            if launcher == "Lightning" and _variable("NODE_RANK"):  # it gives no ranks per node
                rank = _UNKNOWN
            return Ranks(rank, world_size, f"{launcher} ({' and '.join(names)})")
    return None


def _checked(ranks: Ranks) -> Ranks:
    where = f" (from {ranks.found_in})" if ranks.found_in else ""
    if where and ranks.rank == _UNKNOWN:
        raise ConfigError(
            f"{ranks.found_in} does not give the rank beyond the first node. "
            "Initialise torch.distributed before the first loop, or pass rank and world_size."
        )
    size = checks.integer(f"world_size{where}", ranks.world_size, 1)
    return Ranks(checks.integer(f"rank{where}", ranks.rank, 0, size - 1), size, ranks.found_in)


def _is_one_ranks_share(ds: Dataset, ranks: Ranks) -> bool:
    """Return whether the program has already split the rows between ranks."""
    verdicts = set()
    for cuts in ds.node.cuts:
        slices = [cut.number for cut in cuts if cut.is_slice and cut.parts == ranks.world_size]
        is_shard = any(not cut.is_slice and cut.parts > 1 for cut in cuts)
        if slices and ranks.rank not in slices and not is_shard:
            raise ConfigError(
                f"the data was sliced with [{slices[0]}::{ranks.world_size}], as if for one of "
                f"{ranks.world_size} ranks, but this is rank {ranks.rank}. {_SAY_WHICH}"
            )
        verdicts.add(is_shard or bool(slices))
    if len(verdicts) > 1:
        raise ConfigError(
            f"some parts of the data are one rank's share already, and others are not. {_SAY_WHICH}"
        )
    return verdicts.pop()


class RankOptions:
    """A loader's arguments about ranks, resolved repeatedly because launchers start late.

    `by_default` says whether the loader shards its data when the arguments are left out.
    """

    def __init__(
        self,
        distributed: Distributed,
        rank: int | None,
        world_size: int | None,
        ds: Dataset,
        by_default: bool,
    ) -> None:
        if distributed is not None and not (isinstance(distributed, str) and distributed == "auto"):
            distributed = checks.flag("distributed (if not 'auto')", distributed)
        if (rank is None) != (world_size is None):
            raise ConfigError("rank and world_size must be given together")
        if distributed is False and world_size not in (None, 1):
            raise ConfigError(f"distributed=False contradicts world_size={world_size}")
        self._distributed, self._dataset, self._by_default = distributed, ds, by_default
        self._is_asked = bool(distributed)  # whether any launcher's ranks are taken to be one job
        self._launched: Ranks | None = None  # the ranks of the processes, once there are several
        self._settled = ALONE if distributed is False else None
        if rank is not None and world_size is not None:
            self._settled = _checked(Ranks(rank, world_size))

    @property
    def may_change(self) -> bool:
        """Whether the ranks look likely to change before the first loop."""
        is_looking = self._settled is None and (self._is_asked or self._by_default)
        return is_looking and (self._is_asked or find() is not None)

    def enable_detection(self) -> None:
        """Shard as "auto" does, unless the user has said otherwise or already split the rows."""
        self._is_asked = True

    def follow(self, sharding: Ranks, has_replicas: bool) -> None:
        """Take the ranks that a JAX sharding over several hosts implies."""
        given = self._settled
        # Without replicas, any order of the ranks gives each host rows of its own.
        if given and (
            given.world_size != sharding.world_size
            or (has_replicas and given.rank != sharding.rank)
        ):
            raise ConfigError(
                f"device is a sharding that makes this host rank {sharding.rank} of "
                f"{sharding.world_size}, not {given.rank} of {given.world_size}. "
                "Leave out rank, world_size and distributed."
            )
        self._settled = sharding._replace(rank=(given or sharding).rank)

    def look(self, starting: bool = False, insist: bool = False) -> Ranks:
        """Return the ranks as they now appear.

        `starting` says that batches are about to be made, so any ranks that are found become final.
        With `starting` or `insist`, ranks that may be independent jobs raise ConfigError.
        """
        if self._settled is not None:
            return self._settled
        is_client = self._distributed is None and self._dataset.hints.scope
        if is_client or not (self._is_asked or self._by_default):
            return ALONE
        self._launched = self._launched or self._find_launched(starting, starting or insist)
        if self._launched is None:
            return ALONE
        # A trainer makes its mesh after the launch, so that is looked for until the first loop.
        in_mesh = meshes.data_parallel_rank()
        chosen = Ranks(*in_mesh, "the device mesh") if in_mesh else self._launched
        if self._distributed is None and _is_one_ranks_share(self._dataset, chosen):
            chosen = ALONE
        if starting or in_mesh:
            self._settled = chosen
        return chosen

    def _find_launched(self, starting: bool, insist: bool) -> Ranks | None:
        found = find()
        if found is None and self._distributed is True:
            raise ConfigError(
                "distributed=True found no ranks. Pass distributed='auto' to look again at the "
                "first loop; or initialise torch.distributed or jax.distributed first, launch "
                "with torchrun, mpirun or srun, or pass rank and world_size."
            )
        if found is None or found.world_size == 1:
            return None
        if found.rank == _UNKNOWN and not starting and self._distributed is not True:
            return None
        if self._is_asked or not found.found_in.startswith(_JOB_LAUNCHERS):
            return _checked(found)
        if insist and not _is_one_ranks_share(self._dataset, found):
            raise ConfigError(
                f"{found.found_in} says that this is one of {found.world_size} tasks, which may "
                f"train one model or be independent jobs. {_SAY_WHICH}"
            )
        return None


def on_this_host() -> int | None:
    """Return the number of ranks on this host, or None if the launcher does not say."""
    names = ("LOCAL_WORLD_SIZE", *_BINDING_LOCAL_SIZES, "SLURM_STEP_TASKS_PER_NODE")
    return next(filter(None, map(_variable, names)), None)


def default_threads() -> int:
    """Return this rank's share of the host's cores."""
    cores = cpu_count()
    found = find()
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
