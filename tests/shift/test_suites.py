"""Suites, written sets and their scores."""

import numpy as np
import pytest
from helpers import noise, same_batches, save
from support.shift import linear

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.shift import CORRUPTIONS, corrupt
from pixfeed.shift.tables import ALEXNET

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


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
