import numpy as np
import pytest
from helpers import column, same_batches, write_cifar

import pixfeed as pf
from pixfeed.loader import ranks
from pixfeed.recipes import glow, uncertainty

BATCH_SCRIPT = {"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_NTASKS_PER_NODE": 8}


@pytest.fixture
def launch(monkeypatch):
    monkeypatch.setattr(ranks, "cpu_count", lambda: 64)
    ranks._warn_once.cache_clear()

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
    automatic, unaware = pf.Loader(ds, 5, distributed="auto"), pf.Loader(ds, 5)
    assert len(automatic) == 10
    launch(RANK=1, WORLD_SIZE=2)
    assert len(automatic) == 5
    same_batches(automatic, pf.Loader(ds, 5, rank=1, world_size=2))
    with pytest.warns(pf.PixfeedWarning, match="2 ranks"):
        assert len(column(unaware, "index")) == 50


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mixed", [False, True])
def test_a_state_loaded_before_the_ranks_start(launch, ds, mixed):
    data = pf.mix([ds[:21], ds], [1, 2]) if mixed else ds
    unbroken = pf.Loader(data, 4, shuffle=True, rank=1, world_size=2)
    list(unbroken.steps(len(unbroken) + 3))
    resumed = pf.Loader(data, 4, shuffle=True, distributed="auto")
    resumed.load_state_dict(unbroken.state_dict())
    resumed.set_epoch(1)
    launch(RANK=1, WORLD_SIZE=2)
    same_batches(resumed.steps(9), unbroken.steps(9))


def test_recipes_warn_of_ranks_too(launch, tmp_path):
    write_cifar(tmp_path)
    launch(RANK=1, WORLD_SIZE=2)
    with pytest.warns(pf.PixfeedWarning, match="2 ranks"):
        uncertainty.ImageNetInput(True, None, 4, "train", fake_data=True).input_fn()
    ranks._warn_once.cache_clear()
    with pytest.warns(pf.PixfeedWarning, match="2 ranks"):
        _, _, init = glow.get_data("cifar10", 1, 0, 0, 4, 4, 4, 32, data_dir=tmp_path)
    assert np.shape(init["y"]) == (4,)
