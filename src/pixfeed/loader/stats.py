"""A loader's counts and timings."""

import dataclasses


@dataclasses.dataclass
class Stats:
    """Counts and seconds. `waited` is the caller's time, and the other times sum over threads."""

    batches: int = 0
    images: int = 0
    waited: float = 0.0
    reading: float = 0.0
    decoding: float = 0.0
    transforming: float = 0.0
