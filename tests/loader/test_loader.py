import collections
import concurrent.futures
import gc
import hashlib
import itertools
import json
import signal
import threading
import weakref

import numpy as np
import psutil
import pytest
from helpers import column, finish, noise, python, same_batches, start
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.base import threads
from pixfeed.dataset.nodes import Shuffle
from pixfeed.loader import batches, ranks

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def augmented(rows):
    data = pf.from_arrays(image=noise(rows, 6, 9, 3), label=np.arange(rows))
    return data.map(T.RandomCrop((6, 9), 2), T.RandomFlip(), T.Normalize(0.5, 0.2))


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "pixfeed"]


@seeded
@given(
    st.integers(8, 90),
    st.integers(2, 17),
    st.integers(1, 4),
    st.integers(0, 3),
    st.integers(0, 2**64 - 1),
)
def test_same_bytes_on_any_threads_batch_size_and_world_size(rows, size, world, count, seed):
    data, same = augmented(rows), {"shuffle": True, "seed": seed}
    whole = next(iter(pf.Loader(data, rows, threads=0, **same)))
    loaders = [
        pf.Loader(data, size, rank=r, world_size=world, threads=count, **same) for r in range(world)
    ]
    steps = list(zip(*loaders, strict=True))
    dealt = [batch for step in steps for batch in step]
    assert len(steps) == len(loaders[0]) and all(0 < len(b["index"]) <= size for b in dealt)
    assert sorted(whole["index"]) == list(range(rows))
    for name in whole:
        np.testing.assert_array_equal(column(dealt, name), whole[name])


@pytest.mark.parametrize("remainder", ["keep", "pad", "drop"])
@pytest.mark.parametrize("kind", ["plain", "mix", "weighted"])
def test_restoring_at_every_step_continues_identically(remainder, kind):
    data = augmented(25)
    data = {
        "plain": data,
        "mix": pf.mix([data[:7], data], [1, 2]),
        "weighted": pf.weighted(data, np.arange(25)),
    }[kind]

    def make(count):
        return pf.Loader(
            data, 4, shuffle=True, seed=3, remainder=remainder, rank=1, world_size=2, threads=count
        )

    loader, seen, states = make(2), [], []
    for _ in range(3):
        for batch in loader:
            seen.append(batch)
            states.append(json.dumps(loader.state_dict()))
    for step, state in enumerate(states, 1):
        resumed = make(0)
        resumed.load_state_dict(json.loads(state))
        same_batches((b for _ in range(resumed.epoch, 3) for b in resumed), seen[step:])
        resumed.load_state_dict(json.loads(state))
        same_batches(resumed.steps(len(seen) - step), seen[step:])


def test_the_stream_is_pinned_across_releases():
    images = (np.arange(2000 * 8 * 8 * 3) * 2654435761 >> 7).astype(np.uint8).reshape(-1, 8, 8, 3)
    data = pf.from_arrays(image=images).map(T.RandomCrop(8, padding=2), T.RandomFlip())
    loader = pf.Loader(data, 6, shuffle=True, seed=7)
    loader.set_epoch(2)
    batch = loader.peek()
    found = [
        batch["index"].tolist(),
        hashlib.sha256(batch["image"]).hexdigest()[:16],
        pf.Loader(data[:8], 8, shuffle=True).peek()["index"].tolist(),
        data.shuffled(0)[:4].indices.tolist(),
        pf.Loader(pf.mix([data, data], [1, 2]), 6, shuffle=True).peek()["index"].tolist(),
        pf.Loader(pf.weighted(data, np.arange(2000)), 4).peek()["index"].tolist(),
    ]
    assert found == [
        [1722, 1202, 1990, 1076, 1528, 639],
        "0f02093aca2b9941",
        [0, 3, 4, 1, 7, 6, 5, 2],
        [1967, 1318, 977, 1214],
        [905, 922, 451, 615, 42, 904],
        [855, 761, 586, 459],
    ]


@pytest.mark.parametrize("rows", [2, 3, 4, 5])
def test_tiny_shuffles_are_fair(rows):
    counts = collections.Counter(
        tuple(Shuffle(rows, key).at(np.arange(rows))) for key in range(12_000)
    )
    assert len(counts) == np.prod(range(1, rows + 1))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("rows", [1025, 4096, 10**9 + 7])
def test_large_shuffles_are_fair(rows):
    picks = np.array([Shuffle(rows, key).at(np.array([0, 1, 33])) for key in range(20_000)])
    for other in (1, 2):
        cells = picks[:, 0] * 10 // rows * 10 + picks[:, other] * 10 // rows
        assert stats.chisquare(np.bincount(cells)).pvalue > 1e-3
        assert stats.chisquare(np.bincount((picks[:, 0] - picks[:, other]) % 32)).pvalue > 1e-3
    if rows < 10**6:
        assert sorted(Shuffle(rows, 1).at(np.arange(rows))) == list(range(rows))


def test_seeds_and_epochs_are_unrelated(ds):
    first, second = (pf.Loader(ds, 50, shuffle=True, seed=seed) for seed in (0, 1))
    orders = [tuple(column(loader, "index")) for loader in (first, first, second, second)]
    assert len(set(orders)) == 4


def test_a_seeded_map_is_fixed_and_an_unseeded_one_is_not(ds):
    for seed, same in ((1, True), (None, False)):
        loader = pf.Loader(ds.map(T.RandomCrop(5), seed=seed).map(T.ToFloat()), 50)
        assert (column(loader, "image") == column(loader, "image")).all() == same


def test_remainders(ds):
    def sizes(rows, size, world, **options):
        loaders = (
            pf.Loader(ds[:rows], size, rank=r, world_size=world, **options) for r in range(world)
        )
        return [[len(batch["index"]) for batch in loader] for loader in loaders]

    assert sizes(13, 2, 3) == [[2, 2, 1], [2, 1, 1], [2, 1, 1]]
    assert sizes(13, 2, 3, remainder="drop") == [[2, 2]] * 3
    assert sizes(2, 2, 3, remainder="pad") == [[2]] * 3
    for rows, size in ((2, 2), (4, 1)):
        with pytest.raises(pf.ConfigError, match="'pad'"):
            sizes(rows, size, 3)
    image, label, mask = list(pf.Loader(ds, 16, remainder="pad", as_tuple=True))[-1]
    assert mask.tolist() == [True] * 2 + [False] * 14 and label[2] == 0
    np.testing.assert_array_equal(image[2], ds[0]["image"])


def test_epochs(ds):
    loader, fresh = (pf.Loader(ds, 20, shuffle=True) for _ in range(2))
    epochs = [list(fresh) for _ in range(4)]
    iter(loader)
    same_batches([loader.peek(), loader.peek()], epochs[0][:1] * 2)
    for _ in loader:
        assert loader.epoch == 0
        same_batches([loader.peek()], epochs[0][1:2])
        break
    state = loader.state_dict()
    assert (state["epoch"], state["position"], loader.epoch) == (0, 20, 1)
    same_batches(loader.steps(4), epochs[1] + epochs[2][:1])
    same_batches(loader, epochs[2][1:])
    loader.load_state_dict(state)
    loader.set_epoch(0)
    same_batches(loader, epochs[0][1:])
    loader.set_epoch(0)
    same_batches(loader, epochs[0])
    assert list(pf.Loader(ds[:0], 2)) == [] and list(loader.steps(0)) == []


def test_a_state_fits_another_batch_size_but_no_other_order(ds):
    loader = pf.Loader(ds[1:], 4, shuffle=True)
    list(loader.steps(3))
    state = loader.state_dict()
    for other, message in [
        (pf.Loader(ds[1:], 4, shuffle=True, seed=1), "seed"),
        (pf.Loader(ds[:-1], 4, shuffle=True), "fingerprint"),
        (pf.Loader(ds[1:].select("image"), 4, shuffle=True), "fingerprint"),
    ]:
        with pytest.raises(pf.ConfigError, match=message):
            other.load_state_dict(state)
    with pytest.raises(pf.ConfigError, match="version"):
        loader.load_state_dict(state | {"version": 2})
    wider = pf.Loader(ds[1:], 7, shuffle=True)
    wider.load_state_dict(state)
    assert column(wider, "index").tolist() == column(loader, "index").tolist()


def test_a_batch_is_never_written_again(monkeypatch):
    monkeypatch.setattr(batches, "JOB_BYTES", 1)
    images = noise(400, 32, 32, 3)
    loader = pf.Loader(pf.from_arrays(image=images), 32, threads=2)
    kept = [batch["image"][3, 1:] for step, batch in enumerate(loader) if step % 3 == 0]
    for _ in loader.steps(40):
        pass
    np.testing.assert_array_equal(kept, images[3::96, 1:])


@pytest.mark.parametrize("count", [0, 2])
def test_an_error_names_its_row_and_file_after_the_good_batches(tmp_path, count):
    np.save(tmp_path / "x.npy", np.arange(40, dtype="u1").reshape(40, 1, 1))

    def check(image):
        return image // (1 // (int(image[0, 0, 0]) != 25))

    loader = pf.Loader(pf.load(tmp_path / "x.npy")[10:].map(T.Apply(check)), 4, threads=count)
    seen = []
    with pytest.raises(
        pf.DataError, match=r"row 15 \(.*x\.npy, row 25.*ZeroDivisionError"
    ) as caught:
        for batch in loader:
            seen.append(batch)
    assert len(seen) == 3 and isinstance(caught.value.__cause__, ZeroDivisionError)
    assert not workers() and loader.state_dict()["position"] == 12


def test_break_and_abandoning_leave_no_thread_or_memory(monkeypatch):
    monkeypatch.setattr(batches, "JOB_BYTES", 1)
    loader = pf.Loader(pf.from_arrays(image=noise(900, 32, 32, 3)), 32, threads=3)
    for batch in loader:
        assert len(workers()) == 3
        owner = batch["image"].base
        memory = weakref.ref(owner.base.block[0])
        break
    del batch, owner
    assert not workers() and memory() is None
    iterator = iter(loader)
    next(iterator)
    del iterator
    gc.collect()
    assert not workers()


def test_dropping_a_dataset_unmaps_its_file_without_the_collector(tmp_path):
    np.save(path := tmp_path / "images.npy", noise(90, 8, 8, 3))
    pf.Loader(pf.load(path), 8).peek()  # compiling leaves cycles that hold their arguments
    gc.collect()

    def is_mapped():
        return any(one.path == str(path) for one in psutil.Process().memory_maps())

    gc.disable()
    try:
        iterator = iter(pf.Loader(pf.load(path), 8, threads=2))
        next(iterator)
        assert is_mapped()
        del iterator
        assert not is_mapped()
    finally:
        gc.enable()


def test_ctrl_c_stops_the_threads_and_exit_does_not_hang():
    child = start("""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in background jobs
        loader = pf.Loader(pf.load("shapes"), 64, threads=2)
        try:
            for step, batch in enumerate(loader.steps()):
                if step == 5:
                    print(flush=True)
        except KeyboardInterrupt:
            pass
        print(threading.active_count())
        left_open = iter(loader)
        next(left_open)
    """)
    child.stdout.readline()
    child.send_signal(signal.SIGINT)
    assert finish(child) == "1"


def test_two_loaders_at_once():
    loaders = [pf.Loader(augmented(5000), 16, shuffle=True, threads=count) for count in (2, 2, 0)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first, second = pool.map(list, loaders[:2])
    same_batches(first, second)
    same_batches(first, loaders[2])


def test_an_endless_loop_runs_on_across_epochs_and_resumes(ds):
    endless, plain, resumed = (
        pf.Loader(ds, 20, shuffle=True, seed=1, endless=flag) for flag in (True, False, True)
    )
    three_epochs = [batch for _ in range(3) for batch in plain]
    same_batches(itertools.islice(endless, 4), three_epochs[:4])
    resumed.load_state_dict(endless.state_dict())
    for loader in (endless, resumed):  # a `break` uses up no epoch
        same_batches(itertools.islice(loader, 5), three_epochs[4:])


def test_default_threads(tmp_path, monkeypatch, ds):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "cpu.max").write_text("max 100000")
    (tmp_path / "cpu.max").write_text("250000 100000")
    (tmp_path / "own").write_text("0::/job\n")
    assert threads.cgroup_quota(tmp_path, tmp_path / "own") == 2.5
    monkeypatch.setattr(ranks, "cpu_count", lambda: 16)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert pf.Loader(pf.load("shapes"), 2).threads == 4 and pf.Loader(ds, 2).threads == 0
    one_core = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    code = (
        f"{one_core}; loader = pf.Loader(pf.load('shapes'), 8); print(loader.threads, "
        "len(list(loader.steps(9))))"
    )
    assert python(code, LOCAL_WORLD_SIZE="1") == "1 9"


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.0},
        {"seed": -1},
        {"shuffle": "yes"},
        {"threads": -1},
        {"remainder": "fill"},
        {"rank": 2, "world_size": 2},
        {"rank": 0},
        {"framework": "mlx"},
        {"device": "cuda"},
    ],
)
def test_bad_arguments_are_named(ds, options):
    with pytest.raises(pf.ConfigError, match=next(iter(options))):
        pf.Loader(ds, **{"batch_size": 2} | options)


def test_clashing_columns_are_refused(ds):
    with pytest.raises(pf.ConfigError, match="'index'"):
        pf.Loader(ds.rename(label="index"), 2)
    with pytest.raises(pf.ConfigError, match="'mask'"):
        pf.Loader(ds.rename(label="mask"), 2, remainder="pad")


def test_a_state_refuses_classes_that_have_changed_places(ds):
    names = list("abcde")
    saved = pf.Loader(ds.with_classes(names), 4).state_dict()
    for same in (ds.with_classes(names), ds):
        pf.Loader(same, 4).load_state_dict(saved)
    loader = pf.Loader(ds.with_classes(names[::-1]), 4)
    with pytest.raises(pf.ConfigError, match="classes= the list that it had"):
        loader.load_state_dict(saved)
    loader.load_state_dict(saved | {"classes": ""})
    assert loader.peek()["index"].tolist() == [0, 1, 2, 3]
