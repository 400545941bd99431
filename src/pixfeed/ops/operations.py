"""The Pillow operations of augmentation policies, and each library's magnitude ranges."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

from pixfeed.base import checks
from pixfeed.data.roles import Role
from pixfeed.data.spec import Spec
from pixfeed.kernels import codes
from pixfeed.kernels.codes import Filter, Rounding, Scale
from pixfeed.ops.base import OpTransform, Transform
from pixfeed.ops.windows import fill_values, pixel_of

if TYPE_CHECKING:
    from pixfeed.kernels.core.op import Op

WarpFilter = Literal["nearest", "bilinear", "bicubic", "random"]
Fill = float | Sequence[float]
WARP_FILTERS = {name: Filter[name.upper()] for name in ("nearest", "bilinear", "bicubic", "random")}
NAMES = [operation.name.lower() for operation in codes.OperationCode]
_ENHANCERS = ("brightness", "color", "contrast", "sharpness")  # whose kernels take factor - 1
_SHIFTS = ("translate_x", "translate_y")

_TORCHVISION = {
    **dict.fromkeys(("shear_x", "shear_y"), Scale(0.3, signed=True)),
    **dict.fromkeys(_SHIFTS, Scale(150 / 331, signed=True, rounding=Rounding.DOWN, relative=True)),
    **dict.fromkeys(_ENHANCERS, Scale(0.9, signed=True, least=-0.9)),
    "rotate": Scale(30, signed=True),
    "posterize": Scale(4, 8, -1, rounding=Rounding.EVEN),
    "solarize": Scale(255, 255, -1),
}
_INCREASING = _TORCHVISION | {
    **dict.fromkeys(_SHIFTS, Scale(0.45, signed=True, relative=True)),
    "posterize": Scale(4, 4, -1, rounding=Rounding.DOWN, least=0),
    "solarize": Scale(256, 256, -1, rounding=Rounding.DOWN, least=0),
    "solarize_add": Scale(110, rounding=Rounding.DOWN),
}
_TIMM = _INCREASING | {
    **dict.fromkeys(_ENHANCERS, Scale(1.8, -0.9)),
    "posterize": Scale(4, rounding=Rounding.DOWN),
    "solarize": Scale(256, rounding=Rounding.DOWN),
}
RANGES = {
    "torchvision": _TORCHVISION,
    "augmix": _TORCHVISION
    | dict.fromkeys(_SHIFTS, _TORCHVISION["translate_x"]._replace(span=1 / 3))
    | {"posterize": Scale(4, 4, -1, rounding=Rounding.EVEN)},
    "timm": _TIMM,
    "timm_increasing": _INCREASING,
    "timm_original": _TIMM | {"posterize": Scale(4, 4, rounding=Rounding.DOWN)},
}
# The valid range of Pillow's own argument.
_BOUNDS = {"posterize": (0, 8), "solarize": (0, 256), "solarize_add": (0, 128)}


@dataclass(frozen=True)
class Operation(OpTransform):
    """Apply one of the Pillow operations that policies such as RandAugment are built from.

    Args:
        name: "shear_x", "shear_y", "translate_x", "translate_y", "rotate", "brightness", "color",
            "contrast", "sharpness", "posterize", "solarize", "solarize_add", "autocontrast",
            "equalize", "invert" or "identity".
        amount: The operation's own argument: a slope, pixels, degrees, factor, bits or threshold.
            With `ranges`, it is instead a magnitude from 0 to 1.
        p: The probability of applying the operation, per image.
        ranges: The table that maps a magnitude to an amount: "torchvision", "augmix", "timm",
            "timm_increasing" or "timm_original". Signed amounts get a random sign.
        noise: The standard deviation of Gaussian noise added to the magnitude. With infinity, the
            magnitude is uniform from 0 to `amount`. Needs `ranges`.
        most: The upper limit on the magnitude.
        filter: The interpolation for shears, shifts and rotations: "nearest", "bilinear",
            "bicubic", or "random" for either of the last two.
        fill: The value for pixels outside the source image: one number, or one per channel.

    >>> int(ds.map(T.Operation("posterize", 1))[0]["image"].max())
    128
    """

    name: str
    amount: float = 0
    _: KW_ONLY
    p: float = 1.0
    ranges: str | None = None
    noise: float = 0.0
    most: float = 1.0
    filter: WarpFilter = "nearest"
    fill: Fill = 0
    is_random = True

    def __post_init__(self) -> None:
        checks.choice("name", self.name, NAMES)
        checks.choice("ranges", self.ranges, (None, *RANGES))
        checks.choice("filter", self.filter, WARP_FILTERS)
        low, high = (0, 1e6) if self.ranges else _BOUNDS.get(self.name, (-1e6, 1e6))
        if self.noise != math.inf:
            checks.number("noise", self.noise, 0)
        if self.noise and not self.ranges:
            self.refuse("takes noise only with ranges")
        self._check("amount", checks.number, low, high)
        self._check("p", checks.number, 0, 1)
        self._check("most", checks.number, 0, 100)
        self._set(fill=fill_values(self.fill))

    @property
    def is_geometric(self) -> bool:
        return self.name.startswith(("shear", "translate", "rotate"))

    def carries(self, role: Role) -> bool:
        return True

    def for_second_image(self) -> Transform | None:
        return self if self.is_geometric else None

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import operations

        return operations.operation

    def output(self, spec: Spec) -> Spec:
        pixel_of(self, self.fill, super().output(spec))
        return spec

    def params(self, spec: Spec) -> tuple[Any, ...]:
        from pixfeed.kernels.images import operations

        if self.ranges is not None:
            scale = RANGES[self.ranges].get(self.name, Scale(0))
        elif self.name in _ENHANCERS:
            scale = Scale(0, self.amount - 1)
        else:
            scale = Scale(0, self.amount)
        return operations.Applied(
            NAMES.index(self.name), (scale,), self.amount, self.p, self.noise, self.most,
            WARP_FILTERS[self.filter], pixel_of(self, self.fill, spec),
        )  # fmt: skip
