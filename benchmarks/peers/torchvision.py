"""torchvision on Pillow images in a DataLoader, whose items are whole batches to spare it work."""

import random

import inputs
import numpy as np
import torch
from PIL import Image, ImageFilter
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2


class _Batches(torch.utils.data.Dataset):
    def __init__(self, transform, views, normalize):
        self.images, self.transform = inputs.small()[0], transform
        self.views, self.normalize = views, normalize

    def __getitem__(self, rows):
        pictures = [Image.fromarray(self.images[row]) for row in rows]
        made = [
            np.stack([np.asarray(self.transform(p)) for p in pictures]) for _ in range(self.views)
        ]
        if self.normalize:
            made = [
                (
                    (x.reshape(len(x), -1) - np.tile(inputs.MEAN, 1024)) / np.tile(inputs.STD, 1024)
                ).reshape(x.shape)
                for x in made
            ]
        return [torch.from_numpy(x) for x in made]


def _images(*steps, views=1, normalize=False):
    rows = (some.copy() for some in inputs.shuffled_rows(inputs.ROWS, inputs.BATCH))
    data = _Batches(v2.Compose(steps), views, normalize)
    return (
        made[0]
        for made in torch.utils.data.DataLoader(data, None, sampler=rows, num_workers=inputs.CORES)
    )


def cifar():
    return _images(v2.RandomCrop(32, 4), v2.RandomHorizontalFlip(), normalize=True)


def randaugment():
    return _images(v2.RandAugment())


def simclr():
    return _images(
        v2.RandomResizedCrop(32),
        v2.RandomHorizontalFlip(),
        v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.RandomApply([v2.GaussianBlur(3)], 0.5),
        views=2,
    )


def _endless(data, size, **options):
    """Two workers, which never stop for the end of an epoch."""
    rows = (some.tolist() for some in inputs.shuffled_rows(len(data), size))
    return torch.utils.data.DataLoader(
        data, batch_sampler=rows, num_workers=inputs.CORES, **options
    )


def coco():
    """The reference recipe "multiscale", left as bytes."""
    resize = v2.RandomShortestSize(inputs.COCO_SIDES, 1333)
    steps = v2.Compose(
        [v2.ToImage(), resize, v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()]
    )
    folder = inputs.coco()
    data = datasets.CocoDetection(folder / "images", folder / "instances.json", transforms=steps)
    data = datasets.wrap_dataset_for_transforms_v2(data, ("boxes", "labels", "masks"))
    return iter(_endless(data, inputs.LARGE_BATCH, collate_fn=list))


def deit():
    import timm.data

    steps = timm.data.create_transform(224, True, **inputs.DEIT)
    data = datasets.ImageFolder(inputs.photo_folder(), steps)
    return (images for images, _ in _endless(data, inputs.SLOW_BATCH))


def dino():
    def blurred(image):
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))

    def view(size, scale, blur, solarize=0):
        return v1.Compose(
            [
                v1.RandomResizedCrop(size, scale, interpolation=v1.InterpolationMode.BICUBIC),
                v1.RandomHorizontalFlip(),
                v1.RandomApply([v1.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                v1.RandomGrayscale(0.2),
                v1.RandomApply([blurred], blur),
                v1.RandomSolarize(128, solarize),
                v1.ToTensor(),
                v1.Normalize(inputs.MEAN / 255, inputs.STD / 255),
            ]
        )

    views = [
        view(224, (0.4, 1), 1),
        view(224, (0.4, 1), 0.1, 0.2),
        *[view(96, (0.05, 0.4), 0.5)] * 8,
    ]
    data = datasets.ImageFolder(inputs.photo_folder(), lambda image: [it(image) for it in views])
    return (images[0] for images, _ in _endless(data, inputs.LARGE_BATCH))
