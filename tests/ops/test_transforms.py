import pickle

import ml_dtypes
import numba
import numpy as np
import pytest
from helpers import apply, column, distance, noise
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.kernels.core.records import Packed, reader_of
from pixfeed.kernels.images.warp import WarpParams, sample_affine
from pixfeed.ops import planner
from pixfeed.ops.base import with_salts

pytestmark = pytest.mark.kernels


@pytest.fixture(params=[(13, 21, 3), (21, 10, 1), (9, 12, 4), (3, 2, 3), (40, 37, 3)], ids=str)
def x(request):
    return noise(3, *request.param)


def coordinates(count, height, width):
    return np.broadcast_to(
        np.dstack(np.mgrid[1 : height + 1, 1 : width + 1]).astype("u1"), (count, height, width, 2)
    )


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap", "minimum"])
def test_pad(x, mode):
    expected = np.pad(x, [(0, 0), (2, 25), (1, 7), (0, 0)], mode)
    np.testing.assert_array_equal(apply(x, T.Pad((1, 2, 7, 25), mode)), expected)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8", "i2"])
def test_windows(x, dtype):
    x, (height, width) = x.astype(dtype), x.shape[1:3]
    top, left = round((height - 2) / 2), round((width - 1) / 2)
    for transform, expected in [
        (T.Crop(1, 1, 2, width - 1), x[:, 1:3, 1:]),
        (T.CenterCrop((2, 1)), x[:, top : top + 2, left : left + 1]),
        (T.RandomFlip(1), x[:, :, ::-1]),
        (T.RandomFlip(1, "vertical"), x[:, ::-1]),
        (T.RandomFlip(0), x),
        (T.Roll(5), np.roll(x, 5, 2)),
        (T.Roll((-50, 2)), np.roll(x, (-50, 2), (1, 2))),
        (T.Pad((1, 2), fill=9), np.pad(x, [(0, 0), (2, 2), (1, 1), (0, 0)], constant_values=9)),
        (T.ChannelsFirst(), x.transpose(0, 3, 1, 2)),
        (T.ToRGB(), x[..., :3] if x.shape[3] > 1 else x.repeat(3, 3)),
    ]:
        np.testing.assert_array_equal(apply(x, transform), expected, strict=True)
        assert pickle.loads(pickle.dumps(transform)) == transform


def test_crop_and_flip_draws_are_uniform_and_independent():
    made = apply(coordinates(9000, 12, 20), T.RandomCrop((12, 20), 4), T.RandomFlip(0.25)).astype(
        int
    )
    flipped = made[:, 5, 10, 1] < made[:, 5, 9, 1]
    top, left = made[:, 5, 9, 0] - 2, made[:, 5, 9:11, 1].min(axis=1) - 6
    counts = np.bincount((top * 9 + left) * 2 + flipped)
    assert (
        len(counts) == 162
        and stats.chisquare(counts, np.tile([0.75, 0.25], 81) * 9000 / 81).pvalue > 1e-3
    )
    twice = apply(coordinates(2000, 2, 2), T.RandomFlip(), T.RandomFlip())
    assert abs((twice[:, 0, 0, 1] == 2).mean() - 0.5) < 0.05


def scipy_warp(image, degrees, shift, shear, zoom, center=None, fill="edge"):
    t, s = np.radians(degrees), np.radians(shear)
    turn = np.array([[np.cos(t), -np.sin(t)], [np.sin(t), np.cos(t)]])
    matrix = turn @ np.array([[1, -np.sin(s)], [0, np.cos(s)]]) @ np.diag(zoom)
    center = np.array(center or (np.array(image.shape[:2]) - 1) / 2)
    border = {"mode": "nearest"} if fill == "edge" else {"mode": "grid-constant", "cval": fill}
    offset = center + turn @ shift - matrix @ center
    planes = np.moveaxis(image, 2, 0).astype(float)
    return np.dstack(
        [ndimage.affine_transform(p, matrix, offset, order=1, **border) for p in planes]
    )


@pytest.mark.parametrize(("fill", "center"), [("edge", None), (77, (2, 5.5))])
def test_affine_matches_scipy(x, fill, center):
    expected = [scipy_warp(image, 25, (1.5, -2.25), 8, (0.8, 1.3), center, fill) for image in x]
    settings = 25, (1.5, -2.25), (0.8, 1.3), 8, fill, center
    assert distance(apply(x, T.Affine(*settings)), expected) < 0.502
    assert distance(apply(x, T.Affine(*settings, dtype="float32")), expected) < 2e-3
    assert distance(apply(x.astype("f4"), T.Affine(*settings)), expected) < 1e-4
    np.testing.assert_array_equal(apply(x, T.RandomAffine()), x)


def test_random_affine_shifts_along_the_axis_that_is_named():
    dot = np.zeros((40, 21, 21, 1), "u1")
    dot[:, 10, 10] = 255
    for axis, moves in (("y", [True, False]), ("x", [False, True])):
        made = apply(dot, T.RandomAffine(translate={axis: 0.3}))
        places = np.array([np.unravel_index(image.argmax(), (21, 21)) for image in made])
        assert (places != 10).any(axis=0).tolist() == moves
    assert T.RandomAffine(0, (0.1, 0.1)) == T.RandomAffine(0, 0.1)


def test_random_affine_applies_what_it_draws():
    transform = T.RandomAffine(15, {"x": 0.2, "y": 0.1}, 0.1, 3, dtype="float32")
    images = coordinates(3000, 41, 61)
    (call,) = transform.instructions(pf.from_arrays(image=images).columns["image"], 0)
    params, warp_at = Packed([call.call().params]), reader_of(WarpParams)
    drawn = numba.njit(lambda address, key: sample_affine(warp_at(address), key))
    draws = np.array([drawn(params.address, key) for key in range(3000)])
    ranges = [(-15, 30), (-0.1, 0.2), (-0.2, 0.4), (-3, 6), (0.9, 0.2), (0.9, 0.2)]
    for values, bounds in zip(draws.T, ranges, strict=True):
        assert stats.kstest(values, "uniform", bounds).pvalue > 1e-3
    assert abs(np.corrcoef(draws.T) - np.eye(6)).max() < 0.07
    made = apply(images, transform)
    down = made[:, 21, 30] - made[:, 20, 30]
    angle = np.arctan2(down[:, 1], down[:, 0])
    moved = made[:, 20, 30] - (21, 31)
    shift = (np.cos(angle) * moved[:, 0] + np.sin(angle) * moved[:, 1]) / 41
    for values, k in ((np.degrees(angle), 0), (shift, 1), (np.hypot(*down.T), 4)):
        assert stats.kstest(values, "uniform", ranges[k]).pvalue > 1e-3


@pytest.mark.parametrize("degrees", [15, 100, -37.5])
def test_rotate_matches_scipy(x, degrees):
    floats = x.astype("f4") / 255
    linear = ndimage.rotate(x.astype(float), degrees, (1, 2), False, order=1, mode="grid-constant")
    assert distance(apply(x, T.Rotate(degrees)), linear) < 0.502
    spline = ndimage.rotate(floats, degrees, (1, 2), False, order=3)
    assert distance(apply(floats, T.Rotate(degrees, "spline")), spline) < 1e-5


def test_downsample():
    x = noise(2, 12, 18, 3)
    means = x.reshape(2, 4, 3, 6, 3, 3).mean(axis=(2, 4))
    np.testing.assert_array_equal(apply(x, T.Downsample(3)), np.floor(means + 0.5))
    assert distance(apply(x, T.Cast("float32"), T.Downsample(3)), means) < 1e-4


def test_values(x):
    mean, std = np.linspace(0.3, 0.6, x.shape[3]), np.linspace(0.2, 0.3, x.shape[3])
    normalize, expected = T.Normalize(mean, std), (x / 255 - mean) / std
    assert distance(apply(x, T.ToFloat()), x / 255) < 1e-7
    for made in (
        apply(x, normalize),
        apply(x / 255, normalize),
        apply(x, T.Cast("float32"), normalize),
    ):
        assert made.dtype == np.float32 and distance(made, expected) < 1e-6
    assert distance(apply(x, T.ChannelsFirst(), normalize), expected.transpose(0, 3, 1, 2)) < 1e-6
    np.testing.assert_array_equal(apply(x, T.ToFloat(), T.ToBytes()), x)
    flat = x.reshape(3, -1).astype(float)
    standard = (flat - flat.mean(1, keepdims=True)) / flat.std(1, keepdims=True)
    for source in (x, x.astype("f4")):
        assert distance(apply(source, T.Standardize()), standard.reshape(x.shape)) < 1e-5
    assert not apply(x * 0 + 9, T.Standardize()).any()


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_casts_round_as_numpy_does(dtype):
    values = np.random.default_rng(0).normal(0, 10.0 ** np.arange(-7, 8), (1, 7, 15)).astype("f4")
    values[0, 0, :3] = np.nan, np.inf, 1.00390625
    made = apply(values, T.Cast(dtype))[..., 0]
    assert made.dtype == dtype
    np.testing.assert_array_equal(made.astype("f4"), values.astype(dtype).astype("f4"))
    assert apply(np.array([[[-3, 1.9, 300]]], "f4"), T.Cast("uint8")).ravel().tolist() == [
        0,
        1,
        255,
    ]


@pytest.mark.parametrize("bits", [8, 5, 1])
def test_dequantize(bits):
    x = noise(20, 9, 13, 3)
    levels = (apply(x, T.Dequantize(bits)).astype(float) + 0.5) * 2**bits
    np.testing.assert_array_equal(np.floor(levels), x >> (8 - bits))
    assert stats.kstest(levels.ravel() % 1, "uniform").pvalue > 1e-3


def test_apply(ds):
    def jitter(image, rng):
        return image + rng.integers(1, 200, dtype="u1")

    mapped = ds.map(T.Apply(jitter), T.Apply(lambda image: image[..., 0]), T.CenterCrop(4))
    runs = [
        column(pf.Loader(mapped, size, seed=0, threads=count), "image")
        for size, count in ((7, 2), (50, 0))
    ]
    assert runs[0].shape == (50, 4, 4, 1) and (runs[0] == runs[1]).all()
    offsets = runs[0][:, 0, 0, 0] - ds.map(T.CenterCrop(4)).column("image")[:, 0, 0, 0]
    assert len(set(offsets)) > 30
    assert ds.map(T.Apply(lambda y: y * 2, column="label"))[4]["label"] == 8
    with pytest.raises(pf.DataError, match=r"row 0.*NoneType"):
        ds.map(T.Apply(lambda image: None))[0]


def test_apply_batch(ds):
    mapped = ds.map(T.ApplyBatch(lambda images, rng: images[::-1]), T.ToFloat())
    assert distance(pf.Loader(mapped, 4).peek()["image"], ds[3::-1].column("image") / 255) < 1e-7
    whole = ds.map(T.ApplyBatch(lambda batch: {"twice": batch["label"] * 2}, columns=True))
    assert pf.Loader(whole, 3).peek()["twice"].tolist() == [0, 2, 4]
    with pytest.raises(pf.ConfigError, match="only in a Loader"):
        mapped[0]


GEOMETRY = [
    T.RandomCrop((9, 11), 3),
    T.Pad(2, "reflect"),
    T.Pad(1, fill=5),
    T.RandomFlip(),
    T.Roll((2, 3)),
    T.RandomFlip(axis="vertical"),
    T.CenterCrop((8, 9)),
    T.Crop(1, 0, 7, 9),
    T.Resize((14, 17)),
    T.Resize(12, "bicubic"),
    T.RandomResizedCrop((10, 13)),
    T.RandomAffine(10),
    T.ToRGB(),
]
ENDINGS = [
    [],
    [T.ToFloat(), T.Normalize(0.4, 0.02)],
    [T.Normalize(0.4, 0.2), T.Cast("bfloat16")],
    [T.Cast("float32"), T.Normalize(0.4, 0.2), T.Normalize(0.1, 3), T.RandomFlip()],
    [T.ToFloat(), T.Normalize(0.5, 0.3), T.Cast("float16"), T.ChannelsFirst()],
    [T.ChannelsFirst(), T.ToFloat(), T.Normalize(0.5, 0.3)],
]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.sampled_from(GEOMETRY), max_size=5),
    st.sampled_from(ENDINGS),
    st.sampled_from([1, 3, 4]),
)
def test_fused_equals_step_by_step(geometry, ending, channels):
    x, chain = noise(6, 15, 19, channels), geometry + ending
    try:
        fused = apply(x, chain)
    except pf.ConfigError as error:
        assert "smaller than the crop" in str(error)
        return
    apart = apply(x, [[step, T.Apply(np.copy)] for step in chain])
    np.testing.assert_array_equal(fused, apart, strict=True)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("dtype", [None, "float32"])
def test_a_flip_fuses_into_a_warp_exactly(channels, dtype):
    x, warp = noise(16, 15, 19, channels), T.RandomAffine(30, 0.2, 0.2, fill=7, dtype=dtype)
    apart = apply(x, warp, T.Apply(np.copy), T.RandomFlip())
    np.testing.assert_array_equal(apply(x, warp, T.RandomFlip()), apart, strict=True)


def test_the_planner_fuses(ds):
    def kernels(*chain):
        calls = planner.instructions(with_salts(chain, 0), ds.columns["image"])
        return [call.call().op.kernel.function.__name__ for call in calls]

    ending = T.ToFloat(), T.Normalize(0.5, 0.2), T.Cast("bfloat16")
    assert kernels(T.RandomCrop(8, 4), T.RandomFlip(), *ending) == [
        "block",
        "convert",
    ]
    assert kernels(T.CenterCrop(9), T.Resize(20), T.CenterCrop(8), T.RandomFlip()) == [
        "resample_bytes"
    ]
    assert kernels(T.RandomAffine(10), T.RandomFlip()) == ["warp_bytes"]
    assert len(kernels(T.Resize(20), T.Resize(8))) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.Pad(-1), "padding"),
        (lambda: T.Pad(1, "mirror"), "mode"),
        (lambda: T.RandomCrop((1, 2, 3)), "size"),
        (lambda: T.RandomFlip(2), "p must"),
        (lambda: T.RandomFlip(axis=0), "axis"),
        (lambda: T.RandomAffine(translate=4), "translate"),
        (lambda: T.RandomAffine(0, (0.3, 0.1)), '{"x": 0.3, "y": 0.1} for torchvision'),
        (lambda: T.RandomAffine(0, {"down": 0.3}), "a key of translate"),
        (lambda: T.RandomResize(16, 48), r"range\(16, 48\).*16, max_size=48"),
        (lambda: T.RandomAffine(fill="wrap"), "fill"),
        (lambda: T.Rotate(float("nan")), "degrees"),
        (lambda: T.Normalize(125, 60), "divide mean and std by 255"),
        (lambda: T.Normalize(0, 0), "std"),
        (lambda: T.Dequantize(9), "bits"),
        (lambda: T.Cast("int8"), "dtype"),
        (lambda: T.Apply(3), "fn"),
        (lambda: T.Resize(0), "size"),
        (lambda: T.Resize(8, "hamming"), "filter"),
        (lambda: T.RandomResizedCrop(8, scale=(0.9, 0.1)), "scale"),
        (lambda: [T.RandomCrop(12)], "smaller than the crop"),
        (lambda: [T.Downsample(2)], "divide"),
        (lambda: [T.ToFloat(), T.Dequantize()], "needs uint8"),
        (lambda: [T.Pad(1, fill=300)], "fill"),
        (lambda: [T.Normalize((0, 0), 1)], "2 values"),
        (lambda: [T.Resize((60000, 60000))], "pixels"),
        (lambda: [T.ChannelsFirst(), T.Apply(abs), T.RandomFlip()], "channels-first"),
    ],
)
def test_bad_arguments(ds, call, message):
    with pytest.raises(pf.ConfigError, match=message):
        ds.map(call()).read()
