import sys
import types

import numpy as np
import pytest
from helpers import column, same_batches, write_cifar

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.loader import ranks
from pixfeed.recipes import glow, uncertainty

BATCH_SCRIPT = {"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_NTASKS_PER_NODE": 8}
TORCHRUN = {"RANK": 1, "WORLD_SIZE": 2}
SRUN = {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2}


@pytest.fixture
def launch(monkeypatch):
    monkeypatch.setattr(ranks, "cpu_count", lambda: 64)

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": 2, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4},
        {"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 4, "OMPI_COMM_WORLD_LOCAL_SIZE": 4},
        {"PMI_RANK": 2, "PMI_SIZE": 4, "MPI_LOCALNRANKS": 4},
        {"HOROVOD_RANK": 2, "HOROVOD_SIZE": 4, "HOROVOD_LOCAL_SIZE": 4},
        {"LOCAL_RANK": 2, "WORLD_SIZE": 4, "NODE_RANK": 0},
        {"SLURM_PROCID": 2, "SLURM_STEP_NUM_TASKS": 4, "SLURM_STEP_TASKS_PER_NODE": "4(x1)"},
    ],
)
def test_each_launcher_inside_a_batch_script(launch, variables):
    launch(**BATCH_SCRIPT | variables)
    loader = pf.Loader(pf.load("shapes"), 2, distributed=True)
    assert (loader.rank, loader.world_size, loader.threads) == (2, 4, 16)


def test_a_batch_script_is_no_rank(launch):
    launch(**BATCH_SCRIPT)
    loader = pf.Loader(pf.load("shapes"), 2, distributed="auto")
    assert (loader.world_size, loader.threads) == (1, 64)
    with pytest.raises(pf.ConfigError, match="found no ranks"):
        pf.Loader(pf.load("shapes"), 2, distributed=True)


def test_lightnings_second_node_has_no_rank_until_torch_gives_one(launch, ds):
    launch(LOCAL_RANK=1, WORLD_SIZE=4, NODE_RANK=1)
    loader = pf.Loader(ds, 2, distributed="auto")
    with pytest.raises(pf.ConfigError, match="beyond the first node"):
        list(loader)
    launch(RANK=3)
    assert next(iter(loader))["index"].tolist() == [6, 7]


def test_ranks_that_start_after_the_loader(launch, ds):
    automatic, unshuffled = pf.Loader(ds, 5, distributed="auto"), pf.Loader(ds, 5)
    assert len(automatic) == 10
    launch(RANK=1, WORLD_SIZE=2)
    assert len(automatic) == 5
    same_batches(automatic, pf.Loader(ds, 5, rank=1, world_size=2))
    assert len(column(unshuffled, "index")) == 50


@pytest.mark.parametrize("distributed", [None, "auto"])
@pytest.mark.parametrize("mixed", [False, True])
def test_a_state_loaded_before_the_ranks_start(launch, ds, mixed, distributed):
    data = pf.mix([ds[:21], ds], [1, 2]) if mixed else ds
    unbroken = pf.Loader(data, 4, shuffle=True, rank=1, world_size=2)
    list(unbroken.steps(len(unbroken) + 3))
    resumed = pf.Loader(data, 4, shuffle=True, distributed=distributed)
    resumed.load_state_dict(unbroken.state_dict())
    resumed.set_epoch(1)
    assert resumed.state_dict() == unbroken.state_dict()
    launch(RANK=1, WORLD_SIZE=2)
    same_batches(resumed.steps(9), unbroken.steps(9))


def rows(loader):
    return column(loader, "index").tolist()


@pytest.mark.parametrize("names", [("RANK", "WORLD_SIZE"), ("HOROVOD_RANK", "HOROVOD_SIZE")])
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_shuffled_loader_is_sharded_by_default(launch, ds, names, shuffle):
    loaders = []
    for rank in range(3):
        launch(**dict(zip(names, (rank, 3), strict=True)))
        loaders.append(pf.Loader(ds, 4, shuffle=shuffle))
    assert sorted(row for loader in loaders for row in rows(loader)) == list(range(50))
    assert len(rows(pf.Loader(ds, 4, shuffle=shuffle, distributed=False))) == 50


def test_of_unshuffled_loaders_only_mixed_and_weighted_ones_are_sharded(launch, ds):
    launch(RANK=1, WORLD_SIZE=2)
    for data in (pf.mix([ds, ds], [1, 1]), pf.weighted(ds, "balanced")):
        same_batches(pf.Loader(data, 5, seed=0), pf.Loader(data, 5, seed=0, rank=1, world_size=2))
    for data in (ds, pf.repeated(ds, 2), pf.bucketed(ds, [(8, 8)])):
        assert len(rows(pf.Loader(data, 5))) == 50


def test_evaluate_scores_every_row_on_every_rank(launch, ds):
    launch(RANK=1, WORLD_SIZE=2)
    for options, expected in [({}, 50), ({"shuffle": True}, 50), ({"distributed": "auto"}, 25)]:
        report = pf.shift.evaluate(lambda x: np.full((len(x), 5), 0.2), {"clean": ds}, **options)
        assert report["clean"].rows == expected


@pytest.mark.parametrize(
    "share",
    [
        lambda ds: ds.shard(1, 2),
        lambda ds: ds.shuffled(3)[1::2],
        lambda ds: ds.shard(1, 2).map(T.RandomFlip()).split(0.8)[0],
        lambda ds: pf.concat([ds.shard(1, 2), ds[1::2]]),
        lambda ds: pf.federated.partition(ds, "iid", clients=2)["1"].map(T.RandomFlip()),
    ],
)
@pytest.mark.parametrize("variables", [TORCHRUN, SRUN])
def test_a_ranks_own_share_is_not_sharded_again(launch, ds, share, variables):
    launch(**variables)
    own = share(ds)
    assert sorted(rows(pf.Loader(own, 4, shuffle=True))) == list(range(len(own)))
    assert pf.Loader(own, 4, shuffle=True, distributed="auto").world_size == 2


def test_a_subset_is_no_ranks_share(launch, ds):
    launch(**TORCHRUN)
    for subset in (ds[::2], ds[1::5], ds[10:], ds.shard(0, 1)):
        assert pf.Loader(subset, 4, shuffle=True).world_size == 2


def test_data_that_may_or_may_not_be_a_ranks_share_is_refused(launch, ds):
    launch(**TORCHRUN)
    for data, message in [(ds[0::2], "rank 1"), (pf.mix([ds.shard(1, 2), ds], [1, 1]), "parts")]:
        with pytest.raises(pf.ConfigError, match=f"{message}.*distributed=False"):
            pf.Loader(data, 4, shuffle=True)
        assert pf.Loader(data, 4, shuffle=True, distributed=False).world_size == 1


@pytest.mark.parametrize(
    "variables",
    [SRUN, {"PMI_RANK": 1, "PMI_SIZE": 2}, {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 2}],
)
def test_tasks_that_may_be_independent_jobs_must_say_so(launch, ds, variables):
    launch(**variables)
    loader = pf.Loader(ds, 5, shuffle=True)
    for use in (len, pf.Loader.peek, lambda it: next(iter(it))):
        with pytest.raises(pf.ConfigError, match=r"distributed='auto'.*distributed=False"):
            use(loader)
    assert len(pf.Loader(ds, 5, shuffle=True, distributed="auto")) == 5
    assert len(pf.Loader(ds, 5, shuffle=True, distributed=False)) == len(pf.Loader(ds, 5)) == 10
    launch(**TORCHRUN)  # as a script does before it starts torch.distributed
    assert len(rows(loader)) == 25


def test_the_hosts_of_a_tpu_pod_are_ranks(monkeypatch, ds):
    jax = types.SimpleNamespace(process_index=lambda: 1, process_count=lambda: 4)
    backend = types.SimpleNamespace(backends_are_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", backend)
    loader = pf.Loader(ds, 5, shuffle=True)
    assert len(loader) == 10
    backend.backends_are_initialized = lambda: True
    assert (len(loader), loader.rank, loader.world_size) == (3, 1, 4)


def test_recipes_shard_their_training_data(launch, tmp_path):
    write_cifar(tmp_path)
    launch(**TORCHRUN)
    loader = uncertainty.ImageNetInput(True, None, 4, "train", fake_data=True).input_fn()
    assert (loader.rank, loader.world_size) == (1, 2)
    first = []
    for rank in range(2):
        launch(RANK=rank)
        first.append(glow.get_data("cifar10", 1, 0, 0, 4, 4, 4, 32, data_dir=tmp_path)[2]["x"])
    assert not np.array_equal(*first)
