"""Many parts are read in one go, and give what they give one by one."""

import pickle

import numpy as np
import pytest
from helpers import noise, same_batches

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.dataset import build

CHAIN = T.RandomCrop(6, padding=1), T.RandomFlip()


def parts(folder):
    made = []
    for k in range(9):
        part = pf.from_arrays(image=noise(7, 6, 6, 3, seed=k), label=np.arange(7) + k)
        if k % 3 == 0:
            pf.pack(part, folder / f"{k}", overwrite=True)
            part = pf.load(folder / f"{k}")
        made.append([part, part[::-2], part.shuffled(k)][k // 3])
    return made


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("join", [pf.concat, lambda some: pf.mix(some, range(1, 10), steps=9)])
def test_the_batches_are_those_of_the_plain_way(tmp_path, monkeypatch, join, seed):
    some = parts(tmp_path)

    def loaders():
        mapped = [part.map(CHAIN, seed=seed) for part in some]
        different = [part.map(CHAIN[: 1 + k % 2], seed=seed) for k, part in enumerate(some)]
        joined = join(some).map(CHAIN, seed=seed), join(mapped), join(different)
        return [pf.Loader(data, 16, shuffle=True, seed=1) for data in joined]

    quick = loaders()
    monkeypatch.setattr(build, "MANY", 100)
    for found, wanted in zip(quick, loaders(), strict=True):
        same_batches(found, wanted)


def test_arrays_are_still_not_copied_and_addresses_are_not_pickled():
    labels = np.zeros((8, 5), int)
    ds = pf.concat([pf.from_arrays(image=noise(5, 4, 4, 3), label=own) for own in labels])
    assert not ds.read()["label"].any()
    copy = pickle.loads(pickle.dumps(ds))
    labels[3] = 7
    assert (ds.read()["label"].sum(), copy.read()["label"].sum()) == (35, 0)


@pytest.mark.parametrize("rows", [60, 3])
def test_a_file_that_changes_within_an_epoch_is_noticed(tmp_path, rows):
    for k in range(6):
        np.save(tmp_path / f"{k}.npy", np.full((60, 8, 8, 3), k, "u1"))
    ds = pf.concat([pf.load(tmp_path / f"{k}.npy") for k in range(6)])
    batches = iter(pf.Loader(ds, 180, threads=0, prefetch_bytes=50_000))
    next(batches)
    np.save(tmp_path / "5.npy", np.full((rows, 8, 8, 3), 99, "u1"))
    with pytest.raises(pf.DataError, match=r"5\.npy has changed"):
        next(batches)


def test_parts_that_differ_until_their_last_transform():
    parts = [pf.from_arrays(image=noise(4, 8, 8, 1 + k % 2 * 2)) for k in range(6)]
    parts = [part.map(T.Apply(np.copy))[1:].map(T.ToRGB()) for part in parts]
    wanted = np.concatenate([part.read()["image"] for part in parts])
    np.testing.assert_array_equal(pf.concat(parts).read()["image"], wanted)
