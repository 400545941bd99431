"""Metrics beside scikit-learn's."""

import json

import numpy as np
import pytest
from helpers import pillow
from scipy import stats
from sklearn import metrics
from support.shift import linear

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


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


@pytest.mark.parametrize("score", ["max_probability", "entropy", "max_logit", "energy"])
def test_ood_metrics_are_scikit_learns(score):
    from scipy import special, stats
    from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

    is_clean = np.arange(500) < 283
    logits = np.random.default_rng(0).normal(size=(500, 4)) * (1 + is_clean[:, None])
    logits[::9] = logits[0]  # ties
    probs = special.softmax(logits, 1)
    values = {
        "max_probability": probs.max(1), "entropy": -stats.entropy(probs, axis=1),
        "max_logit": logits.max(1), "energy": special.logsumexp(logits, 1),
    }[score]  # fmt: skip
    ds = pf.from_arrays(image=logits[:, None, None], label=np.zeros(500, int))
    suite = {"clean": ds[is_clean], "ood": ds[~is_clean].select("image")}
    found = pf.shift.evaluate(lambda x: x[:, 0, 0], suite, logits=True, ood_score=score)["ood"]
    false, true, _ = roc_curve(is_clean, values, drop_intermediate=False)
    wanted = roc_auc_score(is_clean, values), average_precision_score(is_clean, values)
    assert (found.auroc, found.aupr, found.fpr95) == pytest.approx(
        (*wanted, false[true >= 0.95][0])
    )
