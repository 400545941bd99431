"""torchvision on Pillow images in a DataLoader, whose items are whole batches to spare it work."""

import inputs
import numpy as np
import torch
from PIL import Image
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
