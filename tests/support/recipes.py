"""What the tests of recipes share, with and without frameworks."""

import numpy as np
from helpers import (
    noise,
    put,
)

SPRITES = "dsprites_ndarray_co1sh3sc6or40x32y32_64x64"


def write_ddpm(root):
    images = noise(30, 32, 32, 3, seed=5)
    put(
        root / "cifar10_ddpm_serialized/cifar_ddpm_improvedddpm_sorted_images.bin", images.tobytes()
    )
    np.save(
        root / "cifar10_ddpm_serialized/cifar_ddpm_improvedddpm_sorted_labels.npy",
        np.arange(30) // 3,
    )
    return images


def factors(rows):
    return np.stack(np.unravel_index(rows, (1, 3, 6, 40, 32, 32)), axis=1)
