"""Text of any length and list columns: in memory, in batches and in stores."""

import pickle

import numpy as np
import pytest
from helpers import noise
from hypothesis import given, settings
from hypothesis import strategies as st

import pixfeed as pf
from pixfeed import transforms as T

BOXES = [[[0, 0, 4, 4], [1, 1, 3, 2]], [], [[2, 2, 3, 3]]]
TAGS = [["cat", "é"], ["dog"], []]


@pytest.fixture
def lists():
    shapes = [(2, 5, 6), (0, 7, 8), (1, 9, 7)]
    masks = [noise(*shape) % 2 for shape in shapes]
    return pf.from_arrays(image=noise(3, 4, 4, 3), found=BOXES, tags=TAGS, masks=masks)


def plain(rows):
    return [row if isinstance(row, list) else (row.shape, row.tolist()) for row in rows]


@settings(deadline=None, max_examples=40)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_text_comes_back(texts):
    ds = pf.from_arrays(image=noise(len(texts), 2, 2), note=texts)
    assert ds[::-1].column("note").tolist() == texts[::-1] and ds[0]["note"] == texts[0]


def test_one_long_text_does_not_widen_the_others(tmp_path):
    captions = ["x" * 30_000] + ["a cat"] * 9_999
    pf.pack(pf.from_arrays(image=noise(10_000, 1, 1), caption=captions), tmp_path / "pack")
    stored = sum(file.stat().st_size for file in (tmp_path / "pack").glob("caption*"))
    assert stored < sum(map(len, captions)) + 9 * len(captions)  # an offset for each
    first, second = (b["caption"] for b in pf.Loader(pf.load(tmp_path / "pack"), 256).steps(2))
    assert first.dtype == object and second.dtype == "U5"
    assert (first == "a cat").sum() == 255 and first.astype(str).tolist() == captions[:256]


def test_a_list_column_is_a_list_with_an_entry_for_each_row(lists):
    assert [spec.kind for spec in lists.columns.values()] == ["image", "list", "list", "list"]
    batch = pf.Loader(lists, 3).peek()
    assert type(batch["found"]) is list and batch["tags"] == TAGS
    assert [row.tolist() for row in batch["found"]] == BOXES and batch["found"][1].shape == (0, 4)
    assert lists[2]["masks"].shape == (1, 9, 7) and lists[0]["tags"] == TAGS[0]
    doubled = lists.map(T.Apply(lambda row: 2 * row, column="found"))
    assert doubled[2]["found"].tolist() == [[4, 4, 6, 6]]


@pytest.mark.parametrize("format", ["store", "tfrecord"])
def test_lists_survive_views_pickles_and_packs(lists, tmp_path, format):
    view = pickle.loads(pickle.dumps(pf.concat([lists, lists[::-1]]).shuffled(1)))
    pf.pack(view, tmp_path / "pack", shard_rows=4, format=format)
    rows = np.array([0, 1, 2, 2, 1, 0])[view.indices]
    for name in ("found", "tags", "masks"):
        expected = plain(lists.column(name))
        assert plain(pf.load(tmp_path / "pack").column(name)) == [expected[row] for row in rows]


def test_pad_lists(lists):
    batch = pf.Loader(lists.select("image", "found", "tags"), 3, pad_lists=3).peek()
    assert batch["found"].shape == (3, 3, 4) and batch["found_length"].tolist() == [2, 0, 1]
    assert batch["found"][2].tolist() == [[2, 2, 3, 3], [0] * 4, [0] * 4]
    assert batch["tags"].tolist() == [["cat", "é", ""], ["dog", "", ""], [""] * 3]
    with pytest.raises(pf.DataError, match="row 0: 'found' has 2 entries, more than pad_lists=1"):
        pf.Loader(lists, 3, pad_lists=1).peek()
    assert pf.Loader(lists, 3, pad_lists=2, mixed_sizes="pad").peek()["masks"].shape == (3, 2, 9, 8)


def test_damaged_offsets_are_named(lists, tmp_path):
    pf.pack(lists, tmp_path / "pack")
    np.save(tmp_path / "pack/found.list_ends-00000.npy", np.array([2, 1, 99]))
    with pytest.raises(pf.DataError, match=r"row 1 .*found\.list_ends-00000.npy are damaged"):
        pf.load(tmp_path / "pack").read()


def test_rows_that_are_no_list_are_refused():
    for rows, row in (([[1], None], 1), ([[1], ["a", "b"]], 1), ([[[1], [2, 3]], [[1]]], 0)):
        with pytest.raises(pf.ConfigError, match=f"extra must hold .* row {row}"):
            pf.from_arrays(image=noise(2, 2, 2), extra=rows)
