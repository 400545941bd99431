"""The corruptions, beside the original code's outputs, Pillow and SciPy."""

import csv
import shutil

import numpy as np
import pytest
from helpers import distance, encoded, noise, photo, pillow
from PIL import Image
from scipy import ndimage, stats

import pixfeed as pf
from pixfeed.shift import CORRUPTIONS, corrupt

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
DETERMINISTIC = (
    "defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression",
    "gaussian_blur", "saturate",
)  # fmt: skip


@pytest.mark.parametrize("size", [32, 224])
def test_deterministic_types_match_the_original_pixels(shared, size):
    reference = dict(np.load(shared / f"reference/corruptions/pixels-{size}.npz"))
    images = reference.pop("input")
    assert len(reference) == 8
    for name, expected in reference.items():
        assert distance([corrupt(images, name, level) for level in range(1, 6)], expected) <= 1, (
            name
        )


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_statistics_match_the_original(shared, cifar, server, monkeypatch, name):
    shutil.copytree(shared / "frost", server.root / "frost")
    monkeypatch.setenv("PIXFEED_MIRROR", server.url)
    inputs = {
        "32": cifar["image"][:500],
        "224": np.load(shared / "reference/corruptions/inputs-224.npz")["input"],
    }
    with open(shared / "reference/corruptions/stats.tsv") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["type"] == name]
    assert len(rows) == 10
    for row in rows:
        x = np.concatenate([inputs[row["size"]]] * 3)
        y = corrupt(x, name, int(row["severity"])).astype(np.int16)
        rough = abs(np.diff(y, axis=1)).mean() + abs(np.diff(y, axis=2)).mean()
        for key, value in {
            "shift": (y - x).mean(),
            "abs": abs(y - x).mean(),
            "rough": rough,
        }.items():
            allowed = 5 * float(row[f"{key}_se"]) * np.sqrt(1 + int(row["repeats"]) / 3) + 0.1
            assert abs(value - float(row[f"{key}_mean"])) <= allowed, (key, row)


@pytest.mark.kernels
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_any_image_is_taken_and_seeds_hold(frost, name):
    for shape in [(1, 1, 3), (2, 5, 1), (9, 3, 3), (33, 70, 1), (70, 310, 3)]:
        x = np.stack([np.zeros(shape, "u1"), np.full(shape, 255, "u1"), noise(*shape)])
        for family in ("cifar", "imagenet"):
            for severity in (0.3, 1, 3.5, 5):
                made = corrupt(x, name, severity, 4, family=family)
                assert made.shape == x.shape and made.dtype == np.uint8
                np.testing.assert_array_equal(made, corrupt(x, name, severity, 4, family=family))
    x = photo(48, 40)[None].repeat(40, 0)
    changes = [
        np.abs(corrupt(x, name, severity) - x.astype(int)).mean() for severity in (0, 0.1, 1)
    ]
    mild = np.abs(corrupt(x, name, 0.9, family="imagenet") - x.astype(int)).mean()
    assert changes[0] == 0 and changes[1] < changes[2] and mild > 0
    differs = (corrupt(x, name, 3, seed=1) != corrupt(x, name, 3, seed=2)).any()
    assert differs == (name not in DETERMINISTIC)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(45, 70, 3), (18, 23, 3), (3, 4, 3), (21, 30, 1)])
def test_against_pillow_and_scipy_on_other_shapes(shape):
    x, (height, width, channels) = np.ascontiguousarray(photo(*shape[:2])[..., : shape[2]]), shape
    for quality in (7, 85):
        expected = pillow(encoded(x, "JPEG", quality=quality))[..., :channels]
        np.testing.assert_array_equal(corrupt(x, "jpeg_compression", value=quality), expected)
    blurred = ndimage.gaussian_filter(x.astype(float), (2, 2, 0), mode="nearest")
    assert distance(corrupt(x, "gaussian_blur", value=2), np.floor(blurred)) <= 1
    small = Image.fromarray(x[..., 0]).resize((int(width * 0.6), int(height * 0.6)), Image.BOX)
    np.testing.assert_array_equal(
        corrupt(x, "pixelate", value=0.6)[..., 0], small.resize((width, height), Image.BOX)
    )
    np.testing.assert_array_equal(
        corrupt(x, "contrast", 2, jpeg=True),
        corrupt(corrupt(x, "contrast", 2), "jpeg_compression", value=85),
    )


@pytest.mark.parametrize(("level", "photons"), [(40, 12), (200, 12), (30, 250), (180, 60)])
def test_shot_noise_is_poisson(level, photons):
    made = corrupt(np.full((200, 200, 3), level, "u1"), "shot_noise", value=photons).ravel()
    counts = np.arange(photons)
    found = [(made <= int(count / photons * 255 + 1e-6)).mean() for count in counts]
    assert distance(found, stats.poisson.cdf(counts, level / 255 * photons)) < 0.006


def test_families_fractions_values_and_draws():
    grey = np.full((600, 1, 1, 3), 100, "u1")
    assert (
        corrupt(grey, "brightness", 1).max() == 112
        and corrupt(np.full((65, 65), 100, "u1"), "brightness", 1).max() == 125
    )
    np.testing.assert_array_equal(
        corrupt(grey, "brightness", 4.5), corrupt(grey, "brightness", value=0.25)
    )
    drawn = corrupt(grey, "brightness", (1, 3))
    assert (drawn.min(), drawn.max()) == (112, 138)
    assert 0.43 < (corrupt(grey, ["brightness", "contrast"], 5) == 100).mean() < 0.57


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "fogg", "severity": 1}, "gaussian_noise.*Did you mean 'fog'"),
        ({"name": "fog", "severity": 6}, "severity"),
        ({"name": "fog"}, "exactly one"),
        ({"name": "fog", "severity": 1, "value": (1, 2)}, "exactly one"),
        ({"name": "fog", "value": 1}, r"\(amount, decay\)"),
        ({"name": "gaussian_blur", "value": 1e9}, "value's sigma"),
        ({"name": "fog", "severity": 1, "images": np.zeros((4, 4, 3))}, "needs uint8"),
        ({"name": "fog", "severity": 1, "images": noise(9, 9, 4)}, "1 or 3 channels"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(pf.ConfigError, match=message):
        corrupt(**{"images": noise(4, 4, 3)} | options)
