import struct
import zlib

import numpy as np
import pytest
from helpers import apply, distance, encoded, noise, photo, pillow, put, save
from PIL import Image, ImageOps
from support.reading import told

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.codecs import image_files
from pixfeed.codecs.conversion import Conversion
from pixfeed.data.image_refs import ImageRefs, address_of
from pixfeed.kernels.core.records import Packed
from pixfeed.kernels.jpeg.decode import decode
from pixfeed.ops.linking import link

pytestmark = pytest.mark.kernels
CROPS = [
    [T.RandomResizedCrop((24, 40), scale=(0.01, 1)), T.RandomFlip()],
    [T.RandomCrop((5, 17), padding=3)],
    [T.RandomCrop(1)],
    [T.Resize(50, "bicubic"), T.RandomCrop(20)],
    [T.RandomResizedCrop(30, filter="tf_legacy_bicubic", sampler="tensorflow")],
    [T.Resize(31, "nearest"), T.RandomCrop(9)],
]


def compiled(data):
    """The compiled decoder alone, which gives an empty image where it declines."""
    file, program = np.frombuffer(data, np.uint8), Packed([link([], 3, False, True, True)])
    refs = ImageRefs.of_files([address_of(file)], len(file), None, False, Conversion(), file)
    return decode(address_of(refs.table), program.address, 1, 0)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (7, 4), (5, 5), (16, 16), (17, 33), (63, 50)])
@pytest.mark.parametrize("sampling", ["4:4:4", "4:2:2", "4:2:0", "grey"])
def test_the_compiled_decoder_equals_pillow(size, sampling):
    for pixels in (photo(*size), noise(*size, 3)):
        pixels, options = (
            (pixels[..., :1], {}) if sampling == "grey" else (pixels, {"subsampling": sampling})
        )
        for more in (
            {"quality": 100},
            {"quality": 20, "optimize": True},
            {"restart_marker_blocks": 3},
        ):
            data = encoded(pixels, "JPEG", **options, **more)
            np.testing.assert_array_equal(compiled(data + b"trailing bytes"), pillow(data))


@pytest.mark.parametrize("chain", CROPS)
@pytest.mark.parametrize("kind", ["4:4:4", "4:2:2", "4:2:0", "tiled", "tiled grey"])
def test_a_decoded_crop_equals_the_crop_of_the_whole(tmp_path, chain, kind):
    pixels = photo(131, 173)[..., : 1 if "grey" in kind else 3]
    data = (
        image_files.encode_tiled(pixels, 90)
        if "tiled" in kind
        else encoded(pixels, "JPEG", quality=97, subsampling=kind)
    )
    assert compiled(data).size
    ds = pf.load(put(tmp_path / "a.jpg", data))[[0] * 100].map(chain, seed=0)
    np.testing.assert_array_equal(
        ds.column("image"), apply(pillow(data)[None].repeat(100, 0), chain)
    )


def test_a_tiled_crop_reads_only_its_tiles(tmp_path):
    data = bytearray(image_files.encode_tiled(photo(256, 256), 90))
    expected = pillow(bytes(data))[200:240, 10:50]
    start = data.index(b"\xff\xda") + 100
    data[start : start + 3000] = b"\xff" * 3000
    ds = pf.load(put(tmp_path / "a.jpg", bytes(data))).map(T.Crop(200, 10, 40, 40))
    np.testing.assert_array_equal(ds.column("image")[0], expected)


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("L", "JPEG", {}),
        ("CMYK", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "JPEG", {"keep_rgb": True}),
        ("P", "PNG", {"transparency": 3}),
        ("RGBA", "PNG", {}),
        ("LA", "PNG", {}),
        ("1", "PNG", {}),
        ("RGBA", "WEBP", {}),
        ("P", "GIF", {}),
        ("RGB", "BMP", {}),
        ("RGB", "TIFF", {}),
        ("RGB", "PPM", {}),
    ],
)
def test_ordinary_images_give_pillows_rgb_whatever_their_name(tmp_path, mode, kind, options):
    Image.fromarray(photo(100, 120)).convert(mode).save(tmp_path / "a.JPEG", kind, **options)
    save(tmp_path / "b.JPEG", photo(100, 120))
    expected = np.stack([pillow(tmp_path / "a.JPEG"), pillow(tmp_path / "b.JPEG")])
    np.testing.assert_array_equal(pf.load(tmp_path).column("image"), expected)
    np.testing.assert_array_equal(
        pf.load(tmp_path).map(CROPS[0], seed=0).column("image"), apply(expected, CROPS[0])
    )


def test_sixteen_bit_grey_gives_its_high_byte_on_request_and_channels_can_be_chosen(tmp_path):
    deep = noise(9, 12, 2).view("<u2")[..., 0]
    Image.fromarray(deep).save(tmp_path / "a.png")
    np.testing.assert_array_equal(
        pf.load(tmp_path, channels=1, dtype="uint8")[0]["image"][..., 0], deep >> 8
    )
    path = save(tmp_path / "b.png", noise(9, 12, 4))
    np.testing.assert_array_equal(pf.load(path, channels=4)[0]["image"], noise(9, 12, 4))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(20, 30), (100, 140)])
def test_exif_on_every_path(tmp_path, orientation, size):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / "in" / "cat" / "a.jpg", photo(*size), exif=exif)
    stored, upright = pillow(path), np.asarray(ImageOps.exif_transpose(Image.open(path)))
    for name, expected, options in (("on", upright, {}), ("off", stored, {"exif": False})):
        ds = pf.load(tmp_path / "in", **options)
        np.testing.assert_array_equal(ds[0]["image"], expected)
        np.testing.assert_array_equal(
            ds.map(CROPS[0]).column("image"), apply(expected[None], CROPS[0])
        )
        for codec in ("original", "raw", "jpeg"):
            pf.pack(ds, tmp_path / f"{name}{codec}", codec=codec, quality=100)
            error = np.abs(pf.load(tmp_path / f"{name}{codec}")[0]["image"] - expected.astype(int))
            assert error.mean() < 9 if codec == "jpeg" else not error.any()
    put(tmp_path / "imagenet" / "n01440764" / "a.JPEG", path.read_bytes())
    np.testing.assert_array_equal(pf.load(tmp_path / "imagenet")[0]["image"], stored)


def test_real_photographs_and_odd_files(shared):
    for folder in ("imagenet-200/images", "odd-images/*/*.[jpw][pne]*"):
        ds = pf.load(shared / folder, exif=False, dtype="uint8", background="ignore")
        for row, path in enumerate(ds.column("path")):
            if "monkey12" in path:
                with pytest.raises(pf.DataError, match="monkey12"):
                    ds[row]
                continue
            with Image.open(path) as image:
                expected = (
                    np.dstack([np.asarray(image) >> 8] * 3)
                    if image.mode == "I;16"
                    else np.asarray(image.convert("RGBA"))[..., :3]
                )
            np.testing.assert_array_equal(ds[row]["image"], expected, path)
            np.testing.assert_array_equal(
                ds[[row]].map(CROPS[0]).column("image"),
                apply(expected[None].astype("u1"), CROPS[0]),
                path,
            )


def test_the_eval_pipeline_matches_the_reference_inputs(shared):
    ds = pf.load(shared / "imagenet-200/images")[:162:7].map(T.Resize(256))
    expected = np.load(shared / "reference/corruptions/inputs-224.npz")["input"]
    for example, wanted in zip(ds, expected, strict=True):
        top, left = ((side - 224) // 2 for side in example["image"].shape[:2])
        assert distance(example["image"][top : top + 224, left : left + 224], wanted) <= 1


def huge_png():
    data = bytearray(encoded(noise(2, 2, 3)))
    data[16:24] = struct.pack(">II", 13_000, 13_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_files_are_named_listed_and_skipped(tmp_path):
    good = encoded(photo(120, 130), "JPEG")
    claims = bytearray(good)
    at = good.index(b"\xff\xc0") + 5
    claims[at : at + 4] = b"\xea\x60\xea\x60"
    files = [good, good[:-600], b"", b"<html>", huge_png(), bytes(claims), good]
    reasons = {1: "truncated", 2: "is empty", 3: "not an image", 4: "limit", 5: "limit"}
    for k, data in enumerate(files):
        put(tmp_path / f"{k}.jpg", data)
    ds = pf.load(tmp_path).map(T.Crop(0, 0, 8, 8))
    for row, reason in reasons.items():
        with pytest.raises(pf.DataError, match=rf"row 1 \(.*{row}\.jpg, row {row} .*{reason}"):
            list(pf.Loader(ds[[0, row]], 2, threads=1))
    assert told("5 rows cannot be read", tmp_path, skip_bad=True).indices.tolist() == [0, 6]
    put(tmp_path / "2.jpg", good)
    told("4 rows cannot be read", tmp_path, skip_bad=True)


def test_mixed_sizes(tmp_path):
    for k, size in enumerate([(40, 50), (30, 20)]):
        save(tmp_path / f"{k}.jpg", photo(*size))
    ds = pf.load(tmp_path)
    with pytest.raises(pf.DataError, match=r"1\.jpg.*T\.Resize"):
        pf.Loader(ds, 2).peek()
    with pytest.raises(pf.DataError, match=r"1\.jpg.*smaller than the crop: 30 x 20"):
        pf.Loader(ds.map(T.RandomCrop(25)), 2).peek()
    assert [batch["image"].shape[1] for batch in pf.Loader(ds, 1)] == [40, 30]
    chain = T.RandomFlip(1), T.Apply(np.copy), T.Solarize(), T.Resize((8, 8))
    expected = [apply(pillow(tmp_path / f"{k}.jpg")[None], chain)[0] for k in (0, 1)]
    np.testing.assert_array_equal(ds.map(chain).column("image"), expected)


def test_progressive_files_reach_the_compiled_decoder_once_one_is_met(tmp_path, monkeypatch):
    monkeypatch.delattr("pixfeed.ops.decoding.decode")  # Pillow's turn would fail
    files = [encoded(photo(40, 50), "JPEG", progressive=bool(k % 2)) for k in range(4)]
    paths = [put(tmp_path / f"{k}.jpg", data) for k, data in enumerate(files)]
    ds = pf.from_arrays(image=pf.files(paths)).map(T.CenterCrop((40, 50)))
    for batch, data in zip(pf.Loader(ds, 1), files, strict=True):
        assert (batch["image"][0] == pillow(data)).all()
