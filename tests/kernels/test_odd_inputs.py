import numpy as np
import pytest
from helpers import apply, encoded, noise, pillow, put

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("options", [{}, {"subsampling": 0, "restart_marker_blocks": 3}])
def test_a_flipped_bit_gives_pillows_pixels_or_an_error(tmp_path, options):
    sound = encoded(noise(104, 104, 3) // 128 * 255, "JPEG", quality=75, **options)
    rng, files = np.random.default_rng(0), []
    for k in range(300):
        data = bytearray(sound)
        data[rng.integers(2, len(data) if k % 3 else 620)] ^= 1 << rng.integers(8)
        files.append(put(tmp_path / f"{k:03}.jpg", bytes(data)))
    ds, compared = pf.load(tmp_path), 0
    for k, file in enumerate(files):
        try:
            whole = ds[k]["image"]
        except pf.DataError:
            continue
        np.testing.assert_array_equal(whole, pillow(file))
        if min(whole.shape[:2]) > 70:
            crop = ds[k : k + 1].map(T.Crop(40, 40, 30, 30))[0]["image"]
            np.testing.assert_array_equal(crop, whole[40:70, 40:70])
            compared += 1
    assert compared > 200


def test_float16_equals_numpys_at_every_boundary():
    halves = np.arange(0x7C01, dtype="u2").view("f2").astype("f8")
    ties = np.append((halves[:-2] + halves[1:-1]) / 2, [65520, 1e30, 1e-30]).astype("f4")
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    values = np.append([values, -values], np.nan).astype("f4").reshape(1, 1, -1, 1)
    with np.errstate(over="ignore"):
        expected = values.astype("f2")
    np.testing.assert_array_equal(apply(values, T.Cast("float16")).view("u2"), expected.view("u2"))


@pytest.mark.parametrize("shape", [(1, 2, 40_000, 3), (1, 40_000, 2, 1)])
def test_fog_repeats_its_cloud_along_a_long_thin_image(shape):
    foggy = pf.shift.corrupt(np.full(shape, 128, "u1"), "fog", 5, family="imagenet")[0, ..., 0]
    line = foggy[0] if shape[1] == 2 else foggy[:, 0]
    assert np.ptp(line) > 20 and np.abs(np.diff(line.astype(int))).max() < 12
    np.testing.assert_array_equal(line[:1024], line[1024:2048])
