"""Every transform. The usual import is `from pixfeed import transforms as T`."""

from pixfeed.ops.base import Transform
from pixfeed.ops.boxes import DropBoxes, RandomIoUCrop
from pixfeed.ops.choices import Maybe, OneOf, Views
from pixfeed.ops.color import (
    Binarize,
    ColorJitter,
    Cutout,
    GaussianBlur,
    Grayscale,
    ShuffleChannels,
    Solarize,
)
from pixfeed.ops.compiled import Compiled
from pixfeed.ops.framing import Fit, PadTo, RandomResize, RandomZoomOut
from pixfeed.ops.mixing import CutMix, MixUp
from pixfeed.ops.policies import RandAugment, TrivialAugment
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
from pixfeed.shift.transform import Corrupt

__all__ = [
    "Affine", "Apply", "ApplyBatch", "Binarize", "Cast", "CenterCrop", "CenterSquare",
    "ChannelsFirst", "ColorJitter", "Compiled", "Corrupt", "Crop", "CutMix", "Cutout", "Dequantize",
    "Downsample", "DropBoxes", "Fit", "GaussianBlur", "Grayscale", "Maybe", "MixUp", "Normalize",
    "OneOf", "Pad", "PadTo", "RandAugment", "RandomAffine", "RandomCrop", "RandomFlip",
    "RandomIoUCrop", "RandomResize", "RandomResizedCrop", "RandomZoomOut", "Resize", "Roll",
    "Rotate", "ShuffleChannels", "Solarize", "Standardize", "ToBytes", "ToFloat", "ToRGB",
    "Transform", "TrivialAugment", "Views",
]  # fmt: skip
