import csv
import json
import shutil

import numpy as np
import pytest
from helpers import distance, encoded, noise, photo, pillow, same_batches, save
from PIL import Image
from scipy import ndimage, stats
from sklearn import metrics

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.shift import CORRUPTIONS, corrupt
from pixfeed.shift.tables import ALEXNET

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


def test_suite(ds, tmp_path):
    assert [len(pf.shift.suite(ds, types=count)) for count in (15, 16, 19)] == [76, 81, 96]
    sets = pf.shift.suite(
        ds, types=["shot_noise"], severities=[2], rolls=[3], rotations=[180], ood={"other": ds}
    )
    assert list(sets) == ["clean", "shot_noise_2", "roll_3", "rotate_180", "other"]
    loader = pf.Loader(sets["shot_noise_2"], 20)
    same_batches(list(loader), loader)
    np.testing.assert_array_equal(
        sets["rotate_180"].column("image"), ds.column("image")[:, ::-1, ::-1]
    )
    large = ds[:1].map(T.Resize((70, 70)))
    expected = corrupt(large.column("image"), "contrast", 1, jpeg=True)
    np.testing.assert_array_equal(pf.shift.suite(large)["contrast_1"].column("image"), expected)
    save(tmp_path / "a.png", noise(5, 5, 3))
    save(tmp_path / "b.png", noise(6, 5, 3))
    with pytest.raises(pf.ConfigError, match="mixed sizes"):
        pf.shift.suite(pf.load(tmp_path))


@pytest.mark.parametrize("layout", ["store", "npy", "folders"])
def test_written_sets_read_back_as_stored(ds, tmp_path, layout):
    ds = ds[ds.column("label").argsort(kind="stable")].with_classes(list("abcde"))
    types = ["fog", "contrast"]
    pf.shift.write(ds, tmp_path / "c", layout=layout, types=types)
    computed = pf.shift.suite(ds, types=types)
    stored = pf.shift.suite(ds, types=types, stored=tmp_path / "c")
    assert (computed.shifts["fog_2"].origin, stored.shifts["fog_2"].origin) == (
        "computed",
        "stored",
    )
    same_batches((d.read() for d in stored.values()), (d.read() for d in computed.values()))


def linear(images):
    return (images.reshape(len(images), -1)[:, :15] - 0.5) @ np.random.default_rng(0).normal(
        0, 2, (15, 5)
    )


def test_metrics_match_scikit_learn(ds, tmp_path):
    sets = pf.shift.suite(
        ds, types=["fog"], ood={"=cmd": ds.map(T.ColorJitter((0.5, 0.5)), seed=0)}
    )
    report = pf.shift.evaluate(
        linear, sets, transforms=T.ToFloat(), batch_size=16, logits=True, remainder="pad"
    )
    probs = {k: np.exp(linear(v.map(T.ToFloat()).column("image"))) for k, v in sets.items()}
    probs, labels = {k: v / v.sum(1, keepdims=True) for k, v in probs.items()}, ds.column("label")
    p, found = probs["fog_3"], report["fog_3"]
    top, right = p.max(1), p.argmax(1) == labels
    ece = sum(abs((top - right)[np.ceil(top * 15) == k].sum()) for k in range(16)) / 50
    expected = (
        right.mean(),
        metrics.log_loss(labels, p),
        metrics.brier_score_loss(labels, p),
        ece,
        stats.entropy(p, axis=1).mean(),
    )
    assert (found.accuracy, found.nll, found.brier, found.ece, found.entropy) == pytest.approx(
        expected, abs=1e-6
    )
    auroc = metrics.roc_auc_score(
        [1] * 50 + [0] * 50, np.r_[probs["clean"].max(1), probs["=cmd"].max(1)]
    )
    assert (
        report["=cmd"].auroc == pytest.approx(auroc)
        and report["=cmd"].accuracy is report.mce is None
    )
    report.to_csv(tmp_path / "r.csv")
    report.to_json(tmp_path / "r.json")
    assert (tmp_path / "r.csv").read_text().splitlines()[-1].startswith("'=cmd,ood")
    assert json.loads((tmp_path / "r.json").read_text())["sets"][3][
        "nll"
    ] == found.nll and "computed" in str(report)
    report.plot(tmp_path / "a.png")
    report.plot_reliability(tmp_path / "b.png")
    assert pillow(tmp_path / "a.png").std() > 5 < pillow(tmp_path / "b.png").std()


def test_mce_by_hand(frost):
    ds = pf.from_arrays(image=noise(4, 66, 66, 3), label=[0, 0, 0, 1])
    report = pf.shift.evaluate(lambda images: np.eye(1000)[[0] * len(images)], pf.shift.suite(ds))
    assert report.mean_error == 0.25 and report.relative_mce == 0
    assert report.mce == pytest.approx(np.mean([0.25 / ALEXNET[name] for name in CORRUPTIONS[:15]]))


def test_a_wrong_predict_is_caught(ds):
    sets = {"clean": ds.with_classes(list("abcde"))}
    for predict, message in [
        (linear, "logits=True"),
        (lambda x: np.full((len(x), 4), 0.25), "5 classes"),
        (lambda x: np.full((len(x), 5), np.nan), "NaN"),
    ]:
        with pytest.raises(pf.ConfigError, match=message):
            pf.shift.evaluate(predict, sets)
