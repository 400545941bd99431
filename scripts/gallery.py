"""Makes the manual's pictures, from images that may be shipped. Needs scikit-image."""

from pathlib import Path

from skimage import data

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.viewing.sheets import sheet_of

IMAGES = Path(__file__).parents[1] / "docs" / "images"
TRANSFORMS = {
    "original": [],
    "Pad": T.Pad(40, "reflect"),
    "CenterCrop": T.CenterCrop(128),
    "RandomCrop": T.RandomCrop(224, padding=48),
    "RandomFlip": T.RandomFlip(1),
    "Roll": T.Roll(64),
    "Rotate": T.Rotate(30),
    "RandomAffine": T.RandomAffine(30, 0.2, 0.2, 10),
    "Downsample": T.Downsample(8),
    "RandomResizedCrop": T.RandomResizedCrop(224, (0.1, 0.3)),
    "Cutout": T.Cutout(96),
    "ColorJitter": T.ColorJitter(0.6, 0.6, 0.6, 0.2),
    "Grayscale": T.Grayscale(),
    "GaussianBlur": T.GaussianBlur(sigma=4),
    "Solarize": T.Solarize(),
    "RandAugment": T.RandAugment(3, 15),
}


def save(name: str, steps: dict, columns: int) -> None:
    cat = pf.from_arrays(image=data.chelsea()[None]).map(T.Resize(224), T.CenterCrop(224))
    images = [cat.map(step, seed=1)[0]["image"] for step in steps.values()]
    sheet = sheet_of(images, list(steps), columns)
    sheet.save(IMAGES / name, quality=90, subsampling=0)


save("transforms.jpg", TRANSFORMS, 8)
shippable = [name for name in pf.shift.CORRUPTIONS if name != "frost"]
save("corruptions.jpg", {name: T.Corrupt(name, 3) for name in shippable}, 6)
