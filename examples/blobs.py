"""Synthetic images of red, green and blue rectangles, with their boxes and masks."""

import sys

import numpy as np

import pixfeed as pf

QUICK = "--quick" in sys.argv
SIDE, CLASSES = 64, 4  # class 0 is the background


def dataset(rows: int, seed: int) -> pf.Dataset:
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 90, (rows, SIDE, SIDE, 3), np.uint8)
    masks = np.zeros((rows, SIDE, SIDE), np.uint8)
    boxes, labels = [], []
    for image, ids in zip(images, masks, strict=True):
        x, y = rng.integers(0, 32, 2)
        width, height = rng.integers(18, 32, 2)
        label = rng.integers(1, CLASSES)
        image[y : y + height, x : x + width, label - 1] = 230
        ids[y : y + height, x : x + width] = label
        boxes.append([[x, y, x + width, y + height]])
        labels.append([label])
    ds = pf.from_arrays(image=images, segmentation=masks, boxes=boxes, box_labels=labels)
    return ds.with_roles(segmentation="mask", boxes="boxes", box_labels="objects")
