"""`Loader.stats`."""

import time

import pytest
from helpers import noise, photo, save

import pixfeed as pf
from pixfeed import transforms as T


@pytest.mark.parametrize("threads", [0, 2])
def test_it_counts_what_was_handed_over(threads):
    loader = pf.Loader(pf.from_arrays(image=noise(10, 4, 4, 3)), 4, threads=threads)
    assert not any(loader.stats().values())
    list(loader), list(loader)
    stats = loader.stats()
    assert (stats["batches"], stats["images"], stats["decoding"]) == (6, 20, 0)


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "bmp"])
def test_each_stage_is_charged_with_its_own_work(tmp_path, ending):
    def slow(image):
        time.sleep(0.01)
        return image

    paths = [save(tmp_path / f"{k}.{ending}", photo(40, 50, seed=k)) for k in range(4)]
    ds = pf.from_arrays(image=pf.files(paths)).map(T.Resize((8, 8)), T.Apply(slow))
    loader = pf.Loader(ds, 2, threads=0)
    list(loader)
    stats = loader.stats()
    assert stats["reading"] > 0 and stats["decoding"] > 0 and stats["transforming"] >= 0.04
    assert stats["waited"] >= stats["reading"] + stats["decoding"] + stats["transforming"]
