"""The named pipelines of `pixfeed run`."""

from collections.abc import Callable

from pixfeed import loading
from pixfeed import transforms as T
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.sampled import Sampled
from pixfeed.recipes import ddpm, federated_cifar100, glow, timm, uncertainty, vtab

_CIFAR = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)
_IMAGENET = T.ToRGB(), T.Normalize(timm.MEAN, timm.STD)


def size_of(ds: Dataset) -> tuple[int, int] | None:
    """Return the height and width that all images share, or None if they vary."""
    spec = ds.columns.get(ds.info.supervised_keys[0])
    return (spec.shape[0], spec.shape[1]) if spec and spec.is_image and spec.is_fixed else None


def _rgb_32(ds: Dataset) -> Dataset:
    return ds.map([] if size_of(ds) == (32, 32) else T.Resize((32, 32)), T.ToRGB())


def _cifar(ds: Dataset) -> Dataset:
    ds = ds if size_of(ds) else _rgb_32(ds)
    spec = ds.columns[ds.info.supervised_keys[0]]
    normalize = T.Normalize(*_CIFAR) if spec and spec.channels == 3 else T.Normalize(0.5, 0.25)
    return ds.map(T.RandomCrop(size_of(ds) or 32, padding=4), T.RandomFlip(), normalize)


def _glow(ds: Dataset) -> Dataset:
    if size_of(ds) == (28, 28):
        return ds.map(glow.augmentation("mnist", 1))
    return _rgb_32(ds).map(glow.augmentation("cifar10", 2))


def _uncertainty(ds: Dataset) -> Dataset:
    if size_of(ds) is None:
        return ds.map(uncertainty.imagenet_preprocessing(True), T.ToFloat())
    if size_of(ds) == (28, 28):  # the benchmark does not augment MNIST
        return ds.map(T.ToFloat())
    return _rgb_32(ds).map(uncertainty.CIFAR_AUGMENTATION, T.ToFloat())


def with_ddpm(ds: Dataset, synthetic: str | None = None) -> Sampled:
    extra = ddpm.load(synthetic) if synthetic else loading.load("shapes").with_classes(ds.classes)
    return ddpm.mixed(_rgb_32(ds), _rgb_32(extra))


PRESETS: dict[str, Callable[[Dataset], Dataset | Sampled]] = {
    "none": lambda ds: ds,
    "cifar": _cifar,
    "affine": lambda ds: ds.map(T.RandomAffine(15, 0.1, 0.1, 0.02), T.RandomFlip()),
    "randaugment": lambda ds: ds.map(T.RandAugment()),
    "imagenet-train": lambda ds: ds.map(T.RandomResizedCrop(224), T.RandomFlip(), *_IMAGENET),
    "imagenet-eval": lambda ds: ds.map(T.Resize(256), T.CenterCrop(224), *_IMAGENET),
    "ddpm": with_ddpm,
    "uncertainty": _uncertainty,
    "federated-cifar100": lambda ds: _rgb_32(ds).map(
        federated_cifar100.transforms_tff(distort=True)
    ),
    "dsprites": lambda ds: ds.map(vtab.transforms()),
    "vtab": lambda ds: ds.map(vtab.transforms()),
    "glow": _glow,
}
