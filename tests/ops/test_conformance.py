"""What every transform must do. A new one fails here until it is given a case."""

import dataclasses
from typing import NamedTuple

import numba
import numpy as np
import pytest
from every_transform import EVERY_TRANSFORM
from helpers import encoded, noise, photo, pillow, put

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.dataset.transform_nodes import map_key
from pixfeed.kernels.codes import Border, Move, MoveKind
from pixfeed.kernels.core.op import call_geometry
from pixfeed.kernels.core.records import Floats, Packed
from pixfeed.kernels.images import color, window
from pixfeed.kernels.order import step_keys
from pixfeed.ops import planner
from pixfeed.ops.base import with_salts
from pixfeed.ops.instructions import Call, Window
from pixfeed.ops.user import BatchTransform


@numba.njit
def geometry_at(where, height, width, params, key):
    return call_geometry(where, height, width, params, key)


pytestmark = pytest.mark.kernels


each_transform = pytest.mark.parametrize(
    "transform", EVERY_TRANSFORM, ids=lambda t: type(t).__name__
)


def fit_for(transform, ds):
    ds = ds.select("image").with_columns(label=np.arange(len(ds)) % 2)
    if transform.needs_boxes or isinstance(transform, T.BoxFormat):
        ds = ds.with_columns(boxes=[[[30, 30, 80, 70]]] * len(ds)).with_roles(boxes="boxes")
    return ds.map(transform)


def batch_of(ds, transform, seed=0):
    """Its images, each column as a list."""
    made = fit_for(transform, ds)
    mixed = None if isinstance(transform, BatchTransform) else "list"
    batch = pf.Loader(made, len(ds), seed=seed, mixed_sizes=mixed).peek()
    return {name: list(batch[name]) for name in made.schema.views or ["image"]}


def bytes_of(batch):
    return [(image.shape, image.tobytes()) for images in batch.values() for image in images]


def test_every_transform_has_a_case():
    assert {type(case).__name__ for case in EVERY_TRANSFORM} == set(T.__all__) - {
        "Transform",
        "from_albumentations",
        "from_torchvision",
    }


@each_transform
@pytest.mark.parametrize("channels", [1, 3])
def test_input_untouched_and_output_as_declared(transform, channels):
    images = noise(12, 104, 120, channels)
    ds = pf.from_arrays(image=images, label=np.arange(12) % 2)
    batch = batch_of(ds, transform)
    np.testing.assert_array_equal(images, noise(12, 104, 120, channels))
    for name, made in batch.items():
        spec = fit_for(transform, ds).columns[name]
        for image in made:
            assert not np.shares_memory(image, images)
            if spec is not None:
                sides = zip(spec.array_shape, image.shape, strict=True)
                assert all(side in (None, found) for side, found in sides)
                assert image.dtype == spec.dtype


@each_transform
def test_seeds_matter_if_and_only_if_it_draws(transform):
    ds = pf.from_arrays(image=noise(12, 104, 120, 3))
    first, again, *others = (bytes_of(batch_of(ds, transform, seed)) for seed in (0, 0, 1, 2))
    assert first == again
    assert any(first != other for other in others) == transform.is_random


@each_transform
def test_the_footprint_is_sufficient(transform, tmp_path):
    """The decoder leaves all else unwritten, so a footprint that is too small shows as garbage."""
    files = [put(tmp_path / f"{k:02}.jpg", encoded(photo(104, 120, k), "JPEG")) for k in range(12)]
    decoded = pf.from_arrays(image=np.stack([pillow(file) for file in files]))
    expected, found = batch_of(decoded, transform), batch_of(pf.load(tmp_path), transform)
    assert bytes_of(found) == bytes_of(expected)


def calls_of(transform, ds):
    fused = planner.instructions(with_salts(np.ravel(transform), 0), ds.columns["image"])
    return [instruction.call() for instruction in fused]


def is_one_map(case):
    is_policy = isinstance(case, T.RandAugment | T.AutoAugment)  # the scenes' tests have these
    if isinstance(case, T.RandomPerspective) or getattr(case, "perspective", 0):
        return False  # its map is compared with Pillow's, in test_turns_and_class_crops.py
    return case.is_geometric and case.is_compiled and case.carries("boxes") and not is_policy


@pytest.mark.parametrize(
    "transform",
    [
        *filter(is_one_map, EVERY_TRANSFORM),
        [T.CenterCrop(90), T.Resize(120), T.RandomCrop(100), T.RandomFlip()],
        [T.RandomAffine(20), T.RandomFlip()],
    ],
    ids=lambda t: type(t).__name__,
)
def test_geometry_maps_each_point_to_where_its_pixel_goes(transform):
    """The image holds its own coordinates, and blue marks what is neither fill nor edge."""
    rows, columns = np.indices((104, 120))
    image = np.dstack([2 * rows, 2 * columns, np.full_like(rows, 77)]).astype("u1")
    ds, checked = pf.from_arrays(image=image[None].repeat(40, 0)), 0
    for row, example in enumerate(ds.map(transform, seed=0)):
        made, size, matrix = example["image"], (104, 120), np.eye(3)
        for call in calls_of(transform, ds):
            key = int(step_keys(np.array([row]), map_key(0), call.salt)[0]) if call.is_random else 0
            packed = Packed([call.params])
            own, *size = geometry_at(call.op.geometry.address, *size, packed.address, key)
            matrix = np.reshape([*own, 0, 0, 1], (3, 3)) @ matrix
        a, b, c, d, e, f = matrix[:2].ravel()
        assert tuple(size) == made.shape[:2]
        y, x = np.random.default_rng(row).uniform((12, 12), (92, 108), (50, 2)).T
        to_y, to_x = np.floor([a * y + b * x + c, d * y + e * x + f]).astype(int)
        inside = (to_y > 0) & (to_y < size[0] - 1) & (to_x > 0) & (to_x < size[1] - 1)
        found, wanted = made[to_y[inside], to_x[inside]], np.c_[y, x][inside]
        if isinstance(transform, T.TrivialAugment):  # only where colours are kept
            keeps_colours = np.isin(made[..., 2], (0, 77)).all() and made[..., :2].max() > 150
            if not keeps_colours or (a, b, c, d, e, f) == (1, 0, 0, 0, 1, 0):
                continue
            if len(np.unique(made[..., 0])) < 60 or (made[..., :2] % 2).any():
                continue
            found, wanted = found[found[:, 2] == 77], wanted[found[:, 2] == 77]
        # Half an output pixel each way, seen in the input, and half an input pixel for rounding.
        reach = 0.5 * np.abs(np.linalg.inv([[a, b], [d, e]])).sum(1).max() + 0.5 + 1e-6
        assert np.abs(found[:, :2] / 2 + 0.5 - wanted).max(initial=0) <= reach
        checked += len(found)
    assert checked > 20


def test_only_what_depends_on_the_batch_needs_a_loader():
    ds = pf.from_arrays(image=noise(2, 104, 120, 3), label=[0, 1])
    for case in EVERY_TRANSFORM:
        if isinstance(case, BatchTransform):
            with pytest.raises(pf.ConfigError, match="only in a Loader"):
                fit_for(case, ds)[0]
        else:
            assert fit_for(case, ds)[0]["label"] == 0


def test_a_record_that_does_not_fit_fails_loudly():
    class Table(NamedTuple):
        values: Floats

    for record, message in (
        (Move(Border.EDGE), "Move.kind: expected MoveKind"),
        (Move(MoveKind.PAD, top=1.5), "Move.top: expected int"),
        (Move(MoveKind.PAD, scale=(1, 2, 3)), "Move.scale"),
        (Table(np.zeros(3)), "Table.values: expected 1 axes of float32"),
        (window.WindowParams((Table(()),), np.zeros(0, "u1"), False), "expected Moves"),
    ):
        with pytest.raises(TypeError, match=message):
            Packed([record])
    with pytest.raises(TypeError, match="takes a Solarize"):
        Call(color.solarize, color.GrayscaleParams(1))


def test_a_transform_that_disagrees_with_its_op_fails_loudly(ds):
    @dataclasses.dataclass(frozen=True)
    class Undeclared(T.Roll):
        def instructions(self, spec, salt):
            return [Window((Move(MoveKind.FLIP, salt, chance=0.5),))]

    @dataclasses.dataclass(frozen=True)
    class Unchecked(T.Roll):
        def instructions(self, spec, salt):
            return [Call(color.solarize, color.SolarizeParams(1))]

    with pytest.raises(TypeError, match="is not marked random"):
        ds.map(Undeclared(1))[0]
    with pytest.raises(pf.ConfigError, match="needs uint8"):
        ds.map(T.ToFloat(), Unchecked(1))[0]


def test_frost_is_not_fetched_until_an_image_is_run(ds):
    assert len(calls_of(T.Corrupt("frost", 2), ds)) == 1
    assert pf.shift.corrupt(np.zeros((0, 8, 8, 3), "u1"), "frost", 2).shape == (0, 8, 8, 3)
