"""`pf.duplicates`."""

import itertools

import numpy as np
import pytest
from helpers import noise, photo, save
from PIL import Image
from scipy import sparse

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.checking import duplicates

pytestmark = pytest.mark.kernels


def planted(folder, originals):
    """Each original, and then each at quality 60, at half size and as PNG."""
    copies = [[folder / f"{kind}{k}" for k in range(len(originals))] for kind in "abc"]
    for original, poorer, smaller, lossless in zip(originals, *copies, strict=True):
        image = Image.open(original).convert("RGB")
        image.save(poorer, "JPEG", quality=60)
        image.resize((image.width // 2, image.height // 2)).save(smaller, "JPEG")
        image.save(lossless, "PNG", compress_level=1)
    return pf.from_arrays(image=pf.files([*originals, *itertools.chain(*copies)]))


def test_copies_share_a_group_and_stay_in_one_split(tmp_path):
    ds = planted(tmp_path, [save(tmp_path / f"{k}.jpg", photo(200, 280, k)) for k in range(20)])
    groups = pf.duplicates(ds)
    assert groups.dtype == np.int64 and groups.tolist() == [*range(20)] * 4
    train, test = (set(groups[part.indices]) for part in ds.split(0.75, groups=groups))
    assert train.isdisjoint(test)


def test_real_photographs(tmp_path, shared):
    originals = sorted((shared / "imagenet-200/images").glob("*/*"))
    own, *copies = pf.duplicates(planted(tmp_path, originals)).reshape(4, -1)
    assert len(set(own)) == len(originals) and (np.array(copies) == own).mean() >= 0.97


def test_blank_images_are_copies_only_if_they_are_equal():
    images = [np.full((40, 40, 3), level, "u1") for level in (0, 1, 2, 128, 255, 0)]
    images += [noise(40, 40, 3, seed=seed) % 3 for seed in (1, 2, 1)]
    assert pf.duplicates(pf.from_arrays(image=images)).tolist() == [0, 1, 2, 3, 4, 0, 5, 6, 5]


@pytest.mark.parametrize(("dtype", "channels"), [("u2", 13), ("f4", 1), ("u1", 4)])
def test_other_kinds_of_pixels(dtype, channels):
    images = np.stack([np.resize(photo(48, 48, k).T, (channels, 48, 48)).T for k in (0, 1, 0, 2)])
    assert pf.duplicates(pf.from_arrays(image=images.astype(dtype))).tolist() == [0, 1, 0, 2]


def test_hashes_are_cached_until_a_file_changes(tmp_path, monkeypatch):
    for k in range(40):
        save(tmp_path / f"in/{k}.jpg", photo(120, 100, k))
    assert pf.duplicates(pf.load(tmp_path / "in")).max() == 39
    with monkeypatch.context() as patch:
        patch.setattr(duplicates, "_of_rows", None)
        assert pf.duplicates(pf.load(tmp_path / "in")).max() == 39
    save(tmp_path / "in/7.jpg", photo(120, 100, 8))
    assert pf.duplicates(pf.load(tmp_path / "in")).max() == 38


def test_the_search_finds_what_comparing_all_pairs_finds():
    rng = np.random.default_rng(0)
    bits = (rng.random((150, 1, 64)) < 0.5) ^ (rng.random((150, 4, 64)) < 0.05)
    bits = rng.permutation(bits.reshape(-1, 64))
    is_near = (bits[:, None] != bits).sum(axis=2) <= 6
    _, wanted = sparse.csgraph.connected_components(is_near)
    hashes = np.packbits(bits, axis=1).view(np.int64)[:, 0]
    found = duplicates.Signatures(hashes, np.zeros((600, 4), "i1"), np.ones((600, 5), "f4"))
    assert duplicates.groups_of(found).tolist() == wanted.tolist() and 150 < wanted.max() < 500


def test_bad_input(ds, tmp_path):
    assert pf.duplicates(ds[:0]).shape == (0,)
    with pytest.raises(pf.ConfigError, match="before map"):
        pf.duplicates(ds.map(T.RandomFlip()))
    paths = [save(tmp_path / f"{k}.jpg", photo(99, 99, k)) for k in range(3)]
    paths[1].write_bytes(paths[1].read_bytes()[:700])
    with pytest.raises(pf.DataError, match=r"row 1 .*1\.jpg"):
        pf.duplicates(pf.from_arrays(image=pf.files(paths)))


def test_channels_first_images():
    ds = pf.from_arrays(image=np.stack([photo(48, 56, k) for k in (0, 1, 0, 2)]))
    assert pf.duplicates(ds.map(T.ChannelsFirst())).tolist() == [0, 1, 0, 2]
