"""Ensembles, temperature, intervals, merging and the plots of a calibration study."""

import numpy as np
import pytest
from helpers import noise
from scipy import special, stats

import pixfeed as pf
from pixfeed import transforms as T

WEIGHTS = np.random.default_rng(0).normal(size=(48, 4))


def logits(images):
    return (
        np.float64(images).reshape(len(images), -1)[..., None] / 255 * WEIGHTS - WEIGHTS / 2
    ).sum(1)


@pytest.fixture
def data():
    images = noise(900, 4, 4, 3)
    labels = (logits(images) + np.random.default_rng(1).gumbel(size=(900, 4))).argmax(1)
    return pf.from_arrays(image=images, label=labels).with_classes(list("abcd"))


def study(data, **options):
    suite = pf.shift.suite(
        data[:101], types=["contrast", "gaussian_noise"], severities=[1, 5], rolls=[1, 2],
        rotations=[30], ood={"dark": data[:53].map(T.Solarize(60))},
        natural={"half": data[data.column("label") % 2 == 1][:40].with_info(category_ids=[1, 3])},
    )  # fmt: skip
    return pf.shift.evaluate(logits, suite, logits=True, keep_probabilities=True, **options)


def test_an_ensemble_is_the_mean_of_its_members_probabilities(data):
    def members(images):
        return np.stack([logits(images), -3 * logits(images)])

    report = pf.shift.evaluate(
        members, {"clean": data}, logits=True, keep_probabilities=True, shuffle=True
    )
    wanted = special.softmax(members(data.column("image")), axis=2).mean(0)
    rows, labels, probabilities = report.examples("clean")
    np.testing.assert_allclose(probabilities, wanted)
    assert rows.tolist() == list(range(900)) and (labels == data.column("label")).all()
    assert report["clean"].entropy == pytest.approx(stats.entropy(wanted, axis=1).mean())


def test_the_fitted_temperature_has_the_least_nll(data):
    def sure(images):
        return 3 * logits(images)

    found = pf.shift.fit_temperature(sure, data, logits=True)
    grid, true = np.linspace(1, 6, 1001), (np.arange(900), data.column("label"))
    losses = [
        -special.log_softmax(sure(data.column("image")) / t, axis=1)[true].mean() for t in grid
    ]
    assert found == pytest.approx(grid[np.argmin(losses)], abs=0.005) and 2.5 < found < 3.5
    report = pf.shift.evaluate(sure, {"clean": data}, logits=True, temperature=found)
    assert report["clean"].nll == pytest.approx(min(losses), abs=1e-5)


def test_intervals_are_scipys(data):
    report = pf.shift.evaluate(logits, {"clean": data}, logits=True, keep_probabilities=True)
    _, labels, probs = report.examples("clean")
    right, top = probs.argmax(1) == labels, probs.max(1)

    def ece(right, top):
        gaps = stats.binned_statistic(top, top - right, "sum", 15, (0, 1)).statistic
        return np.abs(gaps).sum() / len(top)

    for metric, statistic in (("accuracy", lambda right, _: right.mean()), ("ece", ece)):
        wanted = stats.bootstrap(
            (right * 1.0, top),
            statistic,
            paired=True,
            n_resamples=1500,
            method="percentile",
            random_state=0,
        )
        assert report.interval("clean", metric) == pytest.approx(
            tuple(wanted.confidence_interval), abs=0.005
        )


@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_ranks_merge_through_json_to_exactly_one_process(data, tmp_path, remainder):
    whole = study(data)
    for rank in range(3):
        study(data, batch_size=7, rank=rank, world_size=3, remainder=remainder).to_json(
            tmp_path / f"{rank}.json"
        )
    parts = [pf.shift.Report.from_json(tmp_path / f"{rank}.json") for rank in (2, 0, 1)]
    merged = pf.shift.Report.merge(parts)
    assert dict(merged) == dict(whole) and merged["dark"].auroc and "rank 2 of 3" in repr(parts[0])
    assert merged.interval("roll_1", "nll") == whole.interval("roll_1", "nll")
    with pytest.raises(pf.ConfigError, match="each rank's report once"):
        pf.shift.Report.merge(parts[:2])
    whole.to_json(tmp_path / "whole.json")
    assert dict(pf.shift.Report.from_json(tmp_path / "whole.json")) == dict(whole)


def test_a_natural_shift_is_scored_on_its_own_classes(data):
    half = data[data.column("label") % 2 == 1][:40]
    wanted = special.softmax(logits(half.column("image"))[:, [1, 3]], axis=1)
    result = study(data)["half"]
    assert result.accuracy == (2 * wanted.argmax(1) + 1 == half.column("label")).mean()
    assert result.confidence == pytest.approx(wanted.max(1).mean())


def pets(labels, classes=("cat", "dog", "fox")):
    images = np.zeros((len(labels), 32, 32, 3), "u1")
    return pf.from_arrays(image=images, label=labels).with_classes(classes)


def dog_then_fox(images):
    return np.tile([0.1, 0.6, 0.3], (len(images), 1))


def test_a_natural_shift_is_scored_on_its_class_list_and_not_on_its_rows():
    natural = {
        "same list": pets([0, 0]),
        "no list": pets([0, 0], None),
        "shorter list": pets([1, 1], ["fox", "cat"]),
        "chosen": pets([0, 0], ["fox", "dog", "cat"]).with_info(category_ids=[0, 2]),
    }
    suite = pf.shift.suite(pets([0, 1, 2]), types=[], natural=natural)
    report = pf.shift.evaluate(dog_then_fox, suite)
    assert [report[name].accuracy for name in natural] == [0, 0, 0, 1]
    assert [report[name].confidence for name in natural] == pytest.approx([0.6, 0.6, 0.75, 0.75])
    unnamed = pf.shift.suite(pets([0, 1, 2], None), types=[], natural=natural)
    with pytest.raises(pf.ConfigError, match="'shorter list' has 2 classes and the model has 3"):
        pf.shift.evaluate(dog_then_fox, unnamed)


def test_sets_in_a_plain_dict_are_matched_by_name():
    sets = {"clean": pets([1]), "other": pets([0], ["dog", "cat"])}
    assert pf.shift.evaluate(dog_then_fox, sets)["other"].accuracy == 1


def test_as_tuple_is_refused_with_the_reason():
    with pytest.raises(pf.ConfigError, match=r"predict is given the images alone$"):
        pf.shift.evaluate(dog_then_fox, {"clean": pets([1])}, as_tuple=True)


def test_a_class_of_minus_one_is_never_passed_over():
    signs = pets([-1, 1, 1, -1], None)
    with pytest.raises(pf.ConfigError, match="numbered from 0"):
        pf.shift.evaluate(dog_then_fox, {"clean": signs})
    numbered = signs.with_columns(label=np.unique(signs.column("label"), return_inverse=True)[1])
    assert pf.shift.evaluate(dog_then_fox, {"clean": numbered})["clean"].accuracy == 0.5
    assert pf.shift.evaluate(dog_then_fox, {"clean": pets([-1, 1])})["clean"].accuracy == 1


def test_floats_and_loaders_make_suites(data):
    floats, options = pf.Loader(data[:9].map(T.ToFloat()), 4), {"types": ["fog"], "severities": [3]}
    own, plain = (
        pf.shift.suite(it, **options)["fog_3"].column("image") for it in (floats, data[:9])
    )
    np.testing.assert_allclose(own, plain / 255, atol=1e-6)
    assert pf.shift.evaluate(logits, {"clean": floats}, logits=True)["clean"].rows == 9
    with pytest.raises(pf.ConfigError, match="Normalise after the shift"):
        pf.shift.suite(data.map(T.Normalize(0.5, 0.2)))


def test_the_plots_show_every_kind_of_set_and_every_model(data, tmp_path):
    reports = {"plain": study(data), "$oft$": study(data, temperature=3)}
    figure = pf.shift.compare(reports, tmp_path / "scores.png", ["nll"])
    assert [axes.get_xlabel().split(" ")[0] for axes in figure.axes] == [
        "Severity",
        "Roll",
        "Rotation",
        "",
    ]
    wanted = [reports["$oft$"][name].nll for name in ("clean", "roll_1", "roll_2")]
    assert figure.axes[1].lines[1].get_ydata().tolist() == wanted
    _, labels, probs = reports["plain"].examples("clean")
    accuracy = reports["plain"].plot_confidence(sets=["clean"]).axes[0].lines[0]
    assert accuracy.get_ydata()[25] == (probs.argmax(1) == labels)[probs.max(1) > 0.5].mean()
    clean, dark = reports["plain"].plot_entropy().axes[0].lines
    counts = np.histogram(stats.entropy(probs, axis=1), 50, (0, np.log(4)))[0]
    assert (clean.get_ydata()[::2] == counts / 101).all() and dark.get_ydata().any()
