import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pixfeed as pf
from pixfeed.data.derived_columns import RunColumn
from pixfeed.dataset.build import from_columns


def sharded(counts):
    """Each row holds its shard's number, and no row is stored."""
    return from_columns({"shard": RunColumn(range(len(counts)), counts)}, shard_rows=counts)


def blocks(data, size, **options):
    return pf.Loader(data, size, shuffle="blocks", seed=3, **options)


def column(loader, name="index"):
    return [batch[name].tolist() for batch in loader]


VIEWS = {
    "whole": lambda ds: ds,
    "slice": lambda ds: ds[3::2],
    "reversed": lambda ds: ds[::-1],
    "mask": lambda ds: ds[np.arange(len(ds)) % 3 > 0],
    "split": lambda ds: ds.split(0.7, seed=1)[0],
    "concat": lambda ds: pf.concat([ds.shuffled(2), ds[2:]])[1:],
}


@settings(max_examples=120, deadline=None, database=None)
@given(
    counts=st.lists(st.integers(0, 40), min_size=1, max_size=30).filter(lambda it: sum(it) > 30),
    window=st.none() | st.integers(1, 40),
    view=st.sampled_from(list(VIEWS)),
    world=st.integers(1, 4),
    size=st.integers(2, 9),
    remainder=st.sampled_from(["keep", "pad"]),
)
def test_every_row_comes_once_in_the_same_global_batches(
    counts, window, view, world, size, remainder
):
    ds, options = VIEWS[view](sharded(counts)), {"window": window, "remainder": remainder}
    whole = list(blocks(ds, size * world, **options))
    real = [it["index"][it["mask"]] if "mask" in it else it["index"] for it in whole]
    assert sorted(np.concatenate(real)) == list(range(len(ds)))
    ranks = [column(blocks(ds, size, rank=k, world_size=world, **options)) for k in range(world)]
    together = [[row for own in step for row in own] for step in zip(*ranks, strict=True)]
    assert sorted(row for step in together for row in step) == sorted(
        row for batch in whole for row in batch["index"]
    )
    exact = len(whole) if remainder == "pad" else max(0, len(whole) - 2)  # "keep" may borrow rows
    assert together[:exact] == [batch["index"].tolist() for batch in whole[:exact]]


@pytest.mark.parametrize("view", ["whole", "slice", "reversed", "mask", "split"])
def test_only_a_window_of_shards_is_open_at_a_time(view):
    ds = VIEWS[view](sharded([20 + k % 7 for k in range(50)]))
    order = np.concatenate(column(blocks(ds, 1, window=6), "shard"))
    spans = [np.flatnonzero(order == shard)[[0, -1]] for shard in range(50)]
    assert max(sum(a <= at <= b for a, b in spans) for at in range(len(order))) == 6


def test_shards_and_their_rows_are_shuffled_anew_each_epoch():
    loader = blocks(sharded([100] * 64), 4)
    first, second = (np.array(column(loader)) for _ in range(2))
    assert len(set(first[0] // 100)) == 4  # the default window
    assert set(first[0] // 100) != set(second[0] // 100)
    within = first[:100, 0] % 100
    assert sorted(within) == list(range(100)) and abs(np.corrcoef(within, range(100))[0, 1]) < 0.35


@pytest.mark.parametrize("size", [1, 5, 8])
@pytest.mark.parametrize("kind", ["plain", "mix", "repeated"])
def test_each_rank_keeps_to_its_share_of_the_shards(size, kind):
    ds = sharded([60] * 128)
    data, size = {
        "plain": (ds, size),
        "mix": (pf.mix([ds, ds.with_columns(shard=ds.column("shard") + 128)], [1, 1]), 2 * size),
        "repeated": (pf.repeated(ds, 2), 2 * size),
    }[kind]
    seen = [
        set(np.concatenate(column(blocks(data, size, rank=rank, world_size=4), "shard")))
        for rank in range(4)
    ]
    assert sum(map(len, seen)) <= 1.05 * len(set.union(*seen))


def test_a_resume_with_another_batch_size_still_gives_every_row_once():
    ds = sharded([17] * 40)
    loader = blocks(ds, 12)
    before = column(loader.steps(9))
    resumed = blocks(ds, 5)
    resumed.load_state_dict(loader.state_dict())
    assert sorted(row for rows in before + column(resumed) for row in rows) == list(range(len(ds)))
    with pytest.raises(pf.ConfigError, match="window"):
        blocks(ds, 12, window=8).load_state_dict(loader.state_dict())
    with pytest.raises(pf.ConfigError, match="shuffle='blocks'"):
        pf.Loader(ds, 12, shuffle=True, seed=3).load_state_dict(loader.state_dict())


def test_a_trillion_rows_need_no_table():
    loader = blocks(sharded([10**7] * 10**5), 64)
    loader.load_state_dict(loader.state_dict() | {"position": 9 * 10**11})
    batch = loader.peek()
    assert len(set(batch["shard"])) == 64 and (batch["index"] // 10**7 == batch["shard"]).all()


def test_a_mix_keeps_each_ranks_shares_and_each_sources_passes():
    data = pf.mix([sharded([9] * 32), sharded([6] * 8)], [3, 1])
    batches = [it for k in range(2) for it in blocks(data, 8, rank=k, world_size=2)]
    assert {int(batch["source"].sum()) for batch in batches} == {2}
    index, source = (np.concatenate([it[name] for it in batches]) for name in ("index", "source"))
    assert sorted(index[source == 0]) == list(range(288))
    assert sorted(index[source == 1]) == sorted([*range(48)] * 2)


def test_rows_sorted_by_class_are_refused_and_a_shuffled_pack_mends_them(tmp_path):
    ds = pf.from_arrays(image=np.zeros((640, 1, 1, 1), "u1"), label=np.arange(640) // 64)
    pf.pack(ds, tmp_path / "sorted", shard_rows=20)
    stored = pf.load(tmp_path / "sorted")
    for data, options in (
        (stored, {}),
        (stored, {"window": 2, "rank": 1, "world_size": 2}),
        (pf.load(tmp_path / "sorted", stream=True), {}),
        (pf.mix([ds.shuffled(), stored], [1, 1]), {}),
    ):
        with pytest.raises(pf.ConfigError, match=r"sorted by class.*shuffle=True"):
            list(blocks(data, 16, **options))
    assert len(list(blocks(stored, 16, window=32))) == 40
    two_classes = ds.with_columns(label=np.arange(640) // 320)
    assert len(list(blocks(two_classes, 16))) == 40
    pf.pack(ds, tmp_path / "mixed", shard_rows=20, shuffle=True, seed=2)
    mixed = pf.load(tmp_path / "mixed")
    assert (mixed.column("label") == ds.shuffled(2).column("label")).all()
    assert np.mean([len(set(batch["label"])) for batch in blocks(mixed, 16)]) > 7


def test_bad_arguments(ds):
    with pytest.raises(pf.ConfigError, match="window is for"):
        pf.Loader(ds, 4, shuffle=True, window=4)
    with pytest.raises(pf.ConfigError, match="blocks"):
        pf.Loader(ds, 4, shuffle="block")
    with pytest.raises(pf.ConfigError, match="window"):
        blocks(ds, 4, window=0)
    with pytest.raises(pf.ConfigError, match="Weighted"):
        blocks(pf.weighted(ds, "balanced"), 4)
    assert list(blocks(ds[:0], 4)) == []


def test_sorted_rows_are_judged_by_their_classes_true_shares(tmp_path):
    uneven = pf.from_arrays(label=np.repeat(np.arange(7), [327, 514, 1099, 115, 1113, 6705, 142]))
    assert len(list(pf.Loader(uneven, 32, shuffle="blocks", window=512))) == 313
    pf.pack(pf.from_arrays(label=np.repeat([0, 1], 5000)), tmp_path / "two", shard_rows=500)
    with pytest.raises(pf.ConfigError, match="sorted by class"):
        list(pf.Loader(pf.load(tmp_path / "two"), 64, shuffle="blocks", window=4))
