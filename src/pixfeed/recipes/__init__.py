"""Published pipelines, each a page of calls to the public API, under the original's names."""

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
