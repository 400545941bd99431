"""`pixfeed run`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pixfeed as pf
from pixfeed.base.errors import ConfigError
from pixfeed.cli import common
from pixfeed.cli.common import AsJson, DataDir, LoadOptions, Seed, Source, Split

if TYPE_CHECKING:
    from pixfeed.dataset.dataset import Dataset

_PRESETS = (
    "none, cifar, affine, randaugment, imagenet-train, imagenet-eval, ddpm, uncertainty, "
    "federated-cifar100, dsprites, vtab or glow. By default cifar, or imagenet-train for "
    "photographs."
)


def _dataset(
    source: str, split: str | None, data_dir: str | None, option: list[str] | None
) -> "Dataset":
    """With no split chosen, training data if there is any."""
    names = common.split_names(source, split, option)
    return common.load(source, "train" if "train" in names else names[0], data_dir, option)


def run(
    source: Source = "shapes",
    preset: Annotated[str | None, typer.Option(help=_PRESETS)] = None,
    split: Split = None,
    batch_size: Annotated[
        int | None, typer.Option(help="By default 256, or 64 for large images.")
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, help="How many to stream.")] = 1,
    threads: Annotated[int | None, typer.Option(help="By default one per core.")] = None,
    seed: Seed = 0,
    sheet: Annotated[
        str | None,
        typer.Option(metavar="FILE.png", help="Save a grid of what the model would see."),
    ] = None,
    synthetic: Annotated[
        str | None, typer.Option(help="What the ddpm preset mixes in; by default shapes.")
    ] = None,
    data_dir: DataDir = None,
    option: LoadOptions = None,
    as_json: AsJson = False,
) -> None:
    """Stream an epoch through a preset, and report its speed and what limits it."""
    from pixfeed import sheets
    from pixfeed.base import checks
    from pixfeed.base.progress import progress
    from pixfeed.cli import presets
    from pixfeed.cli.advice import advice

    if preset is not None:
        checks.choice("--preset", preset := preset.replace("_", "-"), presets.PRESETS)
    ds = _dataset(source, split, data_dir, option)
    preset = preset or ("cifar" if presets.size_of(ds) else "imagenet-train")
    extra = ds
    if preset == "ddpm":
        extra = (
            pf.recipes.ddpm.load(synthetic)
            if synthetic
            else pf.load("shapes").with_classes(ds.classes)
        )
    data = presets.PRESETS[preset](ds, extra)
    made = data if isinstance(data, pf.Dataset) else data.dataset
    image = made.info.supervised_keys[0]
    if not len(ds) or (spec := made.columns.get(image)) is None:
        raise ConfigError(f"{source} has no images to stream: {ds}")
    size = (256 if spec.nbytes <= 1 << 16 else 64) if batch_size is None else batch_size
    shuffle: Any = preset != "imagenet-eval" and ("blocks" if ds.node.is_streamed else True)
    loader = pf.Loader(data, size, shuffle=shuffle, seed=seed, threads=threads, distributed=False)
    with progress("Compiling", None):
        first = loader.peek()
    if sheet is not None:
        sheets.save_sheet(sheet, pf.show(loader, 48, columns=8))
    count, start = 0, time.perf_counter()
    with progress("Streaming", epochs * len(loader)) as advance:
        for batch in loader.steps(epochs * len(loader)):
            count += len(batch[image])
            advance(1)
    seconds = time.perf_counter() - start
    shape = f"{first[image].dtype}{list(first[image].shape)}"
    about = {"source": ds.info.name, "preset": preset, "batch": shape, "threads": loader.threads}
    lines = [
        f"{ds.info.name or source}, preset {preset}: "
        f"batches of {shape} on {max(loader.threads, 1)} thread(s)",
        f"{count:,} images in {seconds:.2f} s: {count / seconds:,.0f} images/s",
    ]
    speed = {"images": count, "seconds": seconds, "images_per_second": count / seconds}
    slowest, remarks = advice(ds, loader.stats(), loader.threads)
    if sheet is not None:
        remarks.append(f"Saved {sheet}")
    stages = {"stats": loader.stats(), "limited_by": slowest}
    common.report(as_json, about | speed | stages, lines + remarks)
