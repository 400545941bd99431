import os

import numpy as np
import pytest
from helpers import noise

import pixfeed as pf

ONE_SET = {"types": ["contrast"], "severities": [1]}


@pytest.mark.parametrize(
    "names",
    [
        ["T-shirt/top", "Trouser", "Pullover", "Dress"],
        ["a/b", "a_b", "A_b", ".c"],
        ["car", "test", "train", "images"],
        ["", "x" * 300, "same", "same"],
        ["a", "b", "c", "d"],
        None,
    ],
)
@pytest.mark.parametrize("labels", [[0, 1, 2, 3, 3, 0], [3, 3, 0, -1, 0, 3]])
def test_folders_load_back_with_the_same_labels(tmp_path, names, labels):
    ds = pf.from_arrays(image=noise(6, 16, 16, 3), label=labels).with_classes(names)
    pf.shift.write(ds, tmp_path / "c", layout="folders", **ONE_SET)
    for back in (pf.load(tmp_path / "c", "contrast_1"), pf.load(tmp_path / "c/contrast/1")):
        rows = [int(os.path.basename(path).partition(".")[0]) for path in back.column("path")]
        assert back.column("label")[np.argsort(rows)].tolist() == labels
        assert back.classes == (names or list("0123"))
    stored = pf.shift.suite(ds, stored=tmp_path / "c", **ONE_SET)["contrast_1"]
    assert sorted(stored.column("label")) == sorted(labels)


def test_a_stored_suite_of_other_data_is_refused(ds, tmp_path):
    pf.shift.write(ds, tmp_path / "c", **ONE_SET)
    for other, reason in (
        (ds[:20], "50 rows, and ds has 20"),
        (ds.with_columns(label=np.arange(50)), "other labels"),
        (ds.map(pf.transforms.CenterCrop(8)), r"images of \(11, 14\)"),
    ):
        with pytest.raises(pf.ConfigError, match=reason):
            pf.shift.suite(other, stored=tmp_path / "c", **ONE_SET)["contrast_1"]


def test_a_sets_name_stays_text_in_a_plot(ds, tmp_path):
    report = pf.shift.evaluate(lambda x: np.full((len(x), 5), 0.2), {"$\\foo$": ds, "_b": ds})
    legend = report.plot_reliability(tmp_path / "r.png").axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["\\$\\foo\\$", "_b"]
