"""An instance of each transform, and several of those with more than one kernel."""

from pixfeed import transforms as T
from pixfeed.draws import integer


def speckle(image, out, key):
    out[integer(key, 0, len(out)), 0] = 7


EVERY_TRANSFORM = [
    T.Affine(20, (3, -2), (1.1, 0.9), 5),
    T.Apply(lambda image: image // 2),
    T.Apply(lambda image, rng: image // rng.integers(1, 9, dtype="u1")),
    T.ApplyBatch(lambda images: images[::-1]),
    T.Binarize(),
    T.Cast("bfloat16"),
    T.Cast("float16"),
    T.CenterCrop((31, 50)),
    T.CenterSquare(0.6),
    T.ChannelsFirst(),
    T.ColorJitter(0.4, 0.4, 0.4, 0.1),
    T.Compiled(speckle),
    T.Corrupt("gaussian_noise", 3),
    T.Crop(40, 33, 20, 30),
    T.CutMix(1.0, 2),
    T.Cutout(20),
    T.Dequantize(),
    T.Downsample(2),
    T.GaussianBlur(),
    T.Grayscale(1),
    T.Maybe(0.5, T.Solarize()),
    T.MixUp(1.0, 2),
    T.Normalize(0.5, 0.2),
    T.OneOf(T.Solarize(), T.Binarize()),
    T.Pad((1, 2, 3, 4), fill=255),
    T.Pad(3, "minimum"),
    T.RandAugment(3),
    T.RandomAffine(30, 0.1, 0.2, 10),
    T.RandomCrop(40, 6),
    T.RandomCrop(30, 9, mode="reflect"),
    T.RandomFlip(),
    T.RandomFlip(axis="vertical"),
    T.RandomResizedCrop(48),
    T.RandomResizedCrop(20, filter="bicubic", dtype="float32"),
    T.Resize((60, 90), "nearest"),
    T.Roll((3, 5)),
    T.Rotate(25, "spline"),
    T.Solarize(),
    T.Standardize(),
    T.ToBytes(),
    T.ToFloat(),
    T.ToRGB(),
    T.TrivialAugment(),
    T.Views(image=T.RandomCrop(30), other=T.Resize(20)),
]
