"""Deep pixels keep their values, and are lost only if that is asked for."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from helpers import encoded, noise, put, save
from PIL import Image
from scipy import ndimage

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")
T = pf.transforms


def deep(*shape):
    return np.random.default_rng(0).integers(0, 1 << 16, shape, np.uint16)


def first(source, **options):
    return pf.load(source, **options)[0]["image"]


def pages(path, *images):
    first, *others = map(Image.fromarray, images)
    first.save(path, save_all=True, append_images=others)
    return path


def png(pixels):
    """Sixteen bits, which Pillow writes only for grey."""

    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    height, width, bands = pixels.shape
    head = struct.pack(">2I5B", width, height, 16, (0, 4, 2, 6)[bands - 1], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", head)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_sixteen_bit_png(tmp_path, bands):
    path = put(tmp_path / "a.png", png(pixels := deep(6, 7, bands)))
    listed = pf.from_arrays(image=pf.files([path]))[0]["image"]
    for found in (first(path), first(path, dtype="uint16"), listed):
        np.testing.assert_array_equal(found, pixels, strict=True)
    high = (pixels[..., [0, 1, 2] if bands > 2 else [0, 0, 0]] >> 8).astype("u1")
    np.testing.assert_array_equal(
        first(path, dtype="uint8", background="ignore"), high, strict=True
    )


def test_sixteen_bits_with_other_channels(tmp_path):
    path = put(tmp_path / "a.png", png(np.uint16([[[1000, 2000, 3000, 65535], [7, 8, 9, 0]]])))
    assert first(path, channels=3).tolist() == [[[1000, 2000, 3000], [65535] * 3]]
    assert first(path, background=0).tolist() == [[[1000, 2000, 3000], [0] * 3]]
    assert first(path, channels=1).tolist() == [[[1815], [65535]]]
    path = put(tmp_path / "b.pgm", b"P5 # a comment\n2 1 4095\n" + struct.pack(">2H", 7, 4000))
    assert first(path, channels=3).tolist() == [[[7] * 3, [4000] * 3]]


def test_a_deep_file_joins_bytes_only_with_its_content(tmp_path):
    plain = noise(16, 16, 1)
    ramp = np.arange(256, dtype="u2").reshape(16, 16, 1)
    for name in "abc":
        put(tmp_path / f"{name}.png", encoded(plain[..., 0]))
    for scale in (1, 256, 257):
        put(tmp_path / "d.png", png(ramp * scale))
        np.testing.assert_array_equal(pf.load(tmp_path)[3]["image"], ramp.repeat(3, axis=2))
    put(tmp_path / "d.png", png(ramp * 16))
    with pytest.raises(pf.DataError, match=r"d\.png.*0 to 4080.*dtype='uint16', channels=3"):
        pf.load(tmp_path)[3]
    wide = pf.load(tmp_path, dtype="uint16", channels=3).column("image")
    np.testing.assert_array_equal(wide[2:, ..., :1], [plain, ramp * 16])
    assert pf.load(tmp_path, dtype="uint8")[3]["image"].max() == 15


def test_a_dataset_takes_the_dtype_that_holds_its_files(tmp_path):
    images = [deep(4, 5), deep(4, 5).astype("f4") / 3, noise(4, 5)]
    for k, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"{k}.tif", image)
    found = pf.load(tmp_path).column("image")[..., 0]
    np.testing.assert_array_equal(found, np.float32(images), strict=True)
    tifffile.imwrite(tmp_path / "2.tif", noise(4, 5, 3))
    with pytest.raises(pf.DataError, match=r"2\.tif.*3 bands.*channels=3"):
        pf.load(tmp_path)[2]
    np.testing.assert_array_equal(pf.load(tmp_path, channels=3)[2]["image"], noise(4, 5, 3))


@pytest.mark.parametrize("shape", [(2, 6, 7), (3, 6, 7), (5, 6, 7), (2, 6, 7, 3)])
def test_the_pages_of_a_tiff_are_bands(tmp_path, shape):
    path = pages(tmp_path / "a.tif", *(stack := noise(*shape)))
    np.testing.assert_array_equal(first(path), np.dstack(stack), strict=True)
    with pytest.raises(pf.DataError, match=r"pages cannot become channels=1.*dtype='uint8'"):
        first(path, channels=1)
    page = np.broadcast_to(np.atleast_3d(stack[0]), (6, 7, 3))
    np.testing.assert_array_equal(first(path, dtype="uint8"), page)
    for name in "bc":
        pages(tmp_path / f"{name}.tif", stack[0])
    with pytest.raises(pf.DataError, match=rf"a\.tif.*{len(stack)} pages.*dtype='uint8'"):
        first(tmp_path)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_tiff_is_turned_upright_whatever_its_compression(tmp_path, orientation):
    stored = noise(5, 5, 3)
    for kind in ("raw", "tiff_lzw"):
        path = tmp_path / f"{kind}.tif"
        Image.fromarray(stored).save(path, compression=kind, tiffinfo={274: orientation})
    upright = first(tmp_path / "tiff_lzw.tif")
    assert not np.array_equal(upright, stored)
    for exif in (True, False):  # the tag is TIFF's own, which Pillow always follows
        assert np.array_equal(first(tmp_path / "raw.tif", exif=exif), upright)


def test_only_smaller_copies_are_left_out_of_a_tiff(tmp_path):
    image = noise(40, 60, 3)
    pyramid = pages(tmp_path / "a.tif", image, image[::2, ::2], image[:9, :9])
    np.testing.assert_array_equal(first(pyramid), image)
    with pytest.raises(pf.DataError, match="2 pages differ in size"):
        first(pages(tmp_path / "b.tif", image, noise(60, 40, 3)))


@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
def test_deep_files_survive_packing(tmp_path, dtype):
    images = [deep(4, side, 1).astype(dtype) for side in (5, 6)]
    (folder := tmp_path / "files").mkdir()
    for k, image in enumerate(images):
        tifffile.imwrite(folder / f"{k}.tif", image[..., 0])
    pf.pack(pf.load(folder), tmp_path / "pack")
    for row, image in zip(pf.load(tmp_path / "pack"), images, strict=True):
        np.testing.assert_array_equal(row["image"], image, strict=True)


@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("bands, dtype", [(1, "f4"), (1, "i2"), (3, "u2"), (13, "u2"), (5, "f4")])
def test_tiff_of_any_depth_and_bands(tmp_path, bands, dtype, planar):
    pixels = (deep(6, 7, bands) - 30_000.5 * (dtype != "u2")).astype(dtype)
    stored = pixels.transpose(2, 0, 1) if planar == "separate" else pixels
    options = {"planarconfig": planar, "photometric": "rgb" if bands == 3 else "minisblack"}
    tifffile.imwrite(tmp_path / "a.tif", stored.squeeze(), **(options if bands > 1 else {}))
    np.testing.assert_array_equal(pf.load(tmp_path, dtype="float32")[0]["image"], pixels)
    if dtype != "u2":
        with pytest.raises(pf.DataError, match=r"a\.tif.*uint16 cannot hold"):
            pf.load(tmp_path, dtype="uint16")
    np.testing.assert_array_equal(first(tmp_path), pixels, strict=True)


@pytest.mark.kernels
def test_sixteen_bits_go_through_geometry_and_values():
    images = deep(2, 12, 16, 13)
    ds = pf.from_arrays(image=images)
    small = ds.map(T.RandomFlip(1), T.Resize((5, 7))).column("image")
    plane = Image.fromarray(images[1, :, ::-1, 12].astype("f4")).resize(
        (7, 5), Image.Resampling.BILINEAR
    )
    assert small.dtype == np.uint16 and np.abs(small[1, ..., 12] - np.asarray(plane)).max() <= 0.6
    moved = ds.map(T.Affine(translate=(0.5, 0))).column("image")
    expected = ndimage.shift(images.astype(float), (0, -0.5, 0, 0), order=1, mode="nearest")
    assert np.abs(moved - expected).max() <= 0.6
    np.testing.assert_array_equal(ds.map(T.Cast("float32")).column("image"), images)
    np.testing.assert_allclose(
        ds.map(T.Normalize(0.5, 0.5)).column("image"), images / 32767.5 - 1, atol=1e-6
    )
    signed = pf.from_arrays(image=images.astype("i2"))
    np.testing.assert_array_equal(
        signed.map(T.Cast("float32")).column("image"), images.astype("i2")
    )


def test_a_palette_in_voc_colours_gives_ids_as_one_channel(tmp_path):
    mask = Image.fromarray(ids := np.uint8([[0, 1], [2, 3]]))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    mask.save(path := tmp_path / "a.png")
    np.testing.assert_array_equal(first(path, channels=1)[..., 0], ids)
    np.testing.assert_array_equal(first(path, channels=1, dtype="uint8")[..., 0], mask.convert("L"))
    (drawing := Image.fromarray(noise(8, 8, 3)).quantize(5)).save(path)
    np.testing.assert_array_equal(first(path, channels=1)[..., 0], drawing.convert("L"))


def test_a_sound_file_is_not_called_damaged(tmp_path):
    profile = np.random.default_rng(0).bytes(1_400_000)
    Image.new("RGB", (8, 8), (1, 2, 3)).save(tmp_path / "a.png", icc_profile=profile)
    assert pf.load(tmp_path)[0]["image"][0, 0].tolist() == [1, 2, 3]
    for head, kind in ((b"\0\0\0\x18ftypheic", "HEIC"), (b"version https://git-lfs", "Git LFS")):
        with pytest.raises(pf.DataError, match=rf"b\.jpg.* is a {kind}"):
            pf.load(put(tmp_path / "b.jpg", head + bytes(99)))[0]
    with pytest.raises(pf.DataError, match=r"scan\.dcm is a DICOM"):
        pf.load(put(tmp_path / "x/scan.dcm", bytes(128) + b"DICM").parent)


def test_a_picture_of_bytes_among_deep_ones_needs_a_dtype(tmp_path):
    for k in range(3):
        save(
            tmp_path / f"{k}.png",
            np.full((4, 4), 40_000, "u2") if k else np.full((4, 4), 200, "u1"),
        )
    with pytest.raises(pf.DataError, match=r"0\.png.*another scale"):
        pf.load(tmp_path)[0]
    assert pf.load(tmp_path, dtype="uint16")[0]["image"].max() == 200
