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
