"""Packing what a model made, and batches by shape."""

import numpy as np
import pytest
from helpers import noise, same_batches
from PIL import Image

import pixfeed as pf

SHAPES = [(4, 8, 8), (4, 6, 10), (4, 10, 6)]
COUNTS = [9, 6, 5]


def made():
    first = 0
    for shape, count in zip(SHAPES, COUNTS, strict=True):
        numbers = np.arange(first, first := first + count)
        latents = np.ones((count, *shape), "f2") * numbers[:, None, None, None].astype("f2")
        yield {"latent": latents, "caption": [f"é {k}" for k in numbers], "number": numbers}


@pytest.fixture
def latents(tmp_path):
    pf.pack(made(), tmp_path / "latents", shard_rows=7)
    return pf.load(tmp_path / "latents")


def test_latents_come_back_as_they_were(latents, tmp_path):
    assert [path.name for path in tmp_path.iterdir() if "home" not in path.name] == ["latents"]
    wanted = [row for batch in made() for row in batch["latent"]]
    for k, row in enumerate(latents):
        np.testing.assert_array_equal(row["latent"], wanted[k], strict=True)
        assert row["caption"] == f"é {k}"


@pytest.mark.parametrize(("remainder", "rows"), [("keep", 20), ("pad", 20), ("drop", 16)])
@pytest.mark.parametrize("ranks", [1, 2])
def test_buckets_by_shape_never_resize(latents, remainder, rows, ranks):
    data, seen = pf.bucketed(latents, by="latent"), []
    options = {"shuffle": True, "seed": 1, "remainder": remainder, "world_size": ranks}
    loaders = [pf.Loader(data, 4 // ranks, rank=k, **options) for k in range(ranks)]
    steps = list(zip(*loaders, strict=True))
    assert len(steps) == len(loaders[0])
    for batches in steps:
        assert len({batch["latent"].shape[1:] for batch in batches}) == 1
        for batch in batches:
            assert len(batch["index"]) == 4 // ranks or (
                remainder == "keep" and len(batch["index"])
            )
            assert batch["latent"][:, 0, 0, 0].tolist() == batch["index"].tolist()
            seen += batch["index"][batch.get("mask", slice(None))].tolist()
    assert len(seen) == len(set(seen)) == rows


def test_buckets_by_shape_resume(latents):
    whole, first, second = (
        pf.Loader(pf.bucketed(latents, by="latent"), 4, shuffle=True, seed=0, threads=k)
        for k in (0, 2, 1)
    )
    begun = list(first.steps(3))
    second.load_state_dict(first.state_dict())
    same_batches([*begun, *second], whole)


def test_generated_images_are_mixed_in(tmp_path):
    images = noise(10, 32, 32, 3)
    real = pf.from_arrays(image=images // 2, label=np.arange(10))
    pf.pack(
        ({"image": images[k : k + 5], "label": range(k, k + 5)} for k in (0, 5)), tmp_path / "made"
    )
    synthetic = pf.recipes.ddpm.load(tmp_path / "made")
    np.testing.assert_array_equal(synthetic.read()["image"], images)
    batch = pf.Loader(pf.recipes.ddpm.mixed(real, synthetic), 4, shuffle=True).peek()
    assert sorted(batch["source"]) == [0, 0, 1, 1]


def test_a_loaders_padding_is_left_out(ds, tmp_path):
    pf.pack(pf.Loader(ds, 5, remainder="pad"), tmp_path / "pack")
    same_batches([pf.load(tmp_path / "pack").read()], [ds.read()])


def test_an_interrupted_or_refused_run_leaves_nothing(tmp_path, latents):
    def interrupted():
        yield from made()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pf.pack(interrupted(), tmp_path / "new" / "pack")
    assert not list((tmp_path / "new").iterdir())
    with pytest.raises(pf.ConfigError, match="overwrite=True"):
        pf.pack(interrupted(), tmp_path / "latents")
    for batches, message in [
        ([{"a": [1]}, {"b": [1]}], "batch 1: it has"),
        ([{"a": [1, 2], "b": [1]}], "batch 0: each column needs"),
        ([{"a": [1]}, {"a": [0.5]}], "batch 1: 'a' is float64"),
        ([], "no rows"),
    ]:
        with pytest.raises(pf.DataError, match=message):
            pf.pack(batches, tmp_path / "bad")


def packed(batches, path):
    pf.pack(batches, path)
    return pf.load(path)


def test_only_its_name_makes_a_column_the_image(tmp_path):
    batches = [{"tokens": np.ones((2, length, 16), "f4")} for length in (5, 7)]
    shapes = [row["tokens"].shape for row in packed(batches, tmp_path / "a")]
    assert shapes == [(5, 16), (5, 16), (7, 16), (7, 16)]


def test_a_loaders_padding_is_dropped_and_a_column_named_mask_is_kept(tmp_path):
    rows = pf.from_arrays(image=np.zeros((5, 4, 4), "u1"), mask=np.arange(5) % 2 == 1)
    for number, options in enumerate([{}, {"remainder": "pad", "mask_name": "real"}]):
        stored = packed(pf.Loader(rows, 3, **options), tmp_path / f"{number}")
        assert stored.column("mask").tolist() == [False, True, False, True, False]


def test_pillow_images_keep_their_colours_and_ragged_ones_need_channels_last(tmp_path):
    red = Image.new("RGB", (8, 9), (255, 0, 0)).convert("P")
    assert packed([{"image": [red]}], tmp_path / "a")[0]["image"][0, 0].tolist() == [255, 0, 0]
    with pytest.raises(pf.DataError, match="channels last"):
        pf.pack([{"image": np.ones((2, 3, side, 9), "u1")} for side in (8, 10)], tmp_path / "b")
