"""Files that version 0.2 wrote still open, and mean what they meant. They are never rewritten."""

import json

import numpy as np
import pytest
from helpers import ROOT, pattern

import pixfeed as pf

STORED = ROOT / "tests/fixtures/stored"


def rows(count):
    ds = pf.from_arrays(label=np.arange(count) * 7 % 3, number=np.arange(count))
    return ds.with_classes(["cat", "dog", "emu"])


def pictures(count, height, width):
    return pf.from_arrays(image=pattern(count, height, width, 3), number=np.arange(count))


def two_shapes():
    return pf.concat([pictures(19, 8, 20), pictures(22, 20, 8)])


# For each sampler, the data and the loader's options.
SAMPLERS = {
    "in_order": lambda: (rows(30), {}),
    "shuffled": lambda: (rows(30), {"shuffle": True, "seed": 3}),
    "unseeded": lambda: (rows(30), {"shuffle": True}),
    "blocks": lambda: (rows(300), {"shuffle": "blocks", "seed": 3}),
    "split": lambda: (rows(60).split(0.7, seed=1)[0], {"shuffle": True, "seed": 3}),
    "concat": lambda: (pf.concat([rows(9), rows(20)]), {"shuffle": True, "seed": 3}),
    "mix": lambda: (pf.mix([rows(9), rows(30)], [1, 3]), {"shuffle": True, "seed": 3}),
    "weighted": lambda: (pf.weighted(rows(31), "balanced"), {"shuffle": True, "seed": 3}),
    "repeated": lambda: (pf.repeated(rows(30), 3), {"shuffle": True, "seed": 3}),
    "bucketed": lambda: (pf.bucketed(two_shapes(), [(4, 9), (9, 4)]), {"shuffle": True, "seed": 3}),
    "rank": lambda: (rows(60), {"shuffle": True, "seed": 3, "rank": 1, "world_size": 2}),
}


def loader_of(name):
    data, options = SAMPLERS[name]()
    return pf.Loader(data, 4, **options)


def numbers(loader):
    return [batch["number"].tolist() for batch in loader]


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_state_of_each_sampler_resumes_at_the_same_row(name):
    saved = json.loads((STORED / "states.json").read_text())[name]
    loader = loader_of(name)
    loader.load_state_dict(saved["state"])
    assert numbers(loader) == saved["rest_of_epoch"]
    assert numbers(loader) == saved["next_epoch"]


@pytest.mark.parametrize("format", ["webdataset", "tfrecord"])
def test_a_streaming_index_opens(format):
    ds = pf.load(STORED / f"indexed-{format}", "train", stream=True)
    batch = next(iter(pf.Loader(ds, 9)))
    np.testing.assert_array_equal(batch["image"], pattern(9, 6, 8, 3))
    assert batch["label"].tolist() == [0, 1, 2] * 3


def test_a_store_of_transparent_files_keeps_its_pixels():
    ds = pf.load(STORED / "transparent-store")
    np.testing.assert_array_equal(ds.column("image"), pattern(2, 6, 8, 4)[..., :3])


def test_a_store_of_masks_keeps_its_values():
    masks = pf.load(STORED / "mask-store").column("segmentation")
    np.testing.assert_array_equal(np.reshape(masks, (2, 6, 8)), pattern(2, 6, 8) % 2 * 255)
