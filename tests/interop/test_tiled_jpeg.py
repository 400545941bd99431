"""Tiled packs, as other decoders see them."""

import json

import numpy as np
import pytest
from helpers import encoded, photo, pillow, save

import pixfeed as pf

pytestmark = pytest.mark.kernels


def test_a_tiled_pack_is_plain_jpeg_to_any_decoder(tmp_path):
    import tensorflow as tf

    for k, size in enumerate([(300, 417), (150, 99)]):
        save(tmp_path / "in" / f"{k}.png", photo(*size))
    pf.pack(pf.load(tmp_path / "in"), tmp_path / "out", codec="jpeg", max_side=200, quality=90)
    files = json.loads((tmp_path / "out/manifest.json").read_text())["shards"][0]["files"]["image"]
    blob, ends = (np.load(tmp_path / "out" / files[role]["name"]) for role in ("data", "ends"))
    first, second = (part.tobytes() for part in np.split(blob, ends[:-1]))
    assert pillow(first).shape == tf.io.decode_jpeg(first).shape == (144, 200, 3)
    np.testing.assert_array_equal(pf.load(tmp_path / "out")[0]["image"], pillow(first))
    np.testing.assert_array_equal(
        pillow(second), pillow(encoded(photo(150, 99), "JPEG", quality=90))
    )
