"""Fusing steps changes nothing: a chain gives the same pixels, or the same refusal.

Sizes differ from row to row, so that only the kernels can find that a step does not fit. With
NUMBA_BOUNDSCHECK=1, a kernel that leaves its buffers raises an IndexError, which fails the test.
"""

import random

import pytest
from helpers import noise, photo, python, save

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.ops import planner

pytestmark = pytest.mark.kernels

SIZES = [(1, 1), (1, 37), (41, 1), (2, 3), (7, 9), (8, 33), (31, 17), (48, 64)]
SIDES = [1, 2, 3, 5, 8, 11, 16, 33]
MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]
FILTERS = ["nearest", "box", "bilinear", "bicubic", "tf_bilinear"]
ENDINGS = [[], [], [T.ChannelsFirst()], [T.ToFloat(), T.Normalize(0.4, 0.3), T.ChannelsFirst()]]


def random_steps(rng, kind):
    side, size = rng.choice(SIDES), (rng.choice(SIDES), rng.choice(SIDES))
    margins = tuple(rng.choice([0, 1, 4, 20]) for _ in range(4))
    mode, fill, filter = rng.choice(MODES), rng.choice([0, 9]), rng.choice(FILTERS)
    choices = {
        "resize": [
            [T.Resize(size, filter)],
            [T.Resize(side, filter, max_size=40)],
            [T.RandomResizedCrop(size, filter=filter)],
            [T.Fit(size, filter)],
        ],
        "crop": [
            [T.CenterCrop(size)],
            [T.Crop(margins[0], margins[1], *size)],
            [T.RandomCrop(size)],
            [T.RandomCrop(side, max_size=40)],
            [T.CenterSquare(rng.choice([0.1, 1.0]))],
        ],
        "other": [
            [T.Pad(margins, mode, fill)],
            [T.RandomCrop(size, margins, mode=mode, fill=fill)],
            [T.PadTo(size, fill=fill), T.RandomCrop(size)],
            [T.PadTo(multiple=size, position="center")],
            [T.RandomZoomOut(fill, (1, 2))],
            [T.RandomFlip(axis=rng.choice(["horizontal", "vertical"]))],
            [T.Roll(size)],
        ],
    }
    return rng.choice(choices[kind])


def random_chain(rng):
    """Half of them start with a crop and a resize, which is where most steps are fused."""
    kinds = rng.choices(["resize", "crop", "other", "other"], k=rng.randint(1, 4))
    kinds = rng.choice([[], ["crop", "resize"]]) + kinds
    return [step for kind in kinds for step in random_steps(rng, kind)] + rng.choice(ENDINGS)


def outcomes(ds, chain):
    """Each row's shape and bytes, or None if it is refused."""
    try:
        mapped = ds.map(chain, seed=0)
    except pf.ConfigError:  # a step fixed the size, and a later crop is larger
        return []
    found = []
    for row in range(len(ds)):
        try:
            image = mapped[row]["image"]
        except pf.DataError:
            found.append(None)
        else:
            found.append((image.shape, image.tobytes()))
    return found


@pytest.mark.parametrize("source", ["grey", "rgb", "jpeg"])
def test_random_chains_equal_their_steps_one_by_one(source, tmp_path, monkeypatch):
    if source == "jpeg":
        images = pf.files(
            [save(tmp_path / f"{k}.jpg", photo(*size, k)) for k, size in enumerate(SIZES)]
        )
    else:
        images = [noise(*size, 1 if source == "grey" else 3) for size in SIZES]
    ds, rng, seen = pf.from_arrays(image=images), random.Random(source), []
    for _ in range(250):
        chain = random_chain(rng)
        fused = outcomes(ds, chain)
        with monkeypatch.context() as patch:
            patch.setattr(planner, "fuse", list)
            patch.setattr(planner, "program_for", planner.program_for.__wrapped__)
            assert fused == outcomes(ds, chain), chain
        seen += fused
    assert 100 < seen.count(None) < len(seen) - 100


@pytest.mark.parametrize(
    "after",
    [T.CenterSquare(), T.Pad(2, "edge"), T.RandomCrop(4, 2, mode="wrap"), T.RandomFlip()],
    ids=lambda step: type(step).__name__,
)
@pytest.mark.parametrize(
    "refused",
    [[T.CenterCrop(2), T.Resize((8, 8))], [T.Resize(300)], [T.Resize(300, dtype="float32")]],
    ids=["crop", "limit", "limit of floats"],
)
def test_no_step_after_a_resize_undoes_its_refusal(refused, after):
    ds = pf.from_arrays(image=[noise(1, 2000, 3), noise(4, 4, 3)]).map(refused, after, seed=0)
    with pytest.raises(pf.DataError, match=r"row 0.*(smaller than the crop|past 150,000,000)"):
        ds[0]


def test_asking_for_bounds_checks_gives_them_even_if_unchecked_kernels_are_cached():
    code = """
        from pixfeed.kernels.order import permute
        try:  # the last row lies past the view, but harmlessly inside its array
            permute(np.arange(3), 3, 0, np.zeros(3, np.int64)[:2])
        except IndexError:
            print("checked")
    """
    assert [python(code, NUMBA_BOUNDSCHECK=flag) for flag in "01"] == ["", "checked"]
