"""Progressive and turned JPEG, the index of checkpoints, reduced decoding, PNG and WebP."""

import io

import numpy as np
import pytest
from helpers import apply, encoded, laid_on, noise, photo, pillow, put
from PIL import Image, ImageOps

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.codecs import image_files
from pixfeed.dataset.dataset import Dataset

pytestmark = pytest.mark.kernels
CROP = T.RandomResizedCrop(24, scale=(0.01, 1))


@pytest.fixture
def without_pillow(monkeypatch):
    """A fast path that declines would pass every comparison with Pillow."""
    monkeypatch.setattr(image_files, "decode", None)


def source(folder, files, copies=1) -> Dataset:
    paths = [put(folder / f"{k}.img", data) for k, data in enumerate(files)]
    return pf.from_arrays(image=pf.files(paths * copies))


def same_as(ds, images, copies=1):
    """Whole, and under crops, which decode only a part."""
    expected = pf.from_arrays(image=list(images) * copies)
    for chain in ([CROP], []):
        for found, wanted in zip(ds.map(chain), expected.map(chain), strict=True):
            np.testing.assert_array_equal(found["image"], wanted["image"])


@pytest.mark.parametrize("sampling", ["4:4:4", "4:2:2", "4:2:0", "grey"])
def test_progressive_jpeg(tmp_path, sampling, without_pillow):
    sizes = [(1, 1), (7, 33), (17, 16), (97, 131), (120, 64)]
    images = [*(photo(*size) for size in sizes), noise(40, 50, 3), np.zeros((300, 300, 3), "u1")]
    options = {} if sampling == "grey" else {"subsampling": sampling}
    files = [
        encoded(
            image[..., 0] if sampling == "grey" else image,
            "JPEG",
            progressive=True,
            quality=quality,
            **options,
        )
        for image in images
        for quality in (20, 100)
    ]
    same_as(source(tmp_path, files, 3), map(pillow, files), 3)


def test_a_progressive_jpeg_that_stops_after_some_scans_is_as_pillow_gives_it(tmp_path):
    whole = encoded(photo(60, 70), "JPEG", progressive=True)
    short = whole[: whole.rindex(b"\xff\xc4", 0, len(whole) // 2)] + b"\xff\xd9"
    same_as(source(tmp_path, [short]), [pillow(short)])


@pytest.mark.parametrize("progressive", [False, True])
def test_each_orientation(tmp_path, progressive, without_pillow):
    files = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112], exif[0x010F] = orientation, "A camera's maker"
        files.append(encoded(photo(75, 110), "JPEG", exif=exif, progressive=progressive))
    upright = [np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file)))) for file in files]
    same_as(source(tmp_path, files, 4), upright, 4)


def busy(seed):
    return encoded(
        photo(200, 260, seed) // 2 + noise(200, 260, 3, seed=seed) // 4, "JPEG", quality=90
    )


def test_the_index_is_small_and_changes_no_pixel(tmp_path, home, without_pillow):
    files = [busy(seed) for seed in range(6)]
    ds = source(tmp_path, files)
    for _ in range(2):  # learning it, and using it
        same_as(ds[np.arange(48) % 6], map(pillow, files), 8)
    (index,) = home.glob("cache/checkpoints-*")
    learnt = index.read_bytes()
    assert 0.01 < len(learnt) / sum(map(len, files)) <= 0.03
    same_as(ds, map(pillow, files))
    assert index.read_bytes() == learnt


def test_an_index_that_does_not_match_is_not_used(tmp_path, home):
    files = [busy(seed) for seed in range(6)]
    ds = source(tmp_path, files)[np.arange(48) % 6]
    ds.read()
    (index,) = home.glob("cache/checkpoints-*")
    sound = np.frombuffer(index.read_bytes(), "u1")
    for damaged in (sound ^ (np.arange(len(sound)) % 97 == 50), sound[:100], noise(len(sound))):
        index.write_bytes(damaged.astype("u1").tobytes())
        same_as(ds, map(pillow, files), 8)
    # One bit of the scan changes, and the file's size and time of change may stay as they were.
    files = [file[:900] + bytes([file[900] ^ 4]) + file[901:] for file in files]
    source(tmp_path, files)
    same_as(ds, map(pillow, files), 8)


def test_a_pack_of_originals_has_the_whole_index(tmp_path, home, without_pillow):
    files = [busy(seed) for seed in range(6)]
    ds = source(tmp_path, files)
    ds.read()
    pf.pack(ds, tmp_path / "pack", codec="original", shard_rows=4)
    stored = np.concatenate([np.load(path) for path in sorted(tmp_path.glob("pack/image.index-*"))])
    (learnt,) = (path.read_bytes() for path in home.glob("cache/checkpoints-*"))
    assert stored.tobytes()[: len(learnt)] == learnt
    same_as(pf.load(tmp_path / "pack")[np.arange(48) % 6], map(pillow, files), 8)
    assert len(list(home.glob("cache/checkpoints-*"))) == 1


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}]
)
def test_reduce_crops_where_the_full_decoding_does(tmp_path, options, without_pillow):
    smooth = np.asarray(
        Image.fromarray(noise(9, 12, 3)).resize((803, 601), Image.Resampling.BICUBIC)
    )
    ds = source(tmp_path, [encoded(smooth, "JPEG", quality=95, **options)], 24)
    for make in (
        lambda **o: T.RandomResizedCrop(48, (0.02, 1), **o),
        lambda **o: T.Resize(64, **o),
    ):
        exact, quick = (ds.map(make(reduce=reduce)).column("image") for reduce in (False, True))
        errors = np.abs(exact.astype(int) - quick)
        assert errors.mean(axis=(1, 2, 3)).max() < 1.2 and errors.max() > 0
    whole = ds[:1].map(T.Resize(400, reduce=True)).column("image")  # too large for a half
    np.testing.assert_array_equal(whole, ds[:1].map(T.Resize(400)).column("image"))


def test_reduce_leaves_other_images_as_they_are(tmp_path):
    pixels = photo(200, 200)
    found = source(tmp_path, [encoded(pixels)]).map(T.Resize(20, reduce=True)).column("image")
    np.testing.assert_array_equal(found, apply(pixels[None], T.Resize(20)))
    with pytest.raises(pf.ConfigError, match="reduce=True only for"):
        T.Resize(20, "nearest", reduce=True)


def test_png_and_webp(tmp_path, without_pillow):
    images = [photo(1, 1), photo(61, 47), photo(90, 120) // 2 + noise(90, 120, 3) // 16]
    files = [encoded(image) for image in (*images, images[2][..., 0])]
    files += [encoded(image, "WEBP", lossless=exact) for image in images for exact in (False, True)]
    same_as(source(tmp_path, files, 6), map(pillow, files), 6)


@pytest.mark.parametrize("background", [None, (10, 200, 90)])
def test_transparent_png_and_webp(tmp_path, background, without_pillow):
    layers = [noise(*size, 4) for size in ((1, 1), (9, 3), (61, 47), (40, 64))]
    for layer in layers:  # a part that comes out all white is left to Pillow
        layer[..., 0], layer[..., 3] = layer[..., 0] // 2, layer[..., 3] | 64
    files = [encoded(layer) for layer in layers]
    files += [encoded(layer, "WEBP", lossless=exact) for layer in layers for exact in (False, True)]
    paths = [put(tmp_path / f"{k}.img", data) for k, data in enumerate(files)]
    ds = pf.from_arrays(image=pf.files(paths * 4, background=background))
    same_as(ds, [laid_on(file, background or "white") for file in files], 4)


def test_views_of_one_decoding_equal_views_of_the_pixels(tmp_path):
    files = [busy(0), encoded(photo(90, 90)), busy(1), encoded(photo(80, 99), "GIF")]
    views = T.Views(image=CROP, small=[T.RandomCrop(9), T.ToFloat()], centre=T.CenterCrop(30))
    expected = pf.from_arrays(image=[pillow(file) for file in files] * 9).map(views).read()
    np.testing.assert_equal(source(tmp_path, files, 9).map(views).read(), expected)
    with pytest.raises(pf.DataError, match=r"row 1 .*1\.img.*RandomCrop"):
        source(tmp_path, files).map(T.Views(image=CROP, large=T.RandomCrop(100))).read()
