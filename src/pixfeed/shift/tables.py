"""The severity tables of CIFAR-10-C and ImageNet-C."""

from typing import NamedTuple

Row = tuple[float, ...]


class Kind(NamedTuple):
    """A corruption's severity tables, with a row or a single number for each level from 1 to 5."""

    limits: dict[str, tuple[float, float]]  # each parameter, with the range that `value=` allows
    # The row for severity 0, for interpolating below 1. None keeps the first level's value.
    mild: tuple[float | None, ...]
    cifar: tuple[Row | float, ...]
    imagenet: tuple[Row | float, ...]

    def rows(self, family: str) -> list[Row]:
        """Return the family's rows for the severities 0 to 5."""
        levels = [row if isinstance(row, tuple) else (row,) for row in getattr(self, family)]
        pairs = zip(self.mild, levels[0], strict=True)
        return [tuple(first if value is None else value for value, first in pairs), *levels]


_SHARE, _AMOUNT = (0, 1), (0, 100)

KINDS = {
    "gaussian_noise": Kind(
        limits={"deviation": _AMOUNT},
        mild=(0,),
        cifar=(0.04, 0.06, 0.08, 0.09, 0.1),
        imagenet=(0.08, 0.12, 0.18, 0.26, 0.38),
    ),
    "shot_noise": Kind(
        limits={"photons": (0.01, 1000000.0)},
        mild=(1000000.0,),
        cifar=(500, 250, 100, 75, 50),
        imagenet=(60, 25, 12, 5, 3),
    ),
    "impulse_noise": Kind(
        limits={"share": _SHARE},
        mild=(0,),
        cifar=(0.01, 0.02, 0.03, 0.05, 0.07),
        imagenet=(0.03, 0.06, 0.09, 0.17, 0.27),
    ),
    "defocus_blur": Kind(
        limits={"radius": (0, 50), "sigma": _AMOUNT},
        mild=(0, 0),
        cifar=((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)),
        imagenet=((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)),
    ),
    "glass_blur": Kind(
        limits={"sigma": _AMOUNT, "reach": _AMOUNT, "passes": (0, 20)},
        mild=(0, None, 0),
        cifar=((0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)),
        imagenet=((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)),
    ),
    "motion_blur": Kind(
        limits={"radius": (0, 200), "sigma": _AMOUNT},
        mild=(None, 0),
        cifar=((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)),
        imagenet=((10, 3), (15, 5), (15, 8), (15, 12), (20, 15)),
    ),
    "zoom_blur": Kind(
        limits={"zooms": (1, 200), "step": _SHARE},
        mild=(1, None),
        cifar=((7, 0.01), (12, 0.01), (16, 0.01), (21, 0.01), (26, 0.01)),
        imagenet=((12, 0.01), (16, 0.01), (11, 0.02), (13, 0.02), (11, 0.03)),
    ),
    "snow": Kind(
        limits={
            "mean": (-10, 10),
            "deviation": _AMOUNT,
            "zoom": (1, 100),
            "threshold": (-10, 10),
            "radius": (0, 200),
            "sigma": _AMOUNT,
            "blend": _SHARE,
        },
        mild=(None, None, None, None, None, None, 1),
        cifar=(
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ),
        imagenet=(
            (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
            (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
            (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
            (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
            (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
        ),
    ),
    "frost": Kind(
        limits={"image": _AMOUNT, "frost": _AMOUNT},
        mild=(1, 0),
        cifar=((1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)),
        imagenet=((1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)),
    ),
    "fog": Kind(
        limits={"amount": _AMOUNT, "decay": (0.5, 100)},
        mild=(0, None),
        cifar=((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)),
        imagenet=((1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)),
    ),
    "brightness": Kind(
        limits={"lift": (-1, 1)},
        mild=(0,),
        cifar=(0.05, 0.1, 0.15, 0.2, 0.3),
        imagenet=(0.1, 0.2, 0.3, 0.4, 0.5),
    ),
    "contrast": Kind(
        limits={"factor": _AMOUNT},
        mild=(1,),
        cifar=(0.75, 0.5, 0.4, 0.3, 0.15),
        imagenet=(0.4, 0.3, 0.2, 0.1, 0.05),
    ),
    "elastic_transform": Kind(
        limits={"amount": (0, 10000.0), "sigma": (0, 1000), "jolt": (0, 10000.0)},
        mild=(0, None, 0),
        cifar=(
            (0, 0, 2.56),
            (1.6, 6.4, 2.24),
            (2.56, 1.92, 1.92),
            (3.2, 1.28, 1.6),
            (3.2, 0.96, 0.96),
        ),
        imagenet=(
            (488, 170.8, 24.4),
            (488, 19.52, 48.8),
            (12.2, 2.44, 4.88),
            (17.08, 2.44, 4.88),
            (29.28, 2.44, 4.88),
        ),
    ),
    "pixelate": Kind(
        limits={"share": _SHARE},
        mild=(1,),
        cifar=(0.95, 0.9, 0.85, 0.75, 0.65),
        imagenet=(0.6, 0.5, 0.4, 0.3, 0.25),
    ),
    "jpeg_compression": Kind(
        limits={"quality": (1, 100)},
        mild=(100,),
        cifar=(80, 65, 58, 50, 40),
        imagenet=(25, 18, 15, 10, 7),
    ),
    "speckle_noise": Kind(
        limits={"deviation": _AMOUNT},
        mild=(0,),
        cifar=(0.06, 0.1, 0.12, 0.16, 0.2),
        imagenet=(0.15, 0.2, 0.35, 0.45, 0.6),
    ),
    "gaussian_blur": Kind(
        limits={"sigma": _AMOUNT},
        mild=(0,),
        cifar=(0.4, 0.6, 0.7, 0.8, 1),
        imagenet=(1, 2, 3, 4, 6),
    ),
    "spatter": Kind(
        limits={
            "mean": (-10, 10),
            "deviation": _AMOUNT,
            "sigma": _AMOUNT,
            "threshold": (-10, 10),
            "strength": _AMOUNT,
            "mud": _SHARE,
        },
        mild=(None, None, None, None, 0, None),
        cifar=(
            (0.62, 0.1, 0.7, 0.7, 0.5, 0),
            (0.65, 0.1, 0.8, 0.7, 0.5, 0),
            (0.65, 0.3, 1, 0.69, 0.5, 0),
            (0.65, 0.1, 0.7, 0.69, 0.6, 1),
            (0.65, 0.1, 0.5, 0.68, 0.6, 1),
        ),
        imagenet=(
            (0.65, 0.3, 4, 0.69, 0.6, 0),
            (0.65, 0.3, 3, 0.68, 0.6, 0),
            (0.65, 0.3, 2, 0.68, 0.5, 0),
            (0.65, 0.3, 1, 0.65, 1.5, 1),
            (0.67, 0.4, 1, 0.65, 1.5, 1),
        ),
    ),
    "saturate": Kind(
        limits={"gain": _AMOUNT, "lift": (-1, 1)},
        mild=(1, 0),
        cifar=((0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)),
        imagenet=((0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)),
    ),
}

# AlexNet's top-1 error on ImageNet-C, averaged over the levels, by which mCE divides.
ALEXNET_CLEAN = 0.435
ALEXNET = dict(
    zip(
        KINDS,
        (
            0.886428, 0.894468, 0.922640, 0.819880, 0.826268, 0.785948, 0.798360, 0.866816,
            0.826572, 0.819324, 0.564592, 0.853204, 0.646056, 0.717840, 0.606500, 0.845388,
            0.787108, 0.717512, 0.658248,
        ),
        strict=True,
    )
)  # fmt: skip
