"""Published input pipelines, rebuilt on pixfeed with their original names and defaults."""

from pixfeed.recipes import (
    clip,
    ddpm,
    diffusion,
    dino,
    dsprites,
    federated_cifar100,
    glow,
    timm,
    uncertainty,
    vtab,
    yolo,
)

__all__ = [
    "clip",
    "ddpm",
    "diffusion",
    "dino",
    "dsprites",
    "federated_cifar100",
    "glow",
    "timm",
    "uncertainty",
    "vtab",
    "yolo",
]
