"""Export of the corrupted ("-C") version of a dataset."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pixfeed.base import checks, urls
from pixfeed.base.errors import ConfigError
from pixfeed.base.files import PathLike, writing
from pixfeed.base.progress import Advance, progress
from pixfeed.base.threads import ordered_map
from pixfeed.codecs import image_files, npy
from pixfeed.dataset.access import chunks
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.labels import refuse_negative_classes
from pixfeed.dataset.plan_names import plan_name
from pixfeed.formats.classes import write_class_folders
from pixfeed.ops.corruption_names import LEVELS
from pixfeed.packing.engines import check_engine, run_all
from pixfeed.packing.pack import pack
from pixfeed.packing.targets import Folder
from pixfeed.shift.suites import Suite, chosen_types, suite
from pixfeed.shift.transform import Family

LAYOUTS = ("store", "npy", "folders")


@dataclasses.dataclass(frozen=True)
class _Export:
    """An export job, split into parts. A part is one set, or for "npy" one type's five sets."""

    sets: Suite
    parts: list[list[str]]
    layout: str
    jpeg: bool
    target: Folder | str

    def write(self, number: int, threads: int, advance: Advance) -> None:
        names = self.parts[number]
        target = self.target
        shift = self.sets.shifts[names[0]]
        relative_paths = {
            "store": names[0],
            "npy": f"{shift.type}.npy",
            "folders": f"{shift.type}/{shift.level:g}",
        }
        if isinstance(target, str):
            pack(self.sets[names[0]], f"{target}/{names[0]}", overwrite=True)
        elif not (path := target.work / relative_paths[self.layout]).exists():
            with target.scratch() as scratch:
                partial = Path(scratch, "part")
                if self.layout == "store":
                    pack(self.sets[names[0]], partial)
                elif self.layout == "npy":
                    sets = [self.sets[name] for name in names]
                    _save_npy(partial, sets, sets[0].info.supervised_keys[0], threads)
                else:
                    self._write_files(partial, self.sets[names[0]], threads)
                path.parent.mkdir(exist_ok=True)
                os.replace(partial, path)
        advance(len(self.sets["clean"]) * len(names))

    def _write_files(self, folder: Path, ds: Dataset, threads: int) -> None:
        image = ds.info.supervised_keys[0]
        digits = len(str(len(ds)))
        labels = _labels(ds)
        folders = write_class_folders(folder, ds.classes, labels)
        for name in folders:  # empty classes too, so that the numbering is kept
            (folder / name).mkdir(exist_ok=True)

        def save(rows: np.ndarray) -> None:
            for row, pixels in zip(rows.tolist(), ds[rows].column(image), strict=True):
                stem = folder / folders[labels[row]] / f"{row:0{digits}}"
                if self.jpeg:
                    data = image_files.encode(pixels, "JPEG", quality=85)
                    stem.with_suffix(".JPEG").write_bytes(data)
                else:
                    stem.with_suffix(".png").write_bytes(image_files.encode(pixels, "PNG"))

        for _ in ordered_map(save, chunks(ds.node, [image]), threads):
            pass


def _labels(ds: Dataset) -> np.ndarray:
    label = ds.info.supervised_keys[1]
    labels = ds.column(label) if label else np.full(len(ds), -1)
    refuse_negative_classes(ds, labels, "layout='folders'")
    are_integers = labels.ndim == 1 and labels.dtype.kind in "iu"
    if not are_integers or labels.min() < -1 or (ds.classes and labels.max() >= len(ds.classes)):
        raise ConfigError(
            f"layout='folders' needs one class for each row, which {label!r} does not give; "
            "use layout='store'"
        )
    return labels


def _save_npy(path: Path, sets: Sequence[Dataset], key: str, threads: int) -> None:
    """Write one column of several sets, end to end, to an .npy file."""
    first = sets[0][:1].column(key)
    writer = npy.Writer(path, first.shape[1:], first.dtype)
    with writer.file:
        jobs = (ds[rows] for ds in sets for rows in chunks(ds.node, [key]))
        for values in ordered_map(lambda part: part.column(key), jobs, threads):
            if values.shape[1:] != first.shape[1:]:
                raise ConfigError("ds has images of mixed sizes; resize them first")
            writer.append(values)
        writer.close()


def write(
    ds: Dataset,
    path: PathLike,
    *,
    layout: str = "store",
    types: int | str | Sequence[str] = 19,
    severities: Sequence[float] = LEVELS,
    family: Family | None = None,
    jpeg: bool | None = None,
    seed: int = 0,
    engine: str = "local",
) -> None:
    """Save the corrupted sets of `suite`, which `load(path, "fog_3")` then opens.

    An interrupted run resumes when it is called again. `types`, `severities`, `family`, `jpeg` and
    `seed` are as for `suite`.

    Args:
        layout: "store" (for which `path` may be a URL), CIFAR-C's "npy", or ImageNet-C's "folders".
        engine: "local", or "ray" to spread the work over a cluster.

    >>> pf.shift.write(ds, "pets-c", types=["contrast"])
    """
    checks.choice("layout", layout, LAYOUTS)
    check_engine(engine)
    options = {"types": types, "severities": severities, "family": family, "seed": seed}
    sets = suite(ds, **options, jpeg=jpeg)  # type: ignore[arg-type]
    jpeg = sets.family == "imagenet" if jpeg is None else jpeg
    if layout == "folders":  # writing each file applies the JPEG compression
        sets = suite(ds, **options, jpeg=False)  # type: ignore[arg-type]
    parts = [[name] for name in sets if name != "clean"]
    if layout == "npy":
        if tuple(severities) != LEVELS or ds.info.supervised_keys[1] is None:
            raise ConfigError("layout='npy' needs labels, and all five severities in order")
        parts = [[f"{kind}_{level}" for level in LEVELS] for kind in chosen_types(types)]
    sizes = [len(ds) * len(part) for part in parts]
    with progress("Corrupting", sum(sizes)) as advance, writing(urls.redact(path)):
        if urls.is_url(path):
            checks.choice("layout for a URL", layout, ("store",))
            export = _Export(sets, parts, layout, jpeg, str(path).rstrip("/"))
            run_all(engine, export.write, sizes, advance)
            return
        target = Folder(path, plan_name(ds, options, jpeg, layout))
        with target.opened(overwrite=False, sources=()):
            run_all(engine, _Export(sets, parts, layout, jpeg, target).write, sizes, advance)
            if layout == "npy":
                label = ds.info.supervised_keys[1] or ""
                _save_npy(target.work / "labels.npy", [ds] * len(LEVELS), label, threads=0)
            elif layout == "folders":
                write_class_folders(target.work, ds.classes, _labels(ds))
            target.publish({})
