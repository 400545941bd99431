"""`tiles` and `stitch`."""

import pickle

import numpy as np
import pytest
from helpers import noise, photo, pillow, same_batches, save

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.ops import decoding

pytestmark = pytest.mark.kernels


@pytest.fixture(params=["PNG", "TIFF", "JPEG"])
def files(request, tmp_path):
    sizes = enumerate([(50, 70), (32, 32), (20, 45)])
    return [save(tmp_path / f"{k}.{request.param}", photo(*s, k), request.param) for k, s in sizes]


def test_tiles_are_slices_in_row_major_order_and_stitch_back(files):
    images = [pillow(path.read_bytes()) for path in files]
    ds = pf.from_arrays(
        image=pf.files(files), seg=[it[..., 0] % 5 for it in images], label=[4, 5, 6]
    )
    tiles = pf.tiles(ds.with_roles(seg="mask"), 32, stride=24)
    places = [[0, y, x] for y in (0, 18) for x in (0, 24, 38)] + [[1, 0, 0], [2, 0, 0], [2, 0, 13]]
    assert tiles.column("tile").tolist() == places
    batch = tiles.read()
    for number, (k, y, x) in enumerate(places):
        part = images[k][y : y + 32, x : x + 32]
        np.testing.assert_array_equal(tiles[number]["image"][: len(part)], part)
        np.testing.assert_array_equal(batch["image"][number, : len(part)], part)
        np.testing.assert_array_equal(batch["seg"][number, : len(part)], part[..., 0] % 5)
        assert (batch["seg"][number, len(part) :] == 255).all() and batch["label"][number] == 4 + k
    planes = (row for b in pf.Loader(tiles.map(T.ChannelsFirst()), 4) for row in b["image"])
    for found, wanted in zip(tiles.stitch(planes), images, strict=True):
        np.testing.assert_array_equal(found, wanted.transpose(2, 0, 1))
    same_batches(*(pf.Loader(tiles, 2, shuffle=True, seed=0, threads=k) for k in (0, 3)))


def test_an_image_is_decoded_once_for_all_its_tiles(tmp_path, monkeypatch):
    calls, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *given: calls.append(1) or decode(*given))
    paths = [save(tmp_path / f"{k}.png", noise(200, 300, 3)) for k in range(2)]
    tiles = pf.tiles(pf.from_arrays(image=pf.files(paths)), 50)
    assert sum(len(batch["image"]) for batch in pf.Loader(tiles, 5, threads=2)) == 48
    assert len(calls) == 2


def test_overlaps_are_averaged_and_the_count_is_checked():
    tiles = pf.tiles(pf.from_arrays(image=noise(2, 4, 6, 1)), 4, stride=2)
    outputs = [np.full((4, 4), value) for value in (1, 3, 5, 6)]
    found = [image[0].tolist() for image in tiles.stitch(outputs)]
    assert found == [[1, 1, 2, 2, 3, 3], [5, 5, 5.5, 5.5, 6, 6]]
    for wrong in (outputs[:3], outputs * 2, iter(outputs[:3]), iter(outputs * 2)):
        with pytest.raises(pf.DataError, match="there are 4 tiles"):
            list(tiles.stitch(wrong))
    with pytest.raises(pf.ConfigError, match="would leave gaps"):
        pf.tiles(tiles, 2, stride=3)


def test_pairs_at_two_scales_and_splits_by_image():
    low = noise(10, 8, 12, 3)
    ds = pf.from_arrays(image=low.repeat(2, 1).repeat(2, 2), low=low).with_roles(low="image")
    tiles = pf.tiles(ds, 8)
    batch = tiles.read()
    np.testing.assert_array_equal(batch["image"][:, ::2, ::2], batch["low"])
    train, test = (set(part.column("tile")[:, 0]) for part in tiles.split(0.7))
    assert len(train) == 7 and train.isdisjoint(test)


def test_tiles_still_stitch_after_pickling():
    image = noise(40, 50, 3)
    tiles = pickle.loads(pickle.dumps(pf.tiles(pf.from_arrays(image=image[None]), 32)))
    (whole,) = tiles.stitch(row["image"] for row in tiles)
    np.testing.assert_array_equal(whole, image)
