"""Very deep views, very many shards and very large images."""

import copy
import pickle

import numpy as np
import pytest
from helpers import noise, same_batches, save

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.base import memory_maps
from pixfeed.dataset import access
from pixfeed.dataset.nodes import Request


def test_a_thousand_views(tmp_path):
    images = noise(1400, 4, 4, 3)
    ds = base = pf.from_arrays(image=images, label=np.arange(1400))
    rows = list(range(1400))
    for k in range(1000):
        ds = ds.map(T.Roll(1))[1:].with_columns(weight=np.zeros(len(ds) - 1))
        rows = rows[1:]
        if k % 100 == 0:
            ds = pf.concat([ds, base[:1].with_columns(weight=[0.0])])
            rows.append(0)
    for same in (ds, pickle.loads(pickle.dumps(ds)), copy.deepcopy(ds), pf.load(ds)):
        loader = pf.Loader(same, 8)
        assert same.column("label").tolist() == rows and loader.state_dict()["position"] == 0
        np.testing.assert_array_equal(loader.peek()["image"], images[1000:1008])
    pf.pack(ds[:3], tmp_path / "pack")
    with pytest.raises(pf.DataError, match="row 0: Apply"):
        ds.map(T.Apply(lambda image: 1 / 0))[0]


@pytest.mark.parametrize("codec", ["raw", "png"])
def test_more_shards_than_may_be_mapped(ds, tmp_path, monkeypatch, codec):
    ds = ds.with_columns(note=[f"row {k}" for k in range(50)])
    pf.pack(ds, tmp_path / "pack", shard_rows=3, codec=codec)
    monkeypatch.setattr(memory_maps, "_MOST_MAPS_AT_ONCE", 4)
    maps = len(memory_maps._Map.alive)
    packed = pf.load(tmp_path / "pack")
    same_batches(pf.Loader(packed, 16, shuffle=True), pf.Loader(ds, 16, shuffle=True))
    assert len(memory_maps._Map.alive) <= maps + 1


def test_a_chunk_of_large_images_is_done_row_by_row(tmp_path, monkeypatch):
    sides = [100] * 30 + [2500] * 5
    for k, side in enumerate(sides):
        save(tmp_path / f"a/{k:02}.jpg", np.full((side, side + k % 2, 3), k, "u1"))
    ds = pf.load(tmp_path).map(T.ToRGB())

    def widths(rows, space):
        images = ds.node.fetch(rows, ["image"], Request(space))["image"]
        return [image.shape[0] for image in images], space.held

    results = [result for _, result in access.sweep(ds.node, ["image"], widths, 2)]
    assert [side for some, _ in results for side in some] == sides
    assert [len(some) for some, _ in results] == [27] + [1] * 8
    assert max(held for _, held in results) <= 4 * access.CHUNK_BYTES
