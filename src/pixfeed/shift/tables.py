"""The severity tables of CIFAR-10-C and ImageNet-C, and what each corruption's kernel needs."""

from typing import NamedTuple

Row = tuple[float, ...]


class Kind(NamedTuple):
    """`module` holds its kernel. `limits` bounds each parameter that `value=` can set.

    `mild` is the row for severity 0, toward which fractions below 1 interpolate; None keeps the
    first level's value. Rows are written as in the original code, levels 1 to 5.
    """

    module: str
    limits: dict[str, tuple[float, float]]
    mild: tuple[float | None, ...]
    cifar: str
    imagenet: str

    def rows(self, family: str) -> list[Row]:
        levels = [tuple(map(float, row.split(","))) for row in getattr(self, family).split()]
        mild = tuple(
            first if v is None else v for v, first in zip(self.mild, levels[0], strict=True)
        )
        return [mild, *levels]


_SIGMA, _SHARE, _AMOUNT = (0, 100), (0, 1), (0, 100)

KINDS = {
    "gaussian_noise": Kind(
        "noise", {"deviation": _AMOUNT}, (0,), ".04 .06 .08 .09 .1", ".08 .12 .18 .26 .38"
    ),
    "shot_noise": Kind(
        "noise", {"photons": (0.01, 1e6)}, (1e6,), "500 250 100 75 50", "60 25 12 5 3"
    ),
    "impulse_noise": Kind(
        "noise", {"share": _SHARE}, (0,), ".01 .02 .03 .05 .07", ".03 .06 .09 .17 .27"
    ),
    "defocus_blur": Kind(
        "blur", {"radius": (0, 50), "sigma": _SIGMA}, (0, 0),
        ".3,.4 .4,.5 .5,.6 1,.2 1.5,.1", "3,.1 4,.5 6,.5 8,.5 10,.5",
    ),
    "glass_blur": Kind(
        "blur", {"sigma": _SIGMA, "reach": (0, 100), "passes": (0, 20)}, (0, None, 0),
        ".05,1,1 .25,1,1 .4,1,1 .25,1,2 .4,1,2", ".7,1,2 .9,2,1 1,2,3 1.1,3,2 1.5,4,2",
    ),
    "motion_blur": Kind(
        "blur", {"radius": (0, 200), "sigma": _SIGMA}, (None, 0),
        "6,1 6,1.5 6,2 8,2 9,2.5", "10,3 15,5 15,8 15,12 20,15",
    ),
    "zoom_blur": Kind(
        "blur", {"zooms": (1, 200), "step": _SHARE}, (1, None),
        "7,.01 12,.01 16,.01 21,.01 26,.01", "12,.01 16,.01 11,.02 13,.02 11,.03",
    ),
    "snow": Kind(
        "weather",
        {
            "mean": (-10, 10), "deviation": _AMOUNT, "zoom": (1, 100), "threshold": (-10, 10),
            "radius": (0, 200), "sigma": _SIGMA, "blend": _SHARE,
        },
        (None, None, None, None, None, None, 1),
        ".1,.2,1,.6,8,3,.95 .1,.2,1,.5,10,4,.9 .15,.3,1.75,.55,10,4,.9 .25,.3,2.25,.6,12,6,.85"
        " .3,.3,1.25,.65,14,12,.8",
        ".1,.3,3,.5,10,4,.8 .2,.3,2,.5,12,4,.7 .55,.3,4,.9,12,8,.7 .55,.3,4.5,.85,12,8,.65"
        " .55,.3,2.5,.85,12,12,.55",
    ),
    "frost": Kind(
        "weather", {"image": _AMOUNT, "frost": _AMOUNT}, (1, 0),
        "1,.2 1,.3 .9,.4 .85,.4 .75,.45", "1,.4 .8,.6 .7,.7 .65,.7 .6,.75",
    ),
    "fog": Kind(
        "weather", {"amount": _AMOUNT, "decay": (0.5, 100)}, (0, None),
        ".2,3 .5,3 .75,2.5 1,2 1.5,1.75", "1.5,2 2,2 2.5,1.7 2.5,1.5 3,1.4",
    ),
    "brightness": Kind("digital", {"lift": (-1, 1)}, (0,), ".05 .1 .15 .2 .3", ".1 .2 .3 .4 .5"),
    "contrast": Kind("digital", {"factor": _AMOUNT}, (1,), ".75 .5 .4 .3 .15", ".4 .3 .2 .1 .05"),
    "elastic_transform": Kind(
        "digital", {"amount": (0, 1e4), "sigma": (0, 1000), "jolt": (0, 1e4)}, (0, None, 0),
        "0,0,2.56 1.6,6.4,2.24 2.56,1.92,1.92 3.2,1.28,1.6 3.2,.96,.96",
        "488,170.8,24.4 488,19.52,48.8 12.2,2.44,4.88 17.08,2.44,4.88 29.28,2.44,4.88",
    ),
    "pixelate": Kind("digital", {"share": _SHARE}, (1,), ".95 .9 .85 .75 .65", ".6 .5 .4 .3 .25"),
    "jpeg_compression": Kind(
        "compression", {"quality": (1, 100)}, (100,), "80 65 58 50 40", "25 18 15 10 7"
    ),
    "speckle_noise": Kind(
        "noise", {"deviation": _AMOUNT}, (0,), ".06 .1 .12 .16 .2", ".15 .2 .35 .45 .6"
    ),
    "gaussian_blur": Kind("blur", {"sigma": _SIGMA}, (0,), ".4 .6 .7 .8 1", "1 2 3 4 6"),
    "spatter": Kind(
        "spatter",
        {
            "mean": (-10, 10), "deviation": _AMOUNT, "sigma": _SIGMA, "threshold": (-10, 10),
            "strength": _AMOUNT, "mud": _SHARE,
        },
        (None, None, None, None, 0, None),
        ".62,.1,.7,.7,.5,0 .65,.1,.8,.7,.5,0 .65,.3,1,.69,.5,0 "
        ".65,.1,.7,.69,.6,1 .65,.1,.5,.68,.6,1",
        ".65,.3,4,.69,.6,0 .65,.3,3,.68,.6,0 .65,.3,2,.68,.5,0 "
        ".65,.3,1,.65,1.5,1 .67,.4,1,.65,1.5,1",
    ),
    "saturate": Kind(
        "digital", {"gain": _AMOUNT, "lift": (-1, 1)}, (1, 0),
        ".3,0 .1,0 1.5,0 2,.1 2.5,.2", ".3,0 .1,0 2,0 5,.1 20,.2",
    ),
}  # fmt: skip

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
