"""Every transform. The usual import is `from pixfeed import transforms as T`."""

from pixfeed.ops.base import Transform
from pixfeed.ops.boxes import DropBoxes, RandomIoUCrop, RecordCrop
from pixfeed.ops.choices import Maybe, OneOf, Views
from pixfeed.ops.color import (
    Binarize,
    ColorJitter,
    GaussianBlur,
    Grayscale,
    ShuffleChannels,
    Solarize,
)
from pixfeed.ops.compiled import Compiled
from pixfeed.ops.erasing import Cutout, RandomErasing
from pixfeed.ops.framing import Fit, Halve, PadTo, RandomResize, RandomZoomOut
from pixfeed.ops.mixing import CutMix, MixUp
from pixfeed.ops.operations import Operation
from pixfeed.ops.policies import AugMix, AutoAugment, RandAugment, TrivialAugment
from pixfeed.ops.resampling import (
    Downsample,
    RandomResizedCrop,
    Resize,
)
from pixfeed.ops.torchvision import from_torchvision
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
from pixfeed.ops.warps import Affine, RandomAffine, Rotate
from pixfeed.ops.windows import CenterCrop, CenterSquare, Crop, Pad, RandomCrop, RandomFlip, Roll
from pixfeed.shift.transform import Corrupt

__all__ = [
    "Affine", "Apply", "ApplyBatch", "AugMix", "AutoAugment", "Binarize", "Cast", "CenterCrop",
    "CenterSquare", "ChannelsFirst", "ColorJitter", "Compiled", "Corrupt", "Crop", "CutMix",
    "Cutout", "Dequantize", "Downsample", "DropBoxes", "Fit", "GaussianBlur", "Grayscale", "Halve",
    "Maybe", "MixUp", "Normalize", "OneOf", "Operation", "Pad", "PadTo", "RandAugment",
    "RandomAffine", "RandomCrop", "RandomErasing", "RandomFlip", "RandomIoUCrop", "RandomResize",
    "RandomResizedCrop", "RandomZoomOut", "RecordCrop", "Resize", "Roll", "Rotate",
    "ShuffleChannels", "Solarize", "Standardize", "ToBytes", "ToFloat", "ToRGB", "Transform",
    "TrivialAugment", "Views", "from_torchvision",
]  # fmt: skip
