"""Says which stage limits a loader, and what would help."""

from typing import Any

import pixfeed as pf
from pixfeed.base.cores import cpu_count

STAGES = ("reading", "decoding", "transforming")
_LARGE_SIDE = 896  # four times the usual output's


def _for_decoding(ds: pf.Dataset) -> str:
    sample = ds[:: len(ds) // 8 + 1]
    if "size" in ds.node.specs and sample.column("size").min(axis=1).mean() >= _LARGE_SIDE:
        return (
            "The images are large: reduce=True on the resize decodes JPEGs smaller, and "
            "ds.map(T.Resize(512)).cache() or `pixfeed pack --max-side` shrinks them once."
        )
    return "`pixfeed pack --codec jpeg` decodes fastest, and ds.cache() not at all."


def advice(ds: pf.Dataset, stats: dict[str, Any], threads: int) -> tuple[str, list[str]]:
    """The slowest stage, and the lines to print."""
    total, slowest = sum(stats[stage] for stage in STAGES) or 1, max(STAGES, key=stats.__getitem__)
    shares = ", ".join(f"{stage} {stats[stage] / total:.0%}" for stage in STAGES)
    remedies = []
    if slowest == "reading":
        remedies.append("`pixfeed pack` makes few large files; put them on a local disk.")
    elif slowest == "decoding":
        remedies.append(_for_decoding(ds))
    if slowest == "reading" or 0 < threads < cpu_count():
        remedies.append("More --threads would help.")
    elif threads:
        remedies.append("All cores are in use, so more of them would help.")
    return slowest, [f"Limited by {slowest} ({shares}).", *remedies]
