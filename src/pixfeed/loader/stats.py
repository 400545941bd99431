"""Where a loader's time goes."""

import dataclasses


@dataclasses.dataclass
class Stats:
    """`waited` is the caller's. The last three are seconds of all threads together."""

    batches: int = 0
    images: int = 0
    waited: float = 0.0
    reading: float = 0.0
    decoding: float = 0.0
    transforming: float = 0.0
