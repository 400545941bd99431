"""What Flower's users need of clients: positions, true sizes, and a plot."""

import numpy as np
import pytest

import pixfeed as pf


@pytest.fixture
def ds():
    rows = pf.from_arrays(image=np.zeros((8, 4, 4), "u1"), label=np.arange(8) % 2)
    return rows.with_classes(["cat", "dog"])


@pytest.fixture
def clients(ds):
    return pf.federated.partition(ds.with_columns(user=list("bbbbbaaa")), "column", column="user")


def test_an_integer_is_a_position(clients):
    for position, name in [*enumerate(clients), (-1, list(clients)[-1])]:
        assert clients[np.int64(position)].indices.tolist() == clients[name].indices.tolist()
    with pytest.raises(KeyError, match="position 2: there are 2"):
        clients[2]


def test_sizes_counts_and_the_plot_follow_preprocess(clients, ds, tmp_path):
    cats = clients.preprocess(lambda _, own: own[own.column("label") == 0])
    counts = clients.label_counts() * [1, 0]
    assert list(cats.sizes.values()) == counts[:, 0].tolist() != list(clients.sizes.values())
    np.testing.assert_array_equal(cats.label_counts(), counts)
    axes = cats.plot(tmp_path / "clients.png").axes[0]
    np.testing.assert_array_equal(axes.images[0].get_array(), counts.T)
    assert (tmp_path / "clients.png").read_bytes().startswith(b"\x89PNG")
    cats.save(tmp_path / "clients.npz")
    assert pf.federated.load_partition(tmp_path / "clients.npz", ds).sizes == clients.sizes


def test_a_number_is_never_a_position_where_ids_are_asked_for(ds):
    users = ds.with_columns(user=np.arange(8) % 4 + 1)
    clients = pf.federated.partition(users, "column", column="user")
    assert list(clients.subset(["2"])) == ["2"]
    with pytest.raises(KeyError, match="ids are text"):
        clients.subset([2])
    with pytest.raises(KeyError, match="ids are text"):
        clients.corrupt({2: pf.transforms.Corrupt("contrast", 1)})
