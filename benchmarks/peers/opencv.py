"""What a careful user writes by hand: libjpeg-turbo, OpenCV and Albumentations on two threads.

Their resizing is bilinear, which does not antialias.
"""

import collections
import itertools
import os
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or it asks a server for its version

import albumentations as A
import cv2
import inputs
import numpy as np
import simplejpeg

cv2.setNumThreads(0)
SIDE = inputs.SIDE


def _decoded(data):
    if data[:2] == b"\xff\xd8":
        return simplejpeg.decode_jpeg(data)
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)


def _centre(height, width, rng, share=0.875):
    side = int(min(height, width) * share)
    return (height - side) // 2, (width - side) // 2, side, side


def _drawn(height, width, rng):
    """As torchvision draws a crop."""
    for _ in range(10):
        area, ratio = height * width * rng.uniform(0.08, 1), (4 / 3) ** rng.uniform(-1, 1)
        h, w = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
        if 0 < h <= height and 0 < w <= width:
            return rng.integers(height - h + 1), rng.integers(width - w + 1), h, w
    return _centre(height, width, rng, 1)


def _resized(image, top, left, height, width):
    return cv2.resize(image[top : top + height, left : left + width], (SIDE, SIDE))


def _flipped(image, rng):
    return cv2.flip(image, 1) if rng.random() < 0.5 else image


def _train(data, rng):
    image = _decoded(data)
    return _flipped(_resized(image, *_drawn(*image.shape[:2], rng)), rng)


def _evaluate(data, rng):
    image = _decoded(data)
    return _resized(image, *_centre(*image.shape[:2], rng))


def _scaled(data, rng):
    """It does not turn the image by its EXIF, which spares it that work."""
    height, width = simplejpeg.decode_jpeg_header(data)[:2]
    box = _drawn(height, width, rng)
    factor = max(f for f in (1, 2, 4, 8) if f == 1 or min(box[2:]) // f >= SIDE)
    image = simplejpeg.decode_jpeg(
        data, min_height=-(-height // factor), min_width=-(-width // factor)
    )
    return _flipped(_resized(image, *(n // factor for n in box)), rng)


def _batches(one, folder, size=inputs.PHOTO_BATCH):
    files = sorted(Path(folder).glob("*/*"))

    def batch(step):
        rng = np.random.default_rng(step)
        return np.stack(
            [one(files[k].read_bytes(), rng) for k in rng.integers(len(files), size=size)]
        )

    return _on_threads(batch)


def _on_threads(batch):
    pool, waiting = ThreadPoolExecutor(inputs.CORES), collections.deque()
    for step in itertools.count():
        waiting.append(pool.submit(batch, step))
        if len(waiting) > 3:
            yield waiting.popleft().result()


def photos():
    return _batches(_train, inputs.photo_folder())


def evaluation():
    return _batches(_evaluate, inputs.photo_folder())


def png():
    return _batches(_train, inputs.kinds() / "png", inputs.SLOW_BATCH)


def webp():
    return _batches(_train, inputs.kinds() / "webp", inputs.SLOW_BATCH)


def progressive():
    return _batches(_train, inputs.kinds() / "progressive", inputs.SLOW_BATCH)


def large():
    return _batches(_scaled, inputs.kinds() / "large", inputs.LARGE_BATCH)


def turned():
    return _batches(_scaled, inputs.kinds() / "turned", inputs.LARGE_BATCH)


def _two_views(view):
    def both(data, rng):
        image = _decoded(data)
        return np.stack([view(image) for _ in range(2)])

    return _batches(both, inputs.photo_folder(), inputs.SLOW_BATCH)


def _simclr(library):
    compose = library.Compose(
        [
            library.RandomResizedCrop((SIDE, SIDE)),
            library.HorizontalFlip(),
            library.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8),
            library.ToGray(p=0.2),
            library.GaussianBlur(blur_limit=(23, 23), sigma_limit=(0.1, 2.0), p=0.5),
        ]
    )
    return _two_views(lambda image: compose(image=image)["image"])


def views():
    return _simclr(A)


def augrs_views():
    import augrs

    return _simclr(augrs)


def variopinta_views():
    import variopinta as vp

    strengths = {f"{name}_range": (0.2, 1.8) for name in ("brightness", "contrast", "saturation")}
    steps = [
        vp.RandomResizedCrop(SIDE, SIDE),
        vp.HorizontalFlip(),
        vp.ColorJitter(**strengths, hue_range=(-0.2, 0.2), p=0.8),
        vp.Grayscale(p=0.2),
        vp.GaussianBlur(kernel_size=23, sigma_range=(0.1, 2.0), p=0.5),
    ]
    return _two_views(vp.Pipeline(steps).compile())


def variopinta():
    """It decodes and transforms in one call."""
    import variopinta as vp

    target = vp.Image(vp.Encoded(), name="image", decode_mode="rgb")
    steps = [vp.RandomResizedCrop(SIDE, SIDE), vp.HorizontalFlip()]
    pipeline = vp.Pipeline(steps, targets=target).compile()
    return _batches(
        lambda data, _: pipeline(image=target.bind(data)).image.array, inputs.photo_folder()
    )


def segment():
    pair = A.Compose([A.RandomResizedCrop((512, 512), scale=(0.25, 1)), A.HorizontalFlip()])
    files = sorted((inputs.masked() / "images").iterdir())

    def one(file):
        mask = np.asarray(Image.open(inputs.masked() / "masks" / f"{file.stem}.png"))
        made = pair(image=_decoded(file.read_bytes()), mask=mask)
        return made["image"], made["mask"]

    def batch(step):
        rows = np.random.default_rng(step).integers(len(files), size=inputs.SLOW_BATCH)
        images, _ = map(np.stack, zip(*(one(files[k]) for k in rows), strict=True))
        return images

    return _on_threads(batch)


@inputs.made_once
def photo_tar(path):
    with tarfile.open(path, "w") as archive:
        for number, (name, _) in enumerate(inputs.photos() * 4):
            archive.add(name, f"{number:07}.jpg")


def turboloader():
    """It gives normalised float32, channels first, and has no way to give bytes."""
    import turboloader

    tar = photo_tar().with_suffix(".tar")
    if not tar.exists():
        tar.symlink_to(photo_tar())
    loader = turboloader.DataLoader(
        str(tar), batch_size=inputs.PHOTO_BATCH, num_workers=inputs.CORES, shuffle=True,
        image_size=SIDE, output_format="pytorch", train_aug=True, antialias=False,
        transform=turboloader.ImageNetNormalize(),
    )  # fmt: skip
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        yield from (images for images, _ in loader)


def _phash(name):
    import imagehash
    from PIL import Image

    return imagehash.phash(Image.open(name))


def duplicates():
    """Only the hashing, in a process for each core."""
    import multiprocessing

    names = [name for name, _ in inputs.photos()] * 10
    with multiprocessing.Pool(inputs.CORES) as pool:
        while True:
            yield pool.map(_phash, names, chunksize=5)


def singles():
    """Each transform on one core, into a batch. OpenCV is called directly where that is simple."""

    def through(transform):
        return lambda image: transform(image=image)["image"]

    rng, levels, side = np.random.default_rng(0), np.arange(256), inputs.SIDE
    noise = np.empty((side, side, 3), np.int16)
    corners = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * side

    def scale(image):
        matrix = cv2.getRotationMatrix2D((side / 2, side / 2), 0, rng.uniform(0.5, 1.5))
        return cv2.warpAffine(image, matrix, (side, side), borderValue=(114,) * 3)

    def quarter_turn(image):
        return cv2.rotate(image, turn) if (turn := int(rng.integers(4))) < 3 else image

    def perspective(image):
        moved = np.float32(np.abs(corners - rng.uniform(0, side / 4, (4, 2))))
        return cv2.warpPerspective(image, cv2.getPerspectiveTransform(corners, moved), (side, side))

    def hsv(image):
        hue, *gains = rng.uniform(-1, 1, 3) * [0.015, 0.7, 0.4]
        tables = [(levels + 180 * hue) % 180, *(np.minimum(levels * (1 + k), 255) for k in gains)]
        changed = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), np.uint8(np.dstack(tables)))
        return cv2.cvtColor(changed, cv2.COLOR_HSV2RGB)

    functions = {
        "flip": lambda image: cv2.flip(image, 1),
        "crop": lambda image: image[16:208, 16:208],
        "pad": lambda image: cv2.copyMakeBorder(image, 8, 8, 8, 8, cv2.BORDER_REFLECT_101),
        "resize": lambda image: cv2.resize(image, (160, 160), interpolation=cv2.INTER_AREA),
        "enlarge": lambda image: cv2.resize(image, (256, 256)),
        "grey": lambda image: cv2.cvtColor(
            cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB
        ),
        "solarize": through(A.Solarize(p=1)),
        "normalize": through(A.Normalize()),
        "jitter": through(A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1)),
        "affine": through(A.Affine((0.9, 1.1), (-0.1, 0.1), rotate=(-15, 15), p=1)),
        "blur": through(A.GaussianBlur(blur_limit=(23, 23), sigma_limit=(0.1, 2.0), p=1)),
        "cutout": through(A.CoarseDropout((1, 1), (56, 56), (56, 56), p=1)),
        "scale": scale,
        "quarter turn": quarter_turn,
        "perspective": perspective,
        "hsv": hsv,
        "gamma": lambda image: cv2.LUT(
            image, np.uint8(255 * (levels / 255) ** rng.uniform(0.8, 1.2))
        ),
        "noise": lambda image: cv2.add(
            image, cv2.randn(noise, (0,) * 3, (25,) * 3), dtype=cv2.CV_8U
        ),
        "lanczos": lambda image: cv2.resize(image, (160, 160), interpolation=cv2.INTER_LANCZOS4),
    }
    images = inputs.single_input()

    def into_one_array(function):
        batch = np.stack([function(image) for image in images])

        def fill():
            for slot, image in enumerate(images):
                batch[slot] = function(image)

        return fill

    return {name: into_one_array(function) for name, function in functions.items()}
