"""Ranks that hold parts of one model get the same batch."""

import types

import pytest
from helpers import same_batches

import pixfeed as pf

distributed = pytest.importorskip("torch.distributed")


@pytest.fixture
def mesh_for():
    """Makes this process rank 6 of 8, with PyTorch's backend that needs no peers."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", rank=6, world_size=8, store=FakeStore())
    yield lambda **sizes: init_device_mesh("cpu", (*sizes.values(),), mesh_dim_names=(*sizes,))
    distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("sizes", "rank", "world_size"),
    [
        ({"dp": 4, "tp": 2}, 3, 4),
        ({"tp": 2, "dp": 4}, 2, 4),
        ({"pp": 2, "dp_shard": 2, "cp": 2}, 1, 2),
        ({"dp_replicate": 2, "dp_shard": 2, "tp": 2}, 3, 4),
        ({"replicate": 2, "shard": 4}, 6, 8),
        ({"tp": 8}, 0, 1),
    ],
)
def test_a_mesh_made_after_the_loader_gives_its_rank(mesh_for, ds, sizes, rank, world_size):
    loader = pf.Loader(ds, 2, shuffle=True, seed=0)
    mesh = mesh_for(**sizes)
    assert mesh.size() == 8
    same_batches(loader, pf.Loader(ds, 2, shuffle=True, seed=0, rank=rank, world_size=world_size))


def test_the_rank_is_that_of_lightnings_own_sampler(mesh_for, ds):
    strategy = pytest.importorskip("lightning.pytorch.strategies").ModelParallelStrategy
    holder = types.SimpleNamespace(device_mesh=mesh_for(data_parallel=2, tensor_parallel=4))
    theirs = strategy.distributed_sampler_kwargs.fget(holder)
    loader = pf.Loader(ds, 2, distributed=True)
    assert {"rank": loader.rank, "num_replicas": loader.world_size} == theirs
