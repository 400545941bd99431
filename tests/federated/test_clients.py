"""Clients, their batches and cohorts."""

import numpy as np
import pytest
from helpers import column, distance, noise, same_batches

import pixfeed as pf
from pixfeed import federated
from pixfeed import transforms as T
from pixfeed.recipes import federated_cifar100 as recipe


@pytest.fixture
def table():
    labels = np.random.default_rng(0).integers(0, 10, 3000)
    return pf.from_arrays(
        label=labels, coarse_label=labels // 5, site=np.array(list("cab"))[labels % 3]
    )


@pytest.fixture
def clients(ds):
    return federated.partition(ds, "quantity", sizes=[7, 0, 23, 20])


def test_clients(clients, ds):
    assert clients.sizes == {"0": 7, "1": 0, "2": 23, "3": 20} and list(
        clients.slice("1", "3")
    ) == ["1", "2"]
    assert sorted(clients.pooled().indices) == list(range(50)) and list(
        clients.subset(["3", b"0"])
    ) == ["3", "0"]
    with pytest.raises(KeyError, match="no client '9'"):
        clients["9"]
    train, test = clients.split(0.8)
    assert (train.sizes["3"], test.sizes["3"]) == (16, 4)
    assert sorted([*train["3"].indices, *test["3"].indices]) == sorted(clients["3"].indices)
    cut = clients.preprocess(lambda client, data: data[: int(client)]).map(T.CenterCrop(2))
    assert cut.pooled().column("image").shape == (5, 2, 2, 3)
    chosen = clients.corrupt({"2": T.Corrupt("contrast", 5)})
    assert chosen["2"].column("image").std() < 20 < chosen["3"].column("image").std()
    same_batches(
        *(
            [c.read() for c in clients.corrupt(["fog", "contrast"], (1, 5)).values()]
            for _ in range(2)
        )
    )


def test_clients_and_rounds_draw_apart_with_no_threads(table):
    many = federated.partition(table, "iid", clients=100)
    assert (
        list(many.sample(5, round=3))
        == list(many.sample(5, round=3))
        != list(many.sample(5, round=4))
    )
    same = pf.from_arrays(image=noise(1, 99, 99, 3).repeat(600, 0))
    pair = federated.partition(same, "iid", clients=2).map(T.RandomCrop(60))
    loaders = [
        pf.Loader(c[client][:], 8)
        for c in (pair, pair.sample(2, round=1), pair.sample(2, round=2))
        for client in "01"
    ]
    assert len({loader.peek()["image"].tobytes() for loader in loaders}) == 6 and not any(
        loader.threads for loader in loaders
    )


def test_batching(clients):
    data = clients["2"]
    assert [len(b["index"]) for b in federated.batches(data, 10)] == [10, 10, 3]
    for buckets, size in ((1, 10), (2, 5), (4, 5)):
        last = list(federated.padded_batches(data, 10, buckets=buckets))[-1]
        assert (
            last["mask"].tolist() == [True] * 3 + [False] * (size - 3)
            and not last["image"][3:].any()
        )
    rows = column(federated.shuffle_repeat_batches(data, 10, epochs=2), "index")
    assert (
        len(rows) == 50
        and sorted(rows[:23]) == sorted(rows[23:46]) == list(range(23))
        and (rows[:23] != rows[23:46]).any()
    )
    assert len(list(federated.shuffle_repeat_batches(data, 10, epochs=None, steps=9))) == 9
    assert list(federated.shuffle_repeat_batches(clients["1"], 4, epochs=None)) == []


def test_cohort(clients):
    cohort = clients.map(T.ToFloat()).cohort(5, round=1, steps=4)
    assert cohort["image"].shape == (4, 4, 5, 11, 14, 3) and cohort["mask"].sum(
        axis=(1, 2)
    ).tolist() == [7, 0, 20, 20]
    real = cohort["mask"][0]
    assert (
        distance(
            cohort["image"][0][real], clients["0"][cohort["index"][0][real]].column("image") / 255
        )
        < 1e-7
    )
    assert not cohort["image"][~cohort["mask"]].any() and clients.cohort(5, round=1, epochs=2)[
        "mask"
    ].shape == (4, 10, 5)
    assert clients.cohort(5, round=0, steps=9, epochs=None)["mask"].sum() == 135
    assert (clients.cohort(5, round=2, steps=4)["index"] != cohort["index"]).any()


def test_a_cohort_that_reuses_memory_shows_nothing_of_an_earlier_one(clients):
    large = clients.map(T.Resize((32, 32)), T.ToFloat())
    kept = large.cohort(5, round=1, steps=4)
    expected = {name: values.copy() for name, values in kept.items()}
    for values in large.cohort(5, round=2, steps=4).values():
        values[...] = 1
    del values  # which frees that cohort's memory for the next
    same_batches([large.cohort(5, round=1, steps=4), kept], [expected, expected])


def test_the_recipes_bad_arguments():
    for call, message in [
        (lambda: recipe.load_split("valid"), "split"),
        (lambda: recipe.load_split("test", "tff"), "mode"),
        (lambda: recipe.load_data("tff", "here"), "cache_dir"),
        (lambda: recipe.transforms_tff(33), "crop_height"),
    ]:
        with pytest.raises(pf.ConfigError, match=message):
            call()


def test_sample_requires_a_round():
    clients = pf.federated.partition(pf.from_arrays(label=np.arange(8)), "iid", clients=4)
    with pytest.raises(TypeError, match="round"):
        clients.sample(2)


def test_a_clients_split_keeps_an_images_rows_together():
    ds = pf.from_arrays(image=np.zeros((21, 2, 2), "u1"), label=np.arange(21))[np.arange(42) % 21]
    ds = ds.with_columns(owner=ds.column("label") // 10)
    train, test = pf.federated.partition(ds, "column", column="owner").split(0.8)
    assert (train.sizes, test.sizes) == ({"0": 16, "1": 16, "2": 2}, {"0": 4, "1": 4, "2": 0})
    assert not set(train.pooled().column("label")) & set(test.pooled().column("label"))


def test_like_follows_negative_classes_and_class_names():
    def held(clients):
        return [own.column("label").tolist() for own in clients.values()]

    signs = pf.from_arrays(label=[-1] * 4 + [1] * 4)
    clients = pf.federated.partition(signs, "column", column="label")
    assert held(pf.federated.partition(signs, like=clients)) == [[-1] * 4, [1] * 4]
    with pytest.raises(pf.ConfigError, match="numbered from 0"):
        clients.label_counts()
    pets = pf.from_arrays(label=[0, 0, 1, 1]).with_classes(["cat", "dog"])
    clients = pf.federated.partition(pets, "column", column="label")
    other = pets.with_classes(["dog", "cat"])
    assert held(pf.federated.partition(other, like=clients)) == [[1, 1], [0, 0]]
