"""What is transparent is laid on a background, as Pillow's `alpha_composite` does it."""

import io
import json

import numpy as np
import pytest
from helpers import encoded, laid_on, noise, pillow, put
from PIL import Image

import pixfeed as pf

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")]
LAYER = noise(12, 13, 4)


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def drawing(level, side=8):
    """A stroke that shows only in alpha."""
    layer = np.full((side, side, 4), (level, level, level, 0), "u1")
    layer[2:6, 4, 3] = 255
    return layer


FILES = {
    "rgba.png": encoded(LAYER),
    "grey.png": saved(Image.fromarray(LAYER[..., :2]), "PNG"),
    "palette.png": saved(Image.fromarray(LAYER).quantize(9), "PNG"),
    "key.png": encoded(LAYER[..., :3] & 128, transparency=(0, 128, 0)),
    "lossless.webp": encoded(LAYER, "WEBP", lossless=True),
    "lossy.webp": encoded(LAYER, "WEBP"),
    "key.gif": saved(Image.fromarray(LAYER[..., :3]).quantize(9), "GIF", transparency=2),
}


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_transparency(tmp_path, name):
    path = put(tmp_path / name, file := FILES[name])
    assert (laid_on(file) != pillow(file)).any()
    for options, expected in (
        ({}, laid_on(file)),
        ({"background": "teal"}, laid_on(file, "teal")),
        ({"background": "ignore"}, pillow(file)),
        ({"channels": 1}, np.atleast_3d(Image.fromarray(laid_on(file)).convert("L"))),
        ({"channels": 4}, np.asarray(Image.open(io.BytesIO(file)).convert("RGBA"))),
    ):
        np.testing.assert_array_equal(pf.load(path, **options)[0]["image"], expected)
        listed = pf.from_arrays(image=pf.files([path], **options))
        np.testing.assert_array_equal(listed[0]["image"], expected)


def test_every_level_under_every_alpha(tmp_path):
    level, alpha = np.indices((256, 256), "u1")
    path = put(tmp_path / "a.png", file := encoded(np.dstack([level, level, ~level, alpha])))
    for colour in ((255, 255, 255), (0, 77, 200)):
        found = pf.load(path, background=colour)[0]["image"]
        np.testing.assert_array_equal(found, laid_on(file, colour))


def test_the_fourth_band_of_a_tiff_is_no_transparency(tmp_path):
    path = put(tmp_path / "a.tif", encoded(LAYER, "TIFF"))
    np.testing.assert_array_equal(pf.load(path)[0]["image"], LAYER[..., :3])


@pytest.mark.parametrize("kind", ["PNG", "WEBP"])
def test_a_drawing_that_white_would_hide_is_refused(tmp_path, kind):
    path = put(tmp_path / f"a.{kind.lower()}", file := encoded(drawing(255), kind, lossless=True))
    with pytest.raises(pf.DataError, match=r"a\.(png|webp).*background='gray'"):
        pf.load(path)[0]
    for colour in ("gray", "white"):
        found = pf.load(path, background=colour)[0]["image"]
        np.testing.assert_array_equal(found, laid_on(file, colour))


def test_a_blank_image_or_a_blank_crop_hides_nothing(tmp_path):
    layers = [drawing(0, 120), np.zeros((120, 120, 4), "u1"), np.full((120, 120, 4), 255, "u1")]
    for k, layer in enumerate(layers):
        put(tmp_path / f"{k}.png", encoded(layer))
    ds = pf.load(tmp_path)
    np.testing.assert_array_equal(ds[0]["image"][..., 0], 255 - layers[0][..., 3])
    assert (ds.map(pf.transforms.CenterCrop(16)).column("image") == 255).all()


@pytest.mark.parametrize("format", ["store", "tfrecord"])
def test_a_pack_keeps_each_rows_background(tmp_path, format):
    path = put(tmp_path / "a.png", file := FILES["rgba.png"])
    parts = [pf.from_arrays(image=pf.files([path], background=it)) for it in (None, "red")]
    pf.pack(pf.concat(parts), tmp_path / "pack", format=format)
    expected = [laid_on(file), laid_on(file, "red")]
    np.testing.assert_array_equal(pf.load(tmp_path / "pack").column("image"), expected)


@pytest.mark.parametrize("format", ["store", "tfrecord"])
def test_a_store_that_names_no_background_drops_alpha(tmp_path, format):
    path = put(tmp_path / "a.png", FILES["rgba.png"])
    pf.pack(pf.from_arrays(image=pf.files([path])), tmp_path / "pack", format=format)
    manifest = json.loads((tmp_path / "pack/manifest.json").read_text())
    del manifest["columns"]["image"]["conversion"]
    put(tmp_path / "pack/manifest.json", json.dumps(manifest))
    np.testing.assert_array_equal(pf.load(tmp_path / "pack")[0]["image"], LAYER[..., :3])


def test_a_background_must_be_a_colour(tmp_path):
    path = put(tmp_path / "a.png", FILES["rgba.png"])
    for background in ("clear", (1, 2), 256):
        with pytest.raises(pf.ConfigError, match="background"):
            pf.load(path, background=background)
