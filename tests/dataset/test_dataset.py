import multiprocessing
import operator
import pickle

import numpy as np
import pytest
from helpers import noise
from hypothesis import given, settings
from hypothesis import strategies as st

import pixfeed as pf
from pixfeed import transforms as T


def test_examples_and_columns(ds):
    assert ds[-1]["label"] == 4 and ds[3]["image"].shape == (11, 14, 3)
    assert {name: v.dtype for name, v in ds.read().items()} == {"image": "u1", "label": "i8"}
    assert "50 rows" in repr(ds) and "uint8[11, 14, 3]" in repr(ds)
    assert len(list(ds)) == 50 and ds[:0].read()["image"].shape == (0, 11, 14, 3)
    with pytest.raises(IndexError, match="row 50"):
        ds[50]
    with pytest.raises(KeyError, match="Did you mean 'label'"):
        ds.column("labels")


def test_arrays_are_not_copied_and_results_are():
    images = noise(4, 5, 6)
    view = pf.from_arrays(x=images, y=np.arange(4, dtype="u1"))[1:]
    images[1] = 7
    assert (view[0]["x"] == 7).all() and view[0]["x"].shape == (5, 6, 1)
    view[0]["x"][:] = 0
    assert (images[1] == 7).all() and view.info.supervised_keys == ("x", "y")


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x[::-1],
        lambda x: x[:, ::2, ::-1],
        np.asfortranarray,
        lambda x: np.ascontiguousarray(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1),
        lambda x: x.astype(">f4"),
    ],
)
def test_any_memory_layout(arrange):
    images = arrange(noise(6, 7, 9, 3))
    np.testing.assert_array_equal(
        pf.from_arrays(image=images)[[4, 0]].column("image"), images[[4, 0]]
    )


bound = st.none() | st.integers(-60, 60)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(bound, bound, st.sampled_from([1, 2, -1, -3]), st.booleans()), max_size=5)
)
def test_views_of_views_equal_numpy_and_stay_one_node(steps):
    rows = np.arange(50)
    view = base = pf.from_arrays(label=rows)
    for *cut, by_array in steps:
        key = np.arange(len(rows))[slice(*cut)] if by_array else slice(*cut)
        view, rows = view[key], rows[key]
    assert view.indices.tolist() == view.column("label").tolist() == rows.tolist()
    assert base.node in (view.node, *view.node.parents)


def test_split_shard_and_per_class(ds):
    parts = ds.split(0.5, 0.3, 0.2, seed=1)
    assert [*map(len, parts)] == [25, 15, 10]
    assert sorted(np.concatenate([part.indices for part in parts])) == list(range(50))
    assert parts[0].indices.tolist() != ds.split(0.5, seed=2)[0].indices.tolist()
    assert [part.indices[0] for part in ds.split(8, shuffle=False)] == [0, 8]
    for part, each in zip(ds.split(0.8, 0.2, stratify=True), (8, 2), strict=True):
        assert np.bincount(part.column("label")).tolist() == [each] * 5
    assert np.concatenate([ds.shard(k, 7).indices for k in range(7)]).tolist() == list(range(50))
    assert np.bincount(ds.per_class(3).column("label")).tolist() == [3] * 5
    assert ds[ds.column("label") == 2].indices.tolist() == list(range(2, 50, 5))


def test_a_huge_shuffle_is_lazy():
    huge = pf.from_arrays(label=np.broadcast_to(np.int64(0), (10**9,)))
    rows = huge.shuffled(1)[:2000].indices
    assert len(set(rows)) == 2000 and 0.45 < rows.mean() / 10**9 < 0.55
    assert len(set(pf.Loader(huge, 2000, shuffle=True).peek()["index"])) == 2000


def test_column_views_keep_the_supervised_keys(ds):
    named = ds.with_classes(list("abcde")).with_columns(weight=np.arange(50.0))[10:]
    renamed = named.rename(image="x", label="y").map(T.CenterCrop(4))
    assert renamed.info.supervised_keys == ("x", "y") and renamed.classes == list("abcde")
    assert renamed[0]["x"].shape == (4, 4, 3) and renamed[0]["weight"] == 10
    assert [v.shape for v in pf.Loader(renamed, 2, as_tuple=True).peek()] == [(2, 4, 4, 3), (2,)]
    assert list(renamed.select("weight", "y")[0]) == ["weight", "y"]


def test_concat(ds):
    flipped = ds[:5].map(T.RandomFlip(1))
    both = pf.concat([ds[40:], ds[:0], flipped])[[12, 0, 10]]
    expected = [flipped[2]["image"], ds[40]["image"], flipped[0]["image"]]
    np.testing.assert_array_equal(both.column("image"), expected)
    mixed = pf.concat([ds, ds.map(T.CenterCrop(8))])
    with pytest.raises(pf.DataError, match=r"row 50.*Resize"):
        mixed.read()
    assert mixed.map(T.CenterCrop(6)).column("image").shape == (100, 6, 6, 3)


def test_draws_outside_a_loader_follow_the_mapped_row(ds):
    mapped = ds.map(T.RandomCrop(6))
    np.testing.assert_array_equal(mapped[5:][0]["image"], mapped[5]["image"])
    np.testing.assert_array_equal(mapped.column("image")[5], mapped[5]["image"])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pickles_small_and_crosses_processes(tmp_path, method):
    np.save(tmp_path / "x.npy", noise(300, 32, 32, 3))
    for base in (
        pf.load(tmp_path / "x.npy"),
        pf.from_arrays(image=np.load(tmp_path / "x.npy", "r")[3:]),
    ):
        view = base[10:].map(T.RandomCrop(20))
        expected = view[4]["image"]
        assert len(pickle.dumps(view)) < 5000
        with multiprocessing.get_context(method).Pool(1) as pool:
            np.testing.assert_array_equal(
                pool.apply(operator.getitem, (view, 4))["image"], expected
            )


def test_shapes():
    shapes = pf.load("shapes")
    assert len(shapes) == 250_000 and "ynthetic" in shapes.info.description
    some = shapes[[7, 249_999, 7]].read()
    assert some["label"].tolist() == [7, 9, 7] and shapes.classes[7] == "crescent"
    assert (some["image"][0] == some["image"][2]).all() and some["image"][1].std() > 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: pf.from_arrays(image=noise(2, 3, 8, 8)), "channels-first"),
        (lambda ds: pf.from_arrays(image=noise(2, 4, 4), label=[1]), "label has 1"),
        (lambda ds: pf.from_arrays(image=[noise(2, 2), noise(3, 3, 3)]), "image"),
        (lambda ds: ds[np.ones(3, bool)], "mask has 3"),
        (lambda ds: ds[[1.5]], "indexed by"),
        (lambda ds: ds["label"], "column"),
        (lambda ds: ds.split(0.8, 0.3), "more than 1"),
        (lambda ds: ds.split(40, 20), "60 rows"),
        (lambda ds: ds.shard(2, 2), "rank"),
        (lambda ds: ds.per_class(11), "only 10"),
        (lambda ds: ds.with_columns(w=[1]), "w has 1"),
        (lambda ds: ds.rename(image="label"), "distinct"),
        (lambda ds: ds.map(abs), "Apply"),
        (lambda ds: ds.map(T.ToFloat), r"ToFloat\(\)"),
        (lambda ds: pf.concat([ds, ds.select("image")]), "columns"),
        (lambda ds: pf.concat([ds, ds.map(T.ToFloat())]), "disagree"),
    ],
)
def test_bad_arguments(ds, call, message):
    with pytest.raises(pf.ConfigError, match=message):
        call(ds)
