import pickle

import numba
import numpy as np
import pytest
from helpers import column, noise, python, same_batches

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.draws import uniform


@numba.njit
def mapped(image, out, table, gain, offset=1):
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            out[y, x, 0] = table[image[y, x, 1] // 128, 1] * gain + offset


def jitter(image, out, key):
    out[0, 0, 0] = 255 * uniform(key, 0)


@numba.njit
def element(array, index):
    return array[0, 0, index]


def stray(image, out, index):
    if image[0, 0, 0] == 5:
        out[0, 0, 0] = element(image, index)


def test_it_takes_numbers_and_arrays_inside_one_fused_program(ds):
    output = {"channels": 1, "dtype": "float32"}
    step = T.Compiled(mapped, output=output, table=[[0, 2], [0, 4]], gain=0.5)
    chained = ds.map(T.RandomFlip(1), step, T.Crop(1, 1, 4, 4))
    expected = ds.column("image")[:, 1:5, -2:-6:-1, 1:2] // 128 + np.float32(2)
    for same in (chained, pickle.loads(pickle.dumps(chained))):
        np.testing.assert_array_equal(same.column("image"), expected, strict=True)
    assert chained.columns["image"].shape == (4, 4, 1)  # a step in Python would leave it unknown


def test_its_draws_follow_the_seed_and_are_its_own(ds):
    once, twice = ds.map(T.Compiled(jitter)), ds.map(T.Compiled(jitter), T.Compiled(jitter))
    same_batches(pf.Loader(once, 8, threads=0), pf.Loader(once, 8, threads=2))
    loaders = pf.Loader(once, 8), pf.Loader(once, 8, seed=1), pf.Loader(twice, 8)
    first, *others = (column(loader, "image") for loader in loaders)
    assert all((first != other).sum() > 40 for other in others)
    np.testing.assert_array_equal(first[:, 1:], ds.column("image")[:, 1:])


def test_it_runs_without_the_gil():
    """The kernel waits for a flag that only another Python thread can set."""
    code = """
        import numba, threading, time
        from numba.extending import intrinsic
        flags = np.zeros(2, "i8")

        @intrinsic
        def exchange(_, where, value):
            def emit(context, builder, signature, given):
                cell = builder.inttoptr(given[0], given[1].type.as_pointer())
                return builder.atomic_rmw("or", cell, given[1], "seq_cst")
            return numba.int64(numba.int64, numba.int64), emit

        def wait(image, out, where):
            exchange(where, 1)
            while not exchange(where + 8, 0):
                pass

        def answer():
            while not flags[0]:
                time.sleep(0.01)
            flags[1] = 1

        threading.Thread(target=answer).start()
        step = T.Compiled(wait, where=flags.ctypes.data)
        print(pf.from_arrays(image=np.ones((1, 2, 2), "u1")).map(step)[0]["image"].sum())
    """
    assert python(code) == "4"


def test_an_index_out_of_bounds_is_an_error_that_names_its_row():
    ds = pf.from_arrays(image=np.arange(8, dtype="u1").repeat(12).reshape(8, 2, 2, 3))
    chained = ds.map(T.RandomFlip(), T.Compiled(stray, index=10**12), T.ToFloat())
    with pytest.raises(pf.DataError, match=r"row 5: Compiled\(stray\) raised IndexError"):
        list(pf.Loader(chained, 8, threads=2))
    assert len(ds.map(T.Compiled(stray, index=2)).column("image")) == 8


def test_mistakes_are_named(ds):
    def vandal(image, out):
        image[0, 0, 0] = 0

    with pytest.raises(pf.ConfigError, match="cannot compile vandal"):
        ds.map(T.Compiled(vandal))[0]
    for call, message in (
        (lambda: T.Compiled(stray, indx=1), "Did you mean 'index'"),
        (lambda: T.Compiled(stray), "pass index="),
        (lambda: T.Compiled(lambda image, gain: 0, gain=2), "must follow `image` and `out`"),
        (lambda: T.Compiled(stray, index="a"), "index must be a number"),
        (lambda: T.Compiled(jitter, output={"shape": 3}), "a key of output"),
        (lambda: T.Compiled(lambda image: image), r"fn\(image, out"),
    ):
        with pytest.raises(pf.ConfigError, match=message):
            call()
    with pytest.raises(pf.ConfigError, match=r"no seed can repeat.*named `key`"):
        T.Compiled(lambda image, out: np.random.shuffle(out))


class Shift(T.Transform):
    def __init__(self, pixels):
        self.pixels = pixels

    def expand(self):
        return T.Roll(self.pixels)


class Coin(T.Transform):
    def apply(self, image, rng):
        return image if rng.random() < 0.5 else 255 - image


def test_subclasses_with_other_attributes_are_other_transforms(ds):
    for pixels in (0, 5):
        shifted = ds.map(T.Maybe(1, Shift(pixels))).column("image")
        np.testing.assert_array_equal(shifted, np.roll(ds.column("image"), pixels, 2))
    with pytest.raises(pf.ConfigError, match="must define apply"):
        ds.map(type("Empty", (T.Transform,), {})())


def test_a_subclass_draws_apart_from_its_neighbours():
    images = np.tile(np.uint8([10, 20]), (800, 1, 1))
    made = pf.from_arrays(image=images).map(Coin(), T.RandomFlip()).column("image")
    _, counts = np.unique(made[:, 0, 0, 0], return_counts=True)
    assert len(counts) == 4 and counts.min() > 160
    with pytest.raises(pf.DataError, match="Coin raised"):
        pf.from_arrays(image=noise(40, 2, 2)).map(T.Apply(lambda x: x.astype(str)), Coin()).read()
