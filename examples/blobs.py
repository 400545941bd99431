"""Made-up pictures of red, green and blue rectangles, with their boxes and class maps."""

import sys

import numpy as np

import pixfeed as pf

QUICK = "--quick" in sys.argv
SIDE, CLASSES = 64, 4  # class 0 is the background


def dataset(rows: int, seed: int) -> pf.Dataset:
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 90, (rows, SIDE, SIDE, 3), np.uint8)
    maps, boxes, labels = np.zeros((rows, SIDE, SIDE), np.uint8), [], []
    for image, ids in zip(images, maps, strict=True):
        (x, y), (width, height) = rng.integers(0, 32, 2), rng.integers(18, 32, 2)
        label = rng.integers(1, CLASSES)
        image[y : y + height, x : x + width, label - 1] = 230
        ids[y : y + height, x : x + width] = label
        boxes.append([[x, y, x + width, y + height]])
        labels.append([label])
    ds = pf.from_arrays(image=images, segmentation=maps, boxes=boxes, box_labels=labels)
    return ds.with_roles(segmentation="mask", boxes="boxes", box_labels="objects")
