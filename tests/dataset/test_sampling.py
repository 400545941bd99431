import numpy as np
import pytest
from helpers import column
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pixfeed as pf
from pixfeed import transforms as T


def numbers(rows):
    return pf.from_arrays(label=np.arange(rows))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any),
    st.integers(1, 3),
    st.integers(1, 40),
)
def test_mix_gives_each_batch_and_rank_its_share(weights, world, size):
    mixed = pf.mix([numbers(11)] * len(weights), weights, steps=7)
    for batch_size in (size, sum(weights)):
        shares = np.array(weights) * batch_size / sum(weights)
        for batch in pf.Loader(mixed, batch_size, rank=world - 1, world_size=world).steps(15):
            counts = np.bincount(batch["source"], minlength=len(weights))
            assert counts.sum() == batch_size
            assert (
                (counts == shares).all()
                if (shares % 1 == 0).all()
                else (abs(counts - shares) < 2).all()
            )


def test_mix_with_irrational_weights():
    weights = np.array([1, np.pi, 2**0.5])
    for batch in pf.Loader(pf.mix([numbers(9)] * 3, weights), 100).steps(30):
        assert (abs(np.bincount(batch["source"]) - 100 * weights / weights.sum()) < 2).all()


def test_mix_sources_carry_on_without_replacement_even_over_a_new_batch_size():
    mixed = pf.mix([numbers(10), numbers(23)], [0.5, 0.5])
    loader, wider = pf.Loader(mixed, 8, shuffle=True), pf.Loader(mixed, 14, shuffle=True)
    assert len(loader) == 3
    seen = [batch for _ in range(4) for batch in loader] + list(loader.steps(1))
    wider.load_state_dict(loader.state_dict())
    seen += wider.steps(9)
    index, source = column(seen, "index"), column(seen, "source")
    assert (index == column(seen, "label")).all()
    for number, rows in enumerate((10, 23)):
        passes = index[source == number][: 5 * rows].reshape(5, rows)
        assert (np.sort(passes) == np.arange(rows)).all() and len({*map(tuple, passes)}) == 5


def test_mix_keeps_each_sources_transforms(ds):
    mixed = pf.mix([ds, ds.map(T.Solarize(0))], [1, 3]).map(T.ToFloat())
    batch = pf.Loader(mixed, 12, shuffle=True).peek()
    plain = ds[batch["index"]].column("image")
    expected = np.where(batch["source"][:, None, None, None], 255 - plain, plain) / 255
    np.testing.assert_allclose(batch["image"], expected, atol=1e-6)
    assert pf.Loader(pf.mix([ds, ds], [0, 1], steps=2), 5).peek()["source"].all()


def test_weighted(ds):
    loader = pf.Loader(pf.weighted(ds[:4], [1, 0, 3, 4], size=8000), 8000)
    first, second = column(loader, "index"), column(loader, "index")
    counts = np.bincount(first)
    assert counts[1] == 0 and (first != second).any()
    assert stats.chisquare(counts[[0, 2, 3]], [1000, 3000, 4000]).pvalue > 1e-3
    skewed = ds.with_columns(label=np.arange(50) < 5)
    labels = column(
        pf.Loader(pf.weighted(skewed, "balanced", size=4000).map(T.ToFloat()), 500), "label"
    )
    assert abs(labels.mean() - 0.5) < 0.03


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: pf.mix([ds, ds], [1, -1]), r"weights\[1\]"),
        (lambda ds: pf.mix([ds, ds], [0, 1]), "steps"),
        (lambda ds: pf.mix([ds, ds[:0]], [1, 1]), "empty"),
        (lambda ds: pf.mix([ds, ds.map(T.CenterCrop(4))], [1, 1]), "shape of 'image'"),
        (lambda ds: pf.weighted(ds, np.zeros(50)), "weights are all zero"),
        (lambda ds: pf.weighted(ds, -np.ones(50)), "weights must be"),
        (lambda ds: pf.weighted(ds, [1, 2]), "weights has shape"),
    ],
)
def test_bad_arguments(ds, call, message):
    with pytest.raises(pf.ConfigError, match=message):
        call(ds)


@pytest.mark.parametrize(
    ("values", "classes", "real"),
    [
        ([-1, 1], None, [-1, 1]),
        ([-2, -1, 0, 1], None, [-2, -1, 0, 1]),
        ([-1, 0, 1], None, [0, 1]),
        ([-1, 1], ["no", "yes"], [1]),
    ],
)
def test_minus_one_is_a_class_only_where_the_other_labels_show_it(values, classes, real):
    labels = np.repeat(values, np.arange(len(values)) * 20 + 4)
    ds = pf.from_arrays(label=labels).with_classes(classes)
    assert ds.per_class(2).column("label").tolist() == np.repeat(real, 2).tolist()
    drawn = pf.Loader(pf.weighted(ds, "balanced", size=4000), 4000).peek()["label"]
    found, counts = np.unique(drawn, return_counts=True)
    assert found.tolist() == real and np.allclose(counts / 4000, 1 / len(real), atol=0.03)
