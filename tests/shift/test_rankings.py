"""OOD scores, risk against coverage, and the kinds of ECE, against hand-worked values."""

import numpy as np
import pytest
from helpers import ROOT

import pixfeed as pf
from pixfeed.shift.result import METRICS, OOD_METRICS
from pixfeed.shift.suites import Shift, Suite


def rows_of(outputs, labels=None):
    """A dataset whose images are the model's outputs."""
    images = np.array(outputs, np.float64)[:, None, None]
    return pf.from_arrays(image=images, **({} if labels is None else {"label": labels}))


def predict(images):
    return images[:, 0, 0]


def test_calibration_and_risk_by_hand():
    probs = [[0.9, 0.1], [0.2, 0.8], [0.7, 0.3], [0.4, 0.6]]
    result = pf.shift.evaluate(predict, {"clean": rows_of(probs, [0, 0, 0, 1])}, bins=2)["clean"]
    # From the most confident down, the rows are right, wrong, right and right.
    assert result.risks[24::25] == pytest.approx([0, 1 / 2, 1 / 3, 1 / 4])
    assert result.aurc == pytest.approx((1 / 2 + 1 / 3 + 1 / 4) / 4)
    assert result.adaptive_ece == pytest.approx((abs(1.3 - 2) + abs(1.7 - 1)) / 4)
    first, second = abs(0.6 - 1) + abs(1.6 - 2), abs(0.4 - 0) + abs(1.4 - 1)
    assert result.classwise_ece == pytest.approx((first + second) / 2 / 4)
    for labels in ([0, 1], [1, 0]):  # tied rows have no order
        assert pf.shift.evaluate(predict, {"a": rows_of([[0.9, 0.1]] * 2, labels)})["a"].aurc == 0.5


def test_detection_by_hand():
    clean, strange = [[k, 0] for k in range(1, 21)], [[k, 0] for k in (0.5, 1.5, 2, 19.5)]
    suite = {"clean": rows_of(clean, [0] * 20), "strange": rows_of(strange)}
    for score in ("max_logit", "energy", "entropy", "max_probability", lambda output: output[:, 0]):
        result = pf.shift.evaluate(predict, suite, logits=True, ood_score=score)["strange"]
        assert (result.fpr95, result.auroc) == (0.5, (20 + 19 + 18.5 + 1) / 80)
        precisions = [1, *(k / (k + 1) for k in range(2, 19)), 19 / 21, 20 / 23]
        assert result.aupr == pytest.approx(np.mean(precisions))
    with pytest.raises(pf.ConfigError, match="logits=True"):
        pf.shift.evaluate(predict, suite, ood_score="energy")
    with pytest.raises(pf.ConfigError, match="a number for each of 20 rows"):
        pf.shift.evaluate(predict, suite, logits=True, ood_score=lambda output: output)


def study(**options):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(201, 4)).round(1) * 3
    labels = (logits + 2 * rng.gumbel(size=logits.shape)).argmax(axis=1)
    suite = {"clean": rows_of(logits, labels), "strange": rows_of(logits[:77] / 2)}
    options = {"logits": True, "ood_score": "energy", "keep_probabilities": True} | options
    return pf.shift.evaluate(predict, suite, **options)


@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_ranks_merge_exactly_through_files(tmp_path, remainder):
    whole = study()
    for k in range(3):
        study(rank=k, world_size=3, batch_size=7, remainder=remainder).to_json(tmp_path / f"{k}")
    merged = pf.shift.Report.merge(pf.shift.Report.from_json(tmp_path / f"{k}") for k in range(3))
    merged.to_json(tmp_path / "merged")
    assert (
        dict(merged) == dict(whole) == dict(again := pf.shift.Report.from_json(tmp_path / "merged"))
    )
    for metric in METRICS:
        name = "strange" if metric in OOD_METRICS else "clean"
        low, high = whole.interval(name, metric, resamples=60, level=0.99)
        assert (low, high) == again.interval(name, metric, resamples=60, level=0.99)
        assert low < high and low - 0.02 < getattr(whole[name], metric) < high
    other = study(rank=1, world_size=2, ood_score="entropy")
    with pytest.raises(pf.ConfigError, match="same suite and ood_score"):
        pf.shift.Report.merge([study(rank=0, world_size=2), other])


def test_plots_and_the_table(tmp_path):
    report = study()
    (line,) = report.plot_risk_coverage(tmp_path / "risk.png").axes[0].lines
    assert line.get_ydata().tolist() == report["clean"].risks
    panels = report.plot(metrics=["aurc", "classwise_ece", "fpr95"]).axes
    assert [it.get_ylabel() for it in panels] == ["AURC", "Class-wise ECE", "FPR at 95% TPR"]
    assert panels[2].patches[0].get_height() == report["strange"].fpr95
    report.to_csv(tmp_path / "report.csv")
    assert str(report["strange"].aupr) in (tmp_path / "report.csv").read_text()
    assert f"{report['clean'].aurc:.4f}" in repr(report)


def test_reports_of_version_0_2_load_and_merge():
    whole, *parts = (
        pf.shift.Report.from_json(ROOT / f"tests/fixtures/report/{name}.json")
        for name in ("whole", "rank0", "rank1")
    )
    merged = pf.shift.Report.merge(parts)
    assert whole["clean"].aurc is merged["clean"].aurc is whole["dark"].fpr95 is None
    assert merged["dark"].auroc == whole["dark"].auroc and merged["dark"].fpr95 is not None
    assert merged["clean"].ece == pytest.approx(whole["clean"].ece) and "auroc" in repr(whole)
    assert whole.interval("clean", "nll")[0] < whole["clean"].nll
    with pytest.raises(pf.ConfigError, match="evaluate it again"):
        whole.plot_risk_coverage()


def test_classwise_ece_of_a_natural_set_is_over_its_own_classes(tmp_path):
    probs, labels = np.array([[0.9, 0.1], [0.2, 0.8], [0.7, 0.3], [0.4, 0.6]]), [0, 0, 0, 1]
    wide = rows_of(np.c_[probs / 2, np.full((4, 2), 0.25)], labels).with_info(category_ids=[0, 1])
    suite = Suite({"part": (Shift("natural"), wide.map)}, "cifar")
    options = {"bins": 2, "keep_probabilities": True}
    for k in range(2):
        pf.shift.evaluate(predict, suite, rank=k, world_size=2, **options).to_json(
            tmp_path / f"{k}"
        )
    merged = pf.shift.Report.merge(pf.shift.Report.from_json(tmp_path / f"{k}") for k in range(2))
    narrow = pf.shift.evaluate(predict, {"part": rows_of(probs, labels)}, **options)
    assert merged["part"].classwise_ece == pytest.approx(0.2)
    wanted = narrow.interval("part", "classwise_ece", resamples=20)
    assert merged.interval("part", "classwise_ece", resamples=20) == pytest.approx(wanted)


def test_the_saved_report_of_a_single_rank_merges_without_loss(tmp_path):
    whole = study(keep_probabilities=False)
    whole.to_json(tmp_path / "only")
    assert dict(pf.shift.Report.merge([pf.shift.Report.from_json(tmp_path / "only")])) == dict(
        whole
    )
    with pytest.raises(pf.ConfigError, match="same number of bins"):
        pf.shift.Report.merge(study(rank=k, world_size=2, bins=5 + k) for k in range(2))


def test_an_interval_gives_the_true_reason_for_a_missing_score():
    old = pf.shift.Report.from_json(ROOT / "tests/fixtures/report/whole.json")
    for name, metric in (("clean", "aurc"), ("dark", "fpr95")):
        with pytest.raises(pf.ConfigError, match="older pixfeed"):
            old.interval(name, metric)
    with pytest.raises(pf.ConfigError, match="no 'clean' set"):
        pf.shift.evaluate(predict, {"odd": rows_of([[0.5, 0.5]])}).interval("odd", "aupr")
