"""The datasets of "Can You Trust Your Model's Uncertainty?" (Ovadia et al. 2019).

All builders give float32 images from 0 to 1 by default, and int64 labels.
"""

import logging
import re
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pixfeed import loading
from pixfeed import transforms as T
from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.files import PathLike
from pixfeed.dataset.build import from_arrays
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.sampled import mix
from pixfeed.loader.loader import Loader
from pixfeed.ops.corruption_names import CORRUPTIONS
from pixfeed.shift.transform import Family

__all__ = [
    "DataConfig",
    "ImageNetInput",
    "build_cifar",
    "build_imagenet",
    "build_mnist",
    "imagenet_preprocessing",
]

CIFAR_AUGMENTATION = (T.RandomFlip(), T.RandomCrop(32, padding=4))
_log = logging.getLogger(__name__)
_SPLITS = ("train", "valid", "test")
_OTHER_SETS = ("svhn_cropped", "svhn", "celeb_a", "fashion_mnist", "not_mnist")


@dataclass(frozen=True)
class DataConfig:
    """A choice of split, and of the distribution shift to apply to it.

    Args:
        split: "train", "valid" or "test".
        roll_pixels: A cyclic shift to the right.
        corruption_type: A corruption's name, as in `T.Corrupt`. It needs exactly one of
            `corruption_level` (1 to 5) and `corruption_value`.
        corruption_static: Read the published corrupted test set instead of computing it.
        alt_dataset_name: An out-of-distribution dataset to use instead, such as "svhn".
        rotate_degs: An anticlockwise rotation, in degrees.
    """

    split: str
    roll_pixels: int = 0
    corruption_type: str | None = None
    corruption_static: bool = False
    corruption_level: int = 0
    corruption_value: Any = None
    alt_dataset_name: str | None = None
    _: KW_ONLY
    rotate_degs: float = 0

    def __post_init__(self) -> None:
        checks.choice("split", self.split, _SPLITS)
        checks.integer("roll_pixels", self.roll_pixels)
        checks.number("rotate_degs", self.rotate_degs)
        checks.choice("alt_dataset_name", self.alt_dataset_name, (None, *_OTHER_SETS))
        level = checks.integer("corruption_level", self.corruption_level, 0, 5)
        has_value = self.corruption_value is not None
        if self.corruption_type is None:
            if level or has_value or self.corruption_static:
                raise ConfigError(
                    "corruption_level, corruption_value and "
                    "corruption_static need a corruption_type"
                )
            return
        checks.choice("corruption_type", self.corruption_type, CORRUPTIONS)
        if bool(level) == has_value:
            raise ConfigError(
                "corruption_type needs exactly one of corruption_level and corruption_value"
            )
        if self.corruption_static and (self.split != "test" or has_value or self.alt_dataset_name):
            raise ConfigError(
                "corruption_static needs split='test', a corruption_level, and no alt_dataset_name"
            )
        self._corruption("cifar")

    @classmethod
    def from_name(cls, name: str) -> "DataConfig":
        """Parse a config name, such as "test", "roll-4" or "corrupt-static-fog-3".

        The forms are a split, roll-K, rotate-T, corrupt-{static,array,value}-TYPE-X, and the name
        of an out-of-distribution dataset.

        >>> pf.recipes.uncertainty.DataConfig.from_name("roll-4").roll_pixels
        4
        """
        if name in _SPLITS:
            return cls(name)
        if name in _OTHER_SETS:
            return cls("test", alt_dataset_name="svhn_cropped" if name == "svhn" else name)
        if found := re.fullmatch(r"roll-(-?\d+)", str(name)):
            return cls("test", roll_pixels=int(found[1]))
        if found := re.fullmatch(r"rotate-(-?\d+)", str(name)):
            return cls("test", rotate_degs=int(found[1]))
        if found := re.fullmatch(r"corrupt-(static|array)-(\w+)-(\d+)", str(name)):
            return cls("test", 0, found[2], found[1] == "static", int(found[3]))
        if found := re.fullmatch(
            r"corrupt-value-(\w+)-((?:-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?(?:,|$))+)", str(name)
        ):
            values = tuple(map(float, found[2].rstrip(",").split(",")))
            return cls(
                "test", 0, found[1], corruption_value=values if len(values) > 1 else values[0]
            )
        raise ConfigError(
            f"name {name!r} is not a config. It must be a split, roll-K, rotate-T, "
            "corrupt-{static,array,value}-TYPE-X, or another set."
        )

    def _corruption(self, family: Family) -> list[T.Transform]:
        if self.corruption_type is None or self.corruption_static:
            return []
        level = self.corruption_level or None
        return [
            T.ToBytes(),
            T.Corrupt(self.corruption_type, level, value=self.corruption_value, family=family),
        ]


def _check_config(name: str, config: DataConfig, *other_sets: str) -> None:
    if not isinstance(config, DataConfig):
        raise ConfigError(
            f"config must be a DataConfig, such as DataConfig.from_name('test'), not {config!r}"
        )
    _log.info("Building %s with %s", name, config)
    checks.choice(f"alt_dataset_name for {name}", config.alt_dataset_name, (None, *other_sets))


def _fake(*shape: int) -> Dataset:
    rng = np.random.RandomState(0)
    return from_arrays(
        image=rng.rand(99, *shape).astype(np.float32), label=rng.randint(10, size=99)
    )


def _load(name: str, split: str, data_dir: PathLike | None) -> Dataset:
    return loading.load(name, split, format="catalog", data_dir=data_dir)


def _split(name: str, split: str, parts: int, data_dir: PathLike | None) -> Dataset:
    """Load a split. Validation is the last of `parts` equal parts of the training set."""
    if split == "test":
        return _load(name, "test", data_dir)
    ds = _load(name, "train", data_dir)
    cut = len(ds) - len(ds) // parts
    return ds[:cut] if split == "train" else ds[cut:]


def _shifted(ds: Dataset, config: DataConfig, family: Family) -> Dataset:
    """Apply the config's corruption with a fixed seed, then its rotation, then its roll."""
    ds = ds.select(*filter(None, ds.info.supervised_keys))
    if corruption := config._corruption(family):
        ds = ds.map(corruption, seed=0)
    steps: list[T.Transform] = []
    if config.rotate_degs:
        steps += [T.ToFloat(), T.Rotate(config.rotate_degs, filter="spline")]
    if config.roll_pixels:
        steps.append(T.Roll(config.roll_pixels))
    return ds.map(steps)


def build_cifar(
    config: DataConfig,
    is_training: bool = False,
    fake_data: bool = False,
    *,
    data_dir: PathLike | None = None,
) -> Dataset:
    """Load CIFAR-10 (split 40,000 / 10,000 / 10,000), CIFAR-10-C or SVHN, as `config` says.

    Args:
        is_training: Add a random flip and a padded random crop.
        fake_data: Return random images instead of reading any files.
        data_dir: A folder that already has the dataset's files, so that nothing is downloaded.
    """
    _check_config("CIFAR-10", config, "svhn_cropped", "svhn")
    if fake_data:
        return _fake(32, 32, 3)
    if config.corruption_static:
        ds = _load("cifar10_c", f"{config.corruption_type}_{config.corruption_level}", data_dir)
    else:
        ds = _split("svhn" if config.alt_dataset_name else "cifar10", config.split, 5, data_dir)
    return _shifted(ds, config, "cifar").map(CIFAR_AUGMENTATION if is_training else (), T.ToFloat())


def build_mnist(
    config: DataConfig,
    is_training: bool = False,
    fake_data: bool = False,
    *,
    data_dir: PathLike | None = None,
) -> Dataset:
    """Load MNIST (split 50,000 / 10,000 / 10,000), Fashion-MNIST or notMNIST, as `config` says.

    Args:
        is_training: Has no effect, since MNIST is not augmented.
        fake_data: Return random images instead of reading any files.
        data_dir: A folder that already has the dataset's files, so that nothing is downloaded. For
            notMNIST, it must contain the folder notMNIST_small.
    """
    _check_config("MNIST", config, "fashion_mnist", "not_mnist")
    if fake_data:
        return _fake(28, 28, 1)
    if config.corruption_static:
        raise ConfigError("corruption_static reads published files, and MNIST has none")
    if config.alt_dataset_name == "not_mnist":  # two of its files are empty
        ds = loading.load(Path(data_dir or ".", "notMNIST_small"), channels=1, skip_bad=True)
    else:
        ds = _split(config.alt_dataset_name or "mnist", config.split, 6, data_dir)
    return _shifted(ds, config, "cifar").map(T.ToFloat())


def imagenet_preprocessing(is_training: bool) -> list[T.Transform]:
    """Return TensorFlow's crop and legacy bicubic resize to 224, giving float32 from 0 to 255.

    Training takes a random crop and flips it. Evaluation takes the central square.
    """
    if not is_training:
        return [T.CenterSquare(0.875), T.Resize((224, 224), "tf_legacy_bicubic", dtype="float32")]
    crop = T.RandomResizedCrop(
        224, filter="tf_legacy_bicubic", sampler="tensorflow", dtype="float32"
    )
    return [crop, T.RandomFlip()]


def _imagenet(split: str, data_dir: PathLike | None) -> Dataset:
    """Load a split. Validation is the first 100 of 1,024 training shards, or the same fraction."""
    if split == "test":
        return _load("imagenet", "validation", data_dir)
    ds = _load("imagenet", "train", data_dir)
    shards = sorted(Path(ds[:1].column("path")[0]).parent.glob("train-*-of-*"))
    if len(shards) < 2:
        raise ConfigError(
            f"split {split!r} is defined by the TFRecord shards train-NNNNN-of-01024, "
            f"which {data_dir} lacks"
        )
    cut = max(1, len(shards) * 100 // 1024)
    own = shards[:cut] if split == "valid" else shards[cut:]
    return loading.load(own, format="tfrecord", label_offset=1, classes="imagenet")


def _static_imagenet(config: DataConfig, data_dir: PathLike | None) -> Dataset:
    kind, level = str(config.corruption_type), str(config.corruption_level)
    records = Path(data_dir or ".", kind, level, "val")
    if data_dir is not None and records.is_dir():
        return loading.load(records, format="tfrecord", exif=False)
    return _load("imagenet_c", f"{kind}_{level}", data_dir)


def build_imagenet(
    config: DataConfig,
    batch_size: int,
    is_training: bool = False,
    fake_data: bool = False,
    use_bfloat16: bool = False,
    *,
    data_dir: PathLike | None = None,
    seed: int = 0,
    **loader_options: Any,
) -> Loader:
    """Return a Loader of (image, label) batches from ImageNet, ImageNet-C or CelebA.

    Args:
        is_training: Shuffle, augment and repeat forever, in full batches. Otherwise the loader
            makes one pass, and its last batch may be short.
        fake_data: Return random images instead of reading any files.
        data_dir: A folder that already has the dataset's files, so that nothing is downloaded.
        loader_options: Keyword arguments for the `Loader`.
    """
    _check_config("ImageNet", config, "celeb_a")
    if fake_data:
        ds = _fake(224, 224, 3)
    else:
        if config.corruption_static:
            ds = _static_imagenet(config, data_dir).map([T.RandomFlip()] if is_training else [])
        elif config.alt_dataset_name:
            ds = _load("celeba", config.split, data_dir)
            ds = ds.with_columns(label=np.full(len(ds), -1)).with_info(
                supervised_keys=("image", "label")
            )
            ds = ds.map(
                T.Crop(20, 0, 178, 178), T.Resize((224, 224), "tf_bilinear", dtype="float32")
            )
        else:
            ds = _imagenet(config.split, data_dir).map(imagenet_preprocessing(is_training))
        ds = _shifted(ds, config, "imagenet").map(T.ToFloat())
    if use_bfloat16:
        ds = ds.map(T.Cast("bfloat16"))
    options: dict[str, Any] = {"shuffle": is_training, "endless": is_training, "as_tuple": True}
    return Loader(
        mix([ds], [1]) if is_training else ds, batch_size, seed=seed, **options | loader_options
    )


class ImageNetInput:
    """The original code's input class for unshifted ImageNet. `options` go to `build_imagenet`."""

    def __init__(
        self,
        is_training: bool,
        data_dir: PathLike | None,
        batch_size: int,
        dataset_split: str,
        use_bfloat16: bool = False,
        fake_data: bool = False,
        **options: Any,
    ) -> None:
        config = DataConfig(checks.choice("dataset_split", dataset_split, _SPLITS))
        batch_size = checks.integer("batch_size", batch_size, 1)
        self._arguments = config, batch_size, is_training, fake_data, use_bfloat16
        self._options: dict[str, Any] = options | {"data_dir": data_dir}

    def input_fn(self) -> Loader:
        """Return a new Loader of (image, label) batches."""
        return build_imagenet(*self._arguments, **self._options)
