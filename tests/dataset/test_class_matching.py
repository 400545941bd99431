"""`concat` and `mix` match classes by name."""

import pickle

import numpy as np
import pytest
from helpers import noise

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.dataset.dataset import derived


def labelled(classes, labels=None):
    labels = np.arange(len(classes)) if labels is None else labels
    return pf.from_arrays(image=noise(len(labels), 4, 4, 3), label=labels).with_classes(classes)


def named(ds, **classes):
    return derived(ds, ds.node, ds.schema.replace(classes={**ds.schema.classes, **classes}))


def test_the_first_keeps_its_numbers_and_new_names_are_appended():
    parts = [
        labelled(["dog", "café"]),
        labelled(["fox", "owl"], [1, -1, 0]),  # linked to the first only through the third
        labelled(["cafe\u0301 ", "fox"]).map(T.RandomFlip()),
        labelled(None, [1, 0]),
    ]
    for ds in (pf.concat(parts), pickle.loads(pickle.dumps(pf.concat(parts)))):
        assert ds.classes == ["dog", "café", "fox", "owl"]
        assert ds.column("label").tolist() == [0, 1, 3, -1, 2, 1, 2, 1, 0]
    assert parts[1].column("label").tolist() == [1, -1, 0]
    mixed = pf.mix([parts[0], parts[2]], [1, 1])
    batch = pf.Loader(mixed, 4).peek()
    assert mixed.classes == ["dog", "café", "fox"]
    assert batch["label"][batch["source"] == 1].tolist() == [1, 2]


def test_vectors_get_a_place_for_each_class():
    parts = [labelled(["a", "b"], [[1.0, 0.5]]), labelled(["c", "d", "a"], [[1.0, 0.0, 0.25]])]
    expected = [[1, 0.5, 0, 0], [0.25, 0, 1, 0]]
    assert pf.concat(parts).column("label").tolist() == expected
    assert sorted(pf.Loader(pf.mix(parts, [1, 1]), 2).peek()["label"].tolist())[::-1] == expected


def scene(classes, ids):
    ds = pf.from_arrays(
        image=noise(2, 2, 2, 3),
        boxes=[np.array([[0, 0, 2, 2]] * 2), np.zeros((0, 4))],
        box_labels=[[0, 1], []],
        segmentation=np.array([[[0, 1], [2, 255]]] * 2, "u1"),
    ).with_roles(boxes="boxes", box_labels="objects", segmentation="mask")
    ds = named(ds, box_labels=classes, segmentation=("background", *classes))
    return ds.with_info(category_ids=ids)


def test_boxes_and_masks_are_renumbered(tmp_path):
    ds = pf.concat([scene(("cat", "dog"), [17, 18]), scene(("fox", "cat"), [5, 17])])
    assert ds.classes == ["cat", "dog", "fox"] and ds.info.category_ids == (17, 18, 5)
    assert [row.tolist() for row in ds.column("box_labels")] == [[0, 1], [], [2, 0], []]
    assert ds.map(T.RandomFlip(1))[2]["segmentation"].tolist() == [[3, 0], [255, 1]]
    pf.pack(ds, tmp_path / "store")
    row = pf.load(tmp_path / "store")[2]
    assert row["box_labels"].tolist() == [2, 0] and row["segmentation"].dtype == np.uint8
    many = scene(("cat", *map(str, range(253))), [])
    with pytest.raises(pf.ConfigError, match="do not fit in this mask"):
        pf.concat([many, scene(("fox", "cat"), [])])


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (["fox", "owl"], "no name is both in"),
        (["Cat", "dog"], "'cat' and 'Cat'"),
        (["dog", "dog"], "several classes named 'dog'"),
    ],
)
def test_names_that_settle_nothing_are_refused(other, reason):
    first, second = labelled(["cat", "dog"]), labelled(other)
    for join in (pf.concat, lambda parts: pf.mix(parts, [1, 1])):
        with pytest.raises(pf.ConfigError, match=f"{reason}.*with_classes"):
            join([first, second])
    for names in (first.classes, None):
        ds = pf.concat([first, second.with_classes(names)])
        assert ds.column("label").tolist() == [0, 1, 0, 1]


def test_a_list_may_tell_like_names_apart():
    ds = pf.concat([labelled(["A", "crane", "crane"]), labelled(["crane", "crane", "a", "A"])])
    assert ds.column("label").tolist() == [0, 1, 2, 1, 2, 3, 0]


def test_a_label_past_its_list_never_becomes_another_class():
    ds = pf.concat([labelled(["a", "b", "c"]), labelled(["b", "a"], [0, 2])])
    with pytest.raises(pf.DataError, match="row 4: 'label' holds 2, but has 2 classes"):
        ds.column("label")


def test_a_column_outside_the_batches_is_matched_or_left_out():
    def part(kinds):
        ds = labelled(["a", "b"]).with_columns(kind=[0, 1])
        return named(ds, kind=kinds).select("image", "label")

    assert pf.concat([part(("x", "y")), part(("y", "x"))]).column("kind").tolist() == [0, 1, 1, 0]
    with pytest.raises(pf.PixfeedError, match="no column 'kind'"):
        pf.concat([part(("x", "y")), part(("u", "v"))]).column("kind")


def test_the_classes_to_score_on_are_those_of_every_part():
    first = labelled(["a", "b", "c"]).with_info(category_ids=[0])
    second = labelled(["c", "b", "a"]).with_info(category_ids=[0])
    assert pf.concat([first, second]).info.category_ids == (0, 2)
    assert pf.concat([first, labelled(["a", "b", "c"])]).info.category_ids == ()
