"""`Dataset.cache`."""

import os

import numpy as np
import pytest
from helpers import noise, photo, python, same_batches, save

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.base.home import home


@pytest.fixture
def photos(tmp_path):
    for k in range(6):
        save(tmp_path / f"in/c{k % 2}/{k}.jpg", photo(60 + 3 * k, 90, seed=k))
    return tmp_path / "in"


def entries():
    return {path: path.stat().st_mtime_ns for path in home().glob("cache/dataset-*/manifest.json")}


def test_it_changes_no_row_and_no_later_draw(photos):
    small = pf.load(photos).map(T.RandomFlip(), seed=1).map(T.Resize(24))
    cached = small.cache()
    assert cached.classes == small.classes
    assert cached.column("path").tolist() == small.column("path").tolist()
    loaders = [pf.Loader(ds.map(T.RandomCrop(16)), 4, shuffle=True) for ds in (small, cached)]
    same_batches(*map(list, loaders))


def test_it_is_reused_until_the_transforms_or_the_files_change(photos):
    def cached(size):
        return pf.load(photos).map(T.Resize((size, size))).cache().column("image")

    before, made = cached(8), entries()
    assert np.array_equal(cached(8), before) and entries() == made and len(made) == 1
    assert cached(9).shape == (6, 9, 9, 3) and len(entries()) == 2
    save(photos / "c0/0.jpg", np.zeros((60, 90, 3), np.uint8))
    after = cached(8)
    assert not after[0].any() and np.array_equal(after[1:], before[1:])


def test_another_process_reuses_it(photos):
    code = "import sys, pixfeed as pf; pf.load(sys.argv[1]).cache()"
    python(code, photos)
    made = entries()
    python(code, photos)
    assert len(made) == 1 and entries() == made


def test_a_damaged_copy_is_made_again(photos):
    ds = pf.from_arrays(image=noise(5, 8, 8, 3), label=np.arange(5))
    ds.cache()
    (manifest,) = entries()
    os.truncate(max(manifest.parent.glob("image*"), key=os.path.getsize), 100)
    assert np.array_equal(ds.cache().column("image"), ds.column("image"))


def test_fresh_draws_are_not_frozen(photos):
    with pytest.raises(pf.ConfigError, match="freeze one epoch's random parameters"):
        pf.load(photos).map(T.RandomFlip()).cache()
