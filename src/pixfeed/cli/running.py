"""The `pixfeed run` command, and its advice on which stage limits a loader."""

import time
from typing import Annotated, Any

import typer

import pixfeed as pf
from pixfeed.base.errors import ConfigError
from pixfeed.cli import common
from pixfeed.cli.common import AsJson, DataDir, LoadOptions, Seed, Source, Split

STAGES = ("reading", "decoding", "transforming")
_LARGE_SIDE = 896  # four times the usual output size of 224
_SMALL_IMAGE_BYTES = 1 << 16


def _decoding_advice(ds: "pf.Dataset") -> str:
    sample = ds[:: len(ds) // 8 + 1]
    if "size" in ds.node.specs and sample.column("size").min(axis=1).mean() >= _LARGE_SIDE:
        return (
            "The images are large: reduce=True on the resize decodes JPEGs smaller, and "
            "ds.map(T.Resize(512)).cache() or `pixfeed pack --max-side` shrinks them once."
        )
    return "`pixfeed pack --codec coefficients` gives JPEGs' exact pixels with no Huffman decoding."


def advice(ds: "pf.Dataset", stats: dict[str, Any], threads: int) -> tuple[str, list[str]]:
    """Return the slowest stage of a loader, and lines of advice on speeding it up."""
    from pixfeed.base.threads import cpu_count  # imports NumPy, which would slow --help

    total = sum(stats[stage] for stage in STAGES) or 1
    slowest = max(STAGES, key=stats.__getitem__)
    shares = ", ".join(f"{stage} {stats[stage] / total:.0%}" for stage in STAGES)
    remedies = []
    if slowest == "reading":
        remedies.append("`pixfeed pack` makes few large files; put them on a local disk.")
    elif slowest == "decoding":
        remedies.append(_decoding_advice(ds))
    if slowest == "reading" or 0 < threads < cpu_count():
        remedies.append("More --threads would help.")
    elif threads:
        remedies.append("All cores are in use, so more of them would help.")
    return slowest, [f"Limited by {slowest} ({shares}).", *remedies]


_PRESET_HELP = (
    "none, cifar, affine, randaugment, imagenet-train, imagenet-eval, ddpm, uncertainty, "
    "federated-cifar100, dsprites, vtab or glow. By default cifar, or imagenet-train for "
    "photographs."
)


def run(
    source: Source = "shapes",
    preset: Annotated[str | None, typer.Option(help=_PRESET_HELP)] = None,
    split: Split = None,
    batch_size: Annotated[
        int | None, typer.Option(help="By default 256, or 64 for large images.")
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, help="The number of epochs to stream.")] = 1,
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
    from pixfeed.base import checks
    from pixfeed.base.progress import progress
    from pixfeed.cli import presets
    from pixfeed.viewing import sheets

    if preset is not None:
        preset = checks.choice("--preset", preset.replace("_", "-"), presets.PRESETS)
    names = common.split_names(source, split, option)
    ds = common.load(source, "train" if "train" in names else names[0], data_dir, option)
    preset = preset or ("cifar" if presets.size_of(ds) else "imagenet-train")
    data = presets.with_ddpm(ds, synthetic) if preset == "ddpm" else presets.PRESETS[preset](ds)
    transformed = data if isinstance(data, pf.Dataset) else data.dataset
    image = transformed.info.supervised_keys[0]
    if not len(ds) or (spec := transformed.columns.get(image)) is None:
        raise ConfigError(f"{source} has no images to stream: {ds}")
    if batch_size is None:
        batch_size = 256 if spec.nbytes <= _SMALL_IMAGE_BYTES else 64
    shuffle: Any = "blocks" if ds.node.is_streamed else True
    if preset == "imagenet-eval":
        shuffle = False
    loader = pf.Loader(
        data, batch_size, shuffle=shuffle, seed=seed, threads=threads, distributed=False
    )
    with progress("Compiling", None):
        first = loader.peek()
    if sheet is not None:
        sheets.save_sheet(sheet, pf.show(loader, 48, columns=8))
    count = 0
    start = time.perf_counter()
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
