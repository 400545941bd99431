"""Five published pipelines, each a page of calls to the public API, under the original's names."""

from pixfeed.recipes import ddpm, dsprites, federated_cifar100, glow, uncertainty

__all__ = ["ddpm", "dsprites", "federated_cifar100", "glow", "uncertainty"]
