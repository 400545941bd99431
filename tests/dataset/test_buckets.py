"""`bucketed`, `repeated`, and what the recipes for diffusion need beside them."""

import numpy as np
import pytest
from helpers import column, noise, same_batches
from PIL import Image

import pixfeed as pf
from pixfeed import transforms as T

SIZES = [(8, 16), (12, 12), (16, 8)]


def shaped(*counts):
    sides = [size for size, count in zip(SIZES, counts, strict=True) for _ in range(count)]
    return pf.from_arrays(
        image=[noise(2 * h, 2 * w + k % 2, 3, seed=k) for k, (h, w) in enumerate(sides)]
    )


@pytest.mark.parametrize("counts", [(16, 8, 24), (13, 1, 11), (9, 0, 8), (1, 1, 1), (7, 20, 7)])
@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_one_size_a_step_every_row_once_and_equal_steps(counts, remainder):
    data, options = pf.bucketed(shaped(*counts), SIZES), {"shuffle": True, "remainder": remainder}
    ranks = [list(pf.Loader(data, 4, rank=k, world_size=2, **options)) for k in (0, 1)]
    served = []
    for step in zip(*ranks, strict=True):
        (size,) = {batch["image"].shape[1:3] for batch in step}
        served += [(row, size) for b in step for row in b["index"][b.get("mask", slice(None))]]
    assert sorted(row for row, _ in served) == list(range(sum(counts)))
    own = np.repeat(SIZES, counts, axis=0)
    assert sum(tuple(own[row]) != size for row, size in served) <= sum(n % 8 for n in counts)


def test_buckets_resume_on_other_ranks_and_at_another_resolution():
    ds = shaped(21, 10, 13)
    data = pf.bucketed(ds, SIZES).map(T.RandomFlip())
    whole = list(pf.Loader(data, 4, shuffle=True).steps(22))
    assert column(whole[:11], "index").tolist() != column(whole[11:], "index").tolist()
    first = pf.Loader(data, 2, shuffle=True, rank=1, world_size=2)
    list(first.steps(3))
    second = pf.Loader(data, 4, shuffle=True)
    second.load_state_dict(first.state_dict())
    same_batches(second.steps(19), whole[3:])
    larger = pf.Loader(pf.bucketed(ds, [(2 * h, 2 * w) for h, w in SIZES]), 4, shuffle=True)
    larger.load_state_dict(first.state_dict())
    assert column(list(larger.steps(19)), "index").tolist() == column(whole[3:], "index").tolist()
    with pytest.raises(pf.ConfigError, match="global batch size of 4, not 8"):
        pf.Loader(data, 8, shuffle=True).load_state_dict(first.state_dict())


def test_repeats_lie_together_and_draw_apart(ds):
    loader = pf.Loader(pf.repeated(ds.map(T.RandomAffine(30)), 3), 8, shuffle=True)
    first, second = list(loader), list(loader)
    rows = column(first, "index")
    assert len(rows) == 50 and len(set(rows)) == 17 and (rows[:48].reshape(-1, 3).std(1) == 0).all()
    assert len({image.tobytes() for image in column(first, "image")}) == 50
    assert set(column(second, "index")) != set(rows)
    in_order = pf.Loader(pf.repeated(ds, 2.5), 50)
    assert set(column(list(in_order.steps(3)), "index")) == set(range(50))


def test_the_crop_and_the_size_as_columns():
    rows, columns = np.indices((40, 60))
    ds = pf.from_arrays(image=np.dstack([rows, columns, rows]).astype("u1")[None].repeat(9, 0))
    made = ds.map(T.RandomResizedCrop(200, filter="nearest"), T.RandomFlip(), T.RecordCrop())
    for row in made.select("image", "crop", "size"):
        low, high = row["image"].min((0, 1))[:2], row["image"].max((0, 1))[:2]
        assert row["crop"].tolist() == [*low, *(high - low + 1)] and row["size"].tolist() == [
            40,
            60,
        ]
    data = pf.bucketed(ds, [(20, 20)], crop="center").map(T.RecordCrop(units="output"))
    assert pf.Loader(data, 2).peek()["crop"].tolist() == [[0, 5, 20, 20]] * 2
    with pytest.raises(pf.ConfigError, match="cannot see through RandomCrop"):
        ds.map(T.RandomCrop(8))[:2].map(T.RecordCrop())


@pytest.mark.kernels
@pytest.mark.parametrize("sides", [(203, 331), (64, 63), (33, 140), (20, 25)])
def test_adms_centre_crop(sides):
    image = noise(*sides, 3)
    picture = Image.fromarray(image)
    while min(picture.size) >= 64:
        picture = picture.resize([side // 2 for side in picture.size], Image.BOX)
    picture = picture.resize(
        [round(side * 32 / min(picture.size)) for side in picture.size], Image.BICUBIC
    )
    left, top = ((side - 32) // 2 for side in picture.size)
    wanted = np.asarray(picture)[top : top + 32, left : left + 32]
    found = pf.from_arrays(image=image[None]).map(pf.recipes.diffusion.center_crop(32))[0]["image"]
    assert np.abs(found.astype(int) - wanted).max() <= 2


def test_novelais_sizes():
    tall = [(1024, 256), (1024, 320), (1024, 384), (960, 384), (896, 384), (832, 448), (768, 512)]
    tall += [(704, 512), (640, 576), (512, 512)]
    assert set(pf.recipes.diffusion.bucket_sizes()) == {*tall, *(size[::-1] for size in tall)}


def test_a_batch_function_can_drop_columns(ds):
    def renamed(batch):
        return {"pixel_values": batch["image"]}

    def keys(**options):
        return set(pf.Loader(ds.map(T.ApplyBatch(renamed, columns=True, **options)), 4).peek())

    assert keys() == {"image", "label", "pixel_values", "index"}
    assert keys(drop="image") == {"label", "pixel_values", "index"}


@pytest.mark.kernels
@pytest.mark.parametrize("value", [0.5, "random", "random_color"])
def test_erasing_is_the_same_in_either_layout_and_leaves_its_input_alone(value):
    ds = pf.from_arrays(image=noise(40, 24, 32, 3)).map(T.ToFloat())
    erase, plain = T.RandomErasing(0.7, value=value, max_count=3), ds.column("image")
    last = pf.from_arrays(image=plain).map(erase).column("image")
    first = ds.map(erase, T.ChannelsFirst()).column("image")
    np.testing.assert_array_equal(first, last.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(plain, ds.column("image"))
    assert 18 < (last != plain).any(axis=(1, 2, 3)).sum() < 38
