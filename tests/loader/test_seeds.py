"""The seed of a loader that was given none."""

import gc
import pickle

import numpy as np
import pytest
from helpers import column, same_batches

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.loader import seeds

RANK = {"rank": 1, "world_size": 2}


def shuffled(data, **options):
    return pf.Loader(data, 5, shuffle=True, **options)


def seed_of(loader):
    return loader.state_dict()["seed"]


@pytest.mark.parametrize(
    "view",
    [
        lambda ds: ds,
        lambda ds: ds.split(0.8)[0].map(T.RandomCrop(6)),
        lambda ds: pf.mix([ds[:20], ds[20:]], [1, 1]),
        lambda ds: pf.weighted(ds, "balanced"),
        lambda ds: pf.federated.partition(ds, "iid", clients=2)["1"],
    ],
)
def test_a_loader_made_each_epoch_has_the_next_seed(ds, view):
    for epoch in range(3):
        same_batches(shuffled(view(ds)), shuffled(view(ds), seed=epoch))


@pytest.mark.parametrize("kind", [list, type("Indexable", (list,), {})])
def test_so_has_one_over_another_librarys_dataset(kind):
    items = kind((np.zeros((2, 2, 3), "u1"), k) for k in range(10))
    for epoch in range(3):
        same_batches(shuffled(items), shuffled(items, seed=epoch))


def test_only_unseeded_loaders_that_iterated_the_same_view_count(ds):
    first, second = shuffled(ds), shuffled(ds)
    first.peek(), len(first), list(shuffled(ds, seed=0)), list(shuffled(ds[1:]))
    list(shuffled(pf.from_arrays(image=ds.column("image"), label=ds.column("label"))))
    assert seed_of(shuffled(ds)) == 0
    epochs = [list(first), list(first)]
    assert seed_of(shuffled(ds)) == 1
    same_batches(second, epochs[0])


def test_each_round_of_sampled_clients_keeps_seed_0(ds):
    clients = pf.federated.partition(ds, "iid", clients=1)
    for number in range(2):
        own = clients.sample(1, round=number)["0"]
        same_batches(shuffled(own), shuffled(own, seed=0))


@pytest.mark.parametrize("options", [{}, RANK])
def test_set_epoch_gives_the_epochs_of_one_loader(ds, options):
    unbroken = shuffled(ds, seed=0, **options)
    for epoch in range(3):
        loader = shuffled(ds, **options)
        loader.set_epoch(epoch)
        same_batches(loader, unbroken)


def test_set_epoch_keeps_the_order_of_an_epoch_that_has_begun(ds):
    list(shuffled(ds))
    loader = shuffled(ds)
    begun = list(loader.steps(3))
    loader.set_epoch(0)
    same_batches(begun + list(loader), shuffled(ds, seed=1))


def test_a_state_brings_its_seed(ds):
    unbroken, resumed = shuffled(ds, seed=7), shuffled(ds)
    list(unbroken.steps(3))
    resumed.load_state_dict(unbroken.state_dict())
    for epoch in range(2):
        resumed.set_epoch(epoch)
        same_batches(resumed, unbroken)


def test_ranks_agree_though_only_one_had_looked_at_the_data(ds, monkeypatch):
    early = shuffled(ds, rank=0, world_size=2)
    list(shuffled(ds))
    late = shuffled(ds)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert sorted([*column(early, "index"), *column(late, "index")]) == list(range(50))


def test_a_sharded_loader_refuses_to_repeat_a_whole_epoch(ds):
    next(iter(shuffled(ds, **RANK)))  # a look at one batch is no epoch
    loader = shuffled(ds, **RANK)
    state, first = loader.state_dict(), list(loader)
    with pytest.raises(pf.ConfigError, match=r"set_epoch\(epoch\).*seed=0"):
        list(shuffled(ds, **RANK))
    same_batches(shuffled(ds, seed=0, **RANK), first)
    resumed = shuffled(ds, **RANK)
    resumed.load_state_dict(state)
    same_batches(resumed, first)
    assert len(list(shuffled(ds, rank=0, world_size=2))) == 5


def test_a_sharded_loader_that_draws_nothing_may_be_made_again(ds):
    fixed = ds.map(T.RandomFlip(), seed=1)
    first = list(pf.Loader(fixed, 5, **RANK))
    same_batches(pf.Loader(fixed, 5, **RANK), first)


def test_a_second_evaluation_sees_the_same_pixels(ds):
    seen = []

    def predict(images):
        seen.append(images.copy())
        return np.full((len(images), 5), 0.2)

    for _ in range(2):
        pf.shift.evaluate(predict, {"clean": ds.map(T.RandomCrop(6))}, batch_size=50)
    np.testing.assert_array_equal(*seen)


def test_a_loader_keeps_its_seed_in_another_process(ds):
    list(shuffled(ds))
    same_batches(pickle.loads(pickle.dumps(shuffled(ds))), shuffled(ds, seed=1))


def test_the_count_goes_with_its_dataset():
    ds = pf.from_arrays(label=np.arange(10))
    shuffled(ds)
    key = id(ds.node.tree()[0])
    assert key in seeds._HISTORIES
    del ds
    gc.collect()
    assert key not in seeds._HISTORIES
