"""What the tests of image formats share, with and without frameworks."""

import numpy as np
from helpers import encoded, noise

IMAGES = [noise(5 + k % 2, 7, 3, seed=k) for k in range(6)]
FILES = [encoded(image) for image in IMAGES]
TREE = dict(
    zip(
        [
            "train/cat/0.png",
            "train/cat/1.PNG",
            "train/dog/x/2",
            "train/ëlk é/3.jpg",
            "val/dog/4.png",
            "val/ëlk é/5.png",
        ],
        FILES,
        strict=True,
    )
)


def holds(ds, rows, labels):
    assert ds.column("label").tolist() == labels and len(ds) == len(rows)
    for example, row in zip(ds, rows, strict=True):
        np.testing.assert_array_equal(example["image"], IMAGES[row])
