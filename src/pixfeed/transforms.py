"""Every transform. The usual import is `from pixfeed import transforms as T`."""

from pixfeed.ops.base import Transform
from pixfeed.ops.choices import Maybe, OneOf, Views
from pixfeed.ops.resampling import (
    Affine,
    Downsample,
    RandomAffine,
    RandomResizedCrop,
    Resize,
    Rotate,
)
from pixfeed.ops.user import Apply, ApplyBatch
from pixfeed.ops.values import (
    Cast,
    ChannelsFirst,
    Dequantize,
    Normalize,
    Standardize,
    ToBytes,
    ToFloat,
    ToRGB,
)
from pixfeed.ops.windows import CenterCrop, CenterSquare, Crop, Pad, RandomCrop, RandomFlip, Roll
