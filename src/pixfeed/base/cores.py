"""How many cores this process may use."""

import math
import os
from pathlib import Path


def cpu_count() -> int:
    """By the process's affinity and its cgroup's quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return max(1, math.ceil(min(cores, cgroup_quota())))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def cgroup_quota(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float:
    """The tightest CPU quota, in cores, of this process's cgroup and those above it.

    The libraries that count cores read only the root, and so miss a batch job's nested quota.
    """
    quotas = []
    for line in _words(membership) or ["0::/", "1:cpu:/"]:
        controllers, _, group = line.partition(":")[2].partition(":")
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            if not controllers:  # version 2
                quotas.append(_words(root / folder / "cpu.max"))
            elif "cpu" in controllers.split(","):
                names = "cpu.cfs_quota_us", "cpu.cfs_period_us"
                quotas.append([w for name in names for w in _words(root / "cpu" / folder / name)])
    limits = [int(q[0]) / int(q[1]) for q in quotas if len(q) == 2 and q[0].isdigit()]
    return min(limits, default=math.inf)
