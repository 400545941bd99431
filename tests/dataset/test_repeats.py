"""`split` and `folds` never put one image in two parts."""

import numpy as np
import pytest
from helpers import noise
from support.reading import flat_files, labels, levels

import pixfeed as pf
from pixfeed import transforms as T


@pytest.fixture
def paths(tmp_path):
    names = [f"{k}.png" for k in range(40)]
    flat_files(tmp_path, *names)
    return [f"{tmp_path}/{name}" for name in names]


def repeated(paths, kind):
    """Each of 40 images on two rows. An image's level is its number, and its label that mod 2."""
    once = pf.from_arrays(image=pf.files(paths), label=np.arange(40) % 2)
    if kind == "listed":
        spellings = [*paths, *("/./".join(path.rsplit("/", 1)) for path in paths)]
        return pf.from_arrays(image=pf.files(spellings), label=np.arange(80) % 2)
    if kind == "opened twice":
        return pf.concat([pf.load(paths), pf.load(paths)]).with_columns(label=np.arange(80) % 2)
    if kind == "augmented":
        return pf.concat([once, once.map(T.RandomFlip())]).rename(image="x").rename(x="image")
    return pf.from_arrays(**once.read())[np.arange(80) % 40]


@pytest.mark.parametrize("kind", ["listed", "opened twice", "augmented", "indexed"])
def test_an_images_rows_stay_together(paths, kind):
    ds = repeated(paths, kind)
    pairs = [ds.split(0.75), ds.split(60, shuffle=False), ds.split(0.75, stratify=True)]
    for train, validation in (*pairs, *ds.folds(4), *ds.folds(4, stratify=True)):
        assert (len(train), len(validation)) == (60, 20)
        assert not set(levels(train)) & set(levels(validation))
    assert np.bincount(labels(pairs[2][1])).tolist() == [10, 10]
    assert set(levels(ds.split(0.75, seed=1)[1])) != set(levels(pairs[0][1]))


def test_groups_that_share_an_image_stay_together(paths):
    ds = repeated(paths, "listed")
    numbers = np.arange(40)
    # Within each ten images, every group shares an image with the next.
    groups = np.append(numbers, np.minimum(numbers + 1, numbers // 10 * 10 + 9))
    for _, validation in ds.folds(4, groups=groups):
        assert len(validation) == 20 and len({level // 10 for level in levels(validation)}) == 1


def test_no_part_is_left_empty(paths):
    ds = pf.from_arrays(image=pf.files(paths[:1] * 50 + paths[1:3]))
    assert sorted(map(len, ds.split(0.4, 0.3, 0.3))) == [1, 1, 50]
    with pytest.raises(pf.ConfigError, match="only 3 different images, too few for 4 parts"):
        ds.folds(4)


def test_distinct_images_split_as_plain_rows_do(paths, tmp_path):
    np.save(tmp_path / "all.npy", noise(40, 4, 4, 3))  # one file, but forty images
    expected = pf.from_arrays(label=np.arange(40)).shuffled(3).indices[:30].tolist()
    for source in (paths, tmp_path / "all.npy"):
        assert pf.load(source)[np.arange(40)].split(30, seed=3)[0].indices.tolist() == expected


def test_an_images_rows_stay_together_after_packing_and_caching(tmp_path):
    ds = pf.from_arrays(image=np.zeros((20, 4, 4, 3), "u1"), number=np.arange(20))
    twice = pf.concat([ds, ds])
    pf.pack(twice, tmp_path / "pack", shuffle=True)
    for stored in (pf.load(tmp_path / "pack"), twice.cache()):
        first, second = (set(part.column("number").tolist()) for part in stored.split(0.5))
        assert first.isdisjoint(second) and len(first | second) == 20
