"""The data that the examples share: Fashion-MNIST, or with --quick some synthetic shapes."""

import argparse

import pixfeed as pf
from pixfeed import transforms as T


def datasets() -> tuple[pf.Dataset, pf.Dataset, int]:
    """Return the training set, the test set, and the number of epochs."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="a short run with no download")
    parser.add_argument("--data-dir", help="the folder that holds Fashion-MNIST")
    args = parser.parse_args()
    if args.quick:
        small = pf.load("shapes").map(T.Grayscale(1), T.CenterCrop(28))
        train, test = small[:20_000], small[-1000:]
    else:
        train, test = pf.load("fashion_mnist", ["train", "test"], data_dir=args.data_dir)
    normalize = T.Normalize(0.286, 0.353)
    augment = T.RandomCrop(28, padding=1), T.RandomFlip()
    return train.map(augment, normalize), test.map(normalize), 1 if args.quick else 4
