"""The data that both sides of every benchmark use. Files are made once, outside any timing."""

import functools
import itertools
import json
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

ROWS, BATCH, PHOTO_BATCH, SIDE, CORES = 50_000, 256, 64, 224, 2
MEAN, STD = np.float32([125.3, 123.0, 113.9]), np.float32([63.0, 62.1, 66.7])
DEIT = {
    "auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25,
    "re_mode": "pixel",
}  # fmt: skip
COCO_SIDES = list(range(480, 801, 32))
SLOW_BATCH, LARGE_BATCH = 16, 4  # so that a timing holds many batches
SPRITES, SLAB = 737_280, 23_040
WORK = Path(os.environ.get("BENCH_WORK", Path.home() / ".cache" / "pixfeed-benchmarks"))


def small() -> tuple[np.ndarray, np.ndarray]:
    return np.random.default_rng(0).integers(0, 256, (ROWS, 32, 32, 3), np.uint8), np.arange(
        ROWS
    ) % 10


def photo_folder() -> Path:
    if "BENCH_PHOTOS" not in os.environ:
        raise SystemExit("set BENCH_PHOTOS to a folder of <class>/<image> JPEGs")
    return Path(os.environ["BENCH_PHOTOS"])


def photos() -> list[tuple[str, int]]:
    folders = sorted(path for path in photo_folder().iterdir() if path.is_dir())
    return [(str(file), k) for k, folder in enumerate(folders) for file in sorted(folder.iterdir())]


def shuffled_rows(rows: int, size: int) -> Iterator[np.ndarray]:
    for seed in itertools.count():
        yield from (
            np.random.default_rng(seed).permutation(rows)[: rows // size * size].reshape(-1, size)
        )


def made_once(write: Callable[[Path], object]) -> Callable[[], Path]:
    @functools.wraps(write)
    def path() -> Path:
        final, partial = WORK / write.__name__, WORK / f"{write.__name__}.partial"
        if not final.exists():
            WORK.mkdir(parents=True, exist_ok=True)
            write(partial)
            partial.rename(final)
        return final

    return path


def _slab() -> np.ndarray:
    """Turned squares on a 32 x 32 grid of positions, which compress about as dSprites does."""
    k, (y, x) = np.arange(SLAB)[:, None, None], np.float32(np.mgrid[:64, :64])
    dx = x - np.float32(16 + k // 32 % 32)
    dy = y - np.float32(16 + k % 32)
    turn = np.float32(k // 1024 * np.pi / 20)
    return np.uint8(
        np.maximum(
            abs(np.cos(turn) * dx + np.sin(turn) * dy), abs(np.cos(turn) * dy - np.sin(turn) * dx)
        )
        < 9
    )


@made_once
def sprites_chunked(path: Path) -> None:
    import h5py

    slab = _slab()
    with h5py.File(path, "w") as file:
        array = file.create_dataset(
            "imgs", (SPRITES, 64, 64), "u1", chunks=(SLAB, 2, 4), compression="gzip"
        )
        for y, x in itertools.product(range(0, 64, 2), range(0, 64, 4)):
            chunk = zlib.compress(slab[:, y : y + 2, x : x + 4].tobytes(), 4)
            for start in range(0, SPRITES, SLAB):
                array.id.write_direct_chunk((start, y, x), chunk)


@made_once
def sprites_plain(path: Path) -> None:
    import h5py

    slab = _slab()
    with h5py.File(path, "w") as file:
        array = file.create_dataset("imgs", (SPRITES, 64, 64), "u1")
        for start in range(0, SPRITES, SLAB):
            array[start : start + SLAB] = slab


@made_once
def clients(path: Path) -> None:
    """500 clients of 100 images, with a spread that compresses as CIFAR-100 does."""
    from fedjax.core.sqlite_federated_data import SQLiteFederatedDataBuilder

    rng = np.random.default_rng(0)
    with SQLiteFederatedDataBuilder(str(path)) as builder:
        for k in range(500):
            image = np.uint8(rng.normal(125, 38, (100, 32, 32, 3)).clip(0, 255))
            label = rng.integers(100, size=100)
            builder.add_many(
                [(b"%d" % k, {"image": image, "label": label, "coarse_label": label // 5})]
            )


@made_once
def photo_records(path: Path) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for name, label in photos():
            example, data = tf.train.Example(), Path(name).read_bytes()
            fields = example.features.feature
            fields["jpeg"].bytes_list.value.append(data)
            fields["label"].int64_list.value.append(label)
            fields["hw"].float_list.value.extend(tf.io.extract_jpeg_shape(data).numpy()[:2])
            writer.write(example.SerializeToString())


@made_once
def kinds(path: Path) -> None:
    """The photographs as people also keep them, and as mosaics of 7 megapixels."""
    from PIL import Image

    def save(kind: str, number: int, image: Image.Image, suffix: str, **options) -> None:
        (path / kind / "photo").mkdir(parents=True, exist_ok=True)
        image.save(path / kind / "photo" / f"{number}.{suffix}", **options)

    images = [Image.open(name).convert("RGB") for name, _ in photos()]
    for number, image in enumerate(images):
        save("png", number, image, "png")
        save("webp", number, image, "webp", quality=90)
        save("progressive", number, image, "jpg", quality=90, progressive=True)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    for number in range(32):
        mosaic = Image.new("RGB", (6 * 512, 6 * 384))
        for cell in range(36):
            tile = images[(7 * number + cell) % len(images)].resize((512, 384))
            mosaic.paste(tile, (cell % 6 * 512, cell // 6 * 384))
        save("large", number, mosaic, "jpg", quality=90)
        save("turned", number, mosaic, "jpg", quality=90, exif=sideways)


@made_once
def masked(path: Path) -> None:
    """The photographs, each with a class map of 21 ids as a palette PNG."""
    from PIL import Image

    for folder in ("images", "masks"):
        (path / folder).mkdir(parents=True)
    for number, (name, _) in enumerate(photos()):
        image = Image.open(name).convert("RGB")
        image.save(path / f"images/{number}.jpg", quality=90)
        coarse = image.resize((16, 12)).quantize(21)
        coarse.resize(image.size, Image.Resampling.NEAREST).save(path / f"masks/{number}.png")


def write_coco(path: Path, files: list[tuple[str, int, int]], objects: int) -> None:
    """For each (name, height, width), its share of round polygons of 24 corners, as COCO's have."""
    rng, turns = np.random.default_rng(0), np.exp(2j * np.pi * np.arange(24) / 24)
    images = [
        {"id": k, "file_name": n, "height": h, "width": w} for k, (n, h, w) in enumerate(files)
    ]
    categories = [{"id": k, "name": f"class {k}"} for k in range(1, 81)]
    with open(path, "w") as file:
        file.write(
            json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": ['
        )
        for number in range(objects):
            image = images[number % len(images)]
            centre = complex(*rng.uniform(0.3, 0.7, 2) * (image["width"], image["height"]))
            radius = min(image["width"], image["height"]) * rng.uniform(0.15, 0.55) ** 2
            points = (centre + radius * turns * rng.uniform(0.7, 1, 24)).view(float).reshape(-1, 2)
            record = {
                "id": number, "image_id": image["id"], "category_id": 1 + number % 80, "iscrowd": 0,
                "bbox": np.r_[points.min(0), np.ptp(points, axis=0)].round(2).tolist(),
                "segmentation": [points.round(2).ravel().tolist()], "area": 2.2 * radius**2,
            }  # fmt: skip
            file.write(", " * bool(number) + json.dumps(record))
        file.write("]}")


@made_once
def coco(path: Path) -> None:
    """The photographs, with seven objects each."""
    from PIL import Image

    files = sorted((masked() / "images").iterdir())
    path.mkdir()
    (path / "images").symlink_to(masked() / "images")
    sized = [(file.name, *Image.open(file).size[::-1]) for file in files]
    write_coco(path / "instances.json", sized, 7 * len(files))


@made_once
def yolo(path: Path) -> None:
    """Ten links to each photograph, since Ultralytics keeps the last 128 that it has decoded."""
    rng = np.random.default_rng(0)
    for folder in ("images", "labels"):
        (path / folder).mkdir(parents=True)
    for number, (name, _) in enumerate(photos() * 10):
        (path / f"images/{number}.jpg").symlink_to(Path(name).resolve())
        sides = rng.uniform(0.15, 0.8, (7, 2)) ** 2
        boxes = np.hstack([rng.uniform(sides / 2, 1 - sides / 2), sides])
        np.savetxt(path / f"labels/{number}.txt", np.c_[np.arange(7), boxes], "%d" + " %.5f" * 4)
    (path / "data.yaml").write_text(f"train: images\nnames: {list('abcdefg')}\n")


def box_statistics(rows: list[np.ndarray]) -> list[float]:
    """From each row's widths and heights: the mean count, and percentiles of the sizes."""
    sizes = np.sqrt(np.concatenate(rows).prod(axis=1))
    return np.round([np.mean([*map(len, rows)]), *np.percentile(sizes, [10, 50, 90])], 1).tolist()


def single_input() -> np.ndarray:
    return np.stack([np.roll(corruption_input(SIDE), k, 0) for k in range(PHOTO_BATCH)])


def corruption_input(side: int) -> np.ndarray:
    from PIL import Image

    coarse = np.random.default_rng(0).integers(0, 256, (side // 4, side // 4, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((side, side), Image.BILINEAR))
