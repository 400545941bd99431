"""`pixfeed run`, and its advice on which stage limits a loader."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pixfeed as pf
from pixfeed.base.errors import ConfigError
from pixfeed.cli import common
from pixfeed.cli.common import AsJson, DataDir, LoadOptions, Seed, Source, Split

STAGES = ("reading", "decoding", "transforming")
_LARGE_SIDE = 896  # four times the usual output's


def _for_decoding(ds: "pf.Dataset") -> str:
    sample = ds[:: len(ds) // 8 + 1]
    if "size" in ds.node.specs and sample.column("size").min(axis=1).mean() >= _LARGE_SIDE:
        return (
            "The images are large: reduce=True on the resize decodes JPEGs smaller, and "
            "ds.map(T.Resize(512)).cache() or `pixfeed pack --max-side` shrinks them once."
        )
    return "`pixfeed pack --codec coefficients` gives JPEGs' exact pixels with no Huffman decoding."


def advice(ds: "pf.Dataset", stats: dict[str, Any], threads: int) -> tuple[str, list[str]]:
    """The slowest stage, and the lines to print."""
    from pixfeed.base.threads import cpu_count  # which imports NumPy, and --help must not

    total, slowest = sum(stats[stage] for stage in STAGES) or 1, max(STAGES, key=stats.__getitem__)
    shares = ", ".join(f"{stage} {stats[stage] / total:.0%}" for stage in STAGES)
    remedies = []
    if slowest == "reading":
        remedies.append("`pixfeed pack` makes few large files; put them on a local disk.")
    elif slowest == "decoding":
        remedies.append(_for_decoding(ds))
    if slowest == "reading" or 0 < threads < cpu_count():
        remedies.append("More --threads would help.")
    elif threads:
        remedies.append("All cores are in use, so more of them would help.")
    return slowest, [f"Limited by {slowest} ({shares}).", *remedies]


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
    from pixfeed.base import checks
    from pixfeed.base.progress import progress
    from pixfeed.cli import presets
    from pixfeed.viewing import sheets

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
