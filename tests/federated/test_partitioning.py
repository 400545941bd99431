"""Partitions of a dataset into clients."""

import numpy as np
import pytest

import pixfeed as pf
from pixfeed import federated

SCHEMES = {
    "iid": {},
    "dirichlet": {"alpha": 0.001, "min_size": 3},
    "dirichlet_balanced": {"alpha": 0.001},
    "shards": {},
    "classes": {"k": 3},
    "pachinko": {},
    "quantity": {"alpha": 0.1},
}


@pytest.fixture
def table():
    labels = np.random.default_rng(0).integers(0, 10, 3000)
    return pf.from_arrays(
        label=labels, coarse_label=labels // 5, site=np.array(list("cab"))[labels % 3]
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_partitions_are_seeded_disjoint_and_whole(table, scheme, tmp_path):
    first, again, other = (
        federated.partition(table, scheme, clients=30, seed=s, **SCHEMES[scheme]) for s in (1, 1, 2)
    )
    rows = first.pooled().indices
    assert (
        sorted(rows) == list(range(3000))
        and (rows == again.pooled().indices).all()
        and (rows != other.pooled().indices).any()
    )
    sizes, held = np.array([*first.sizes.values()]), np.count_nonzero(first.label_counts(), axis=1)
    assert {
        "iid": set(sizes) == {100} and held.min() > 8,
        "dirichlet": sizes.min() == 3 and np.median(held) == 1,
        "dirichlet_balanced": set(sizes) == {100} and np.median(held) <= 2,
        "shards": set(sizes) == {100} and held.max() <= 4,
        "classes": set(held) == {3},
        "pachinko": set(sizes) == {100}
        and np.median(first.label_counts().reshape(30, 2, 5).sum(2).max(1)) > 90,
        "quantity": sizes.min() >= 1 and sizes.max() > 400,
    }[scheme]
    first.save(tmp_path / "p")
    back = federated.load_partition(tmp_path / "p", table)
    assert back.sizes == first.sizes and (back.pooled().indices == rows).all()
    with pytest.raises(pf.ConfigError, match="another dataset"):
        federated.load_partition(tmp_path / "p", table[::-1])


@pytest.mark.parametrize("alpha", [0.1, 1, 20])
def test_dirichlet_skew_is_that_of_the_distribution(alpha):
    table = pf.from_arrays(label=np.arange(200_000) % 200)
    shares = federated.partition(table, "dirichlet", clients=10, alpha=alpha).label_counts() / 1000
    assert shares.var() == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.15)


def test_natural_ids_and_like(table):
    assert list(federated.partition(table, "column", column="site")) == ["a", "b", "c"]
    train = federated.partition(table, "dirichlet", clients=8, alpha=0.3)
    test = federated.partition(table[:1000], like=train).label_counts()
    assert abs(test - train.label_counts() / train.label_counts().sum(0) * test.sum(0)).max() < 1


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        (
            "dirichlet",
            {"clients": 400, "min_size": 10},
            "400 clients x 10 .* = 4000 rows are needed, but there are 3000",
        ),
        ("iid", {"clients": 3001}, "3001"),
        ("classes", {"clients": 2, "k": 2}, "cannot cover 10 classes"),
        ("quantity", {"sizes": [3000, 1]}, "3001"),
        ("dirichlet", {"clients": 2, "alpha": 0}, "alpha"),
        ("iid", {"clients": 2, "alpha": 1}, "no option 'alpha'"),
        ("random", {}, "scheme"),
    ],
)
def test_impossible_partitions(table, scheme, options, message):
    with pytest.raises(pf.ConfigError, match=message):
        federated.partition(table, scheme, **options)
