"""Deep pixels are kept if asked for, and never lost in silence."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from helpers import noise, put
from PIL import Image
from scipy import ndimage
from support.reading import told

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")
T = pf.transforms


def deep(*shape):
    return np.random.default_rng(0).integers(0, 1 << 16, shape, np.uint16)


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
    told("dtype='uint16'", path)
    assert pf.load(path, dtype="uint8").assumptions == []
    np.testing.assert_array_equal(pf.load(path, dtype="uint16")[0]["image"], pixels, strict=True)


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
    if bands == 13:
        with pytest.raises(pf.DataError, match="a TIFF with 13 bands of 16 bits; pass dtype="):
            pf.load(tmp_path)[0]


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


def test_a_drawing_under_transparency_and_a_palette(tmp_path):
    drawing = np.zeros((8, 8, 4), "u1")
    drawing[2:6, 4, 3] = 255
    Image.fromarray(drawing).save(tmp_path / "a.png")
    told("background=", tmp_path)
    shown = pf.load(tmp_path, background="white", channels=1)[0]["image"]
    np.testing.assert_array_equal(shown[..., 0], 255 - drawing[..., 3])
    Image.fromarray(noise(8, 8, 4) | np.uint8([0, 0, 0, 200])).save(tmp_path / "a.png")
    assert pf.load(tmp_path).assumptions == []
    Image.fromarray(noise(8, 8, 3)).quantize(5).save(tmp_path / "a.png")
    told("not their indices", tmp_path, channels=1)


def test_a_sound_file_is_not_called_damaged(tmp_path):
    profile = np.random.default_rng(0).bytes(1_400_000)
    Image.new("RGB", (8, 8), (1, 2, 3)).save(tmp_path / "a.png", icc_profile=profile)
    assert pf.load(tmp_path)[0]["image"][0, 0].tolist() == [1, 2, 3]
    for head, kind in ((b"\0\0\0\x18ftypheic", "HEIC"), (b"version https://git-lfs", "Git LFS")):
        with pytest.raises(pf.DataError, match=rf"b\.jpg.* is a {kind}"):
            pf.load(put(tmp_path / "b.jpg", head + bytes(99)))[0]
    with pytest.raises(pf.DataError, match=r"scan\.dcm is a DICOM"):
        pf.load(put(tmp_path / "x/scan.dcm", bytes(128) + b"DICM").parent)
