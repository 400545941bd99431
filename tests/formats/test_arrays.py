import gzip
import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import idx, noise, put, tar, write_cifar, write_mnist
from scipy.io import savemat

import pixfeed as pf

X, Y = noise(12, 6, 9, 3), np.arange(12) % 4


def holds(ds, images=X, labels=Y):
    np.testing.assert_array_equal(ds.column("image"), images)
    np.testing.assert_array_equal(ds.column("label"), np.asarray(labels, np.int64), strict=True)


def cached(home):
    return sorted(path.name.partition("-")[0] for path in home.glob("cache/[!.]*"))


def test_idx_plain_and_gzipped(tmp_path, home):
    data = write_mnist(tmp_path / "gz")
    put(tmp_path / "plain/train-images.idx3-ubyte", idx(data["train"][0]))
    put(tmp_path / "plain/train-labels.idx1-ubyte", idx(data["train"][1]))
    holds(pf.load(tmp_path / "plain"), data["train"][0][..., None], data["train"][1])
    assert not cached(home)
    holds(pf.load(tmp_path / "gz", "test"), data["test"][0][..., None], data["test"][1])
    assert len(pf.load(tmp_path / "gz/t10k-images-idx3-ubyte.gz").column("label")) == 12


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz(tmp_path, home, write):
    write(
        tmp_path / "a.npz",
        images=X,
        labels=Y[:, None].astype("u1"),
        label_names=list("abcd"),
        meta={"a": 1},
        id=Y * 2.0,
    )
    ds = pf.load(tmp_path / "a.npz")
    holds(ds)
    assert ds.classes == list("abcd") and list(ds.columns) == ["image", "label", "id"]
    assert bool(cached(home)) == (write is np.savez_compressed) and os.listdir(tmp_path) == [
        "a.npz"
    ]


def test_npy_pairs_orders_and_options(tmp_path):
    np.save(tmp_path / "x_train.npy", np.asfortranarray(X))
    np.save(tmp_path / "y_train.npy", Y.astype(float))
    np.save(tmp_path / "x_test.npy", X[:2])
    np.save(tmp_path / "y_test.npy", Y[:2])
    holds(pf.load(tmp_path, "train"))
    holds(pf.load(tmp_path / "x_test.npy"), X[:2], Y[:2])
    np.save(planes := tmp_path / "planes.npy", X.transpose(0, 3, 1, 2).copy())
    with pytest.raises(pf.ConfigError, match="channels_first=True"):
        pf.load(planes)
    holds(pf.load(planes, channels_first=True, labels=tmp_path / "y_train.npy"))
    np.savez(tmp_path / "flat.npz", a=X.reshape(12, -1), b=Y)
    holds(pf.load(tmp_path / "flat.npz", shape=(6, 9, 3), label_key="b"))


def test_raw_records(tmp_path, home):
    X.tofile(path := tmp_path / "data.bin")
    np.save(tmp_path / "y.npy", Y)
    np.savetxt(tmp_path / "y.txt", Y)
    for labels in ("y.npy", "y.txt"):
        holds(pf.load(path, shape=(6, 9, 3), labels=tmp_path / labels))
    assert not cached(home)
    with pytest.raises(pf.DataError, match=r"data\.bin is truncated"):
        pf.load(path, shape=(7, 9, 3))
    with pytest.raises(pf.DataError, match=r"24 images.*y\.npy has 12 labels"):
        pf.load(path, shape=(3, 9, 3), labels=tmp_path / "y.npy")


def test_a_sparse_file_larger_than_memory(tmp_path):
    with open(tmp_path / "huge.bin", "wb") as file:
        file.seek(3072 * 15_402_687)
        file.write(bytes([7]) * 3072)
    ds = pf.load(tmp_path / "huge.bin", shape=(32, 32, 3))
    assert len(ds) == 15_402_688 and ds[-1]["image"].min() == 7
    assert not pf.Loader(ds, 64, shuffle=True).peek()["image"].any()


@pytest.mark.parametrize("storage", [{}, {"chunks": (5, 2, 4, 1), "compression": "gzip"}])
def test_hdf5(tmp_path, home, storage):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("train/images", data=X, **storage)
        file["train/labels"], file["test/images"], file["test/labels"] = Y, X[:3], Y[:3]
    holds(pf.load(tmp_path / "a.h5", "train"))
    holds(pf.load(tmp_path / "a.h5", "test"), X[:3], Y[:3])
    assert cached(home) == ["hdf5"] * bool(storage)


@pytest.mark.parametrize("compress", [False, True])
def test_svhn(tmp_path, compress):
    labels = np.where(Y == 0, 10, Y)[:, None]
    savemat(
        tmp_path / "train_32x32.mat",
        {"X": X.transpose(1, 2, 3, 0), "y": labels * 1.0},
        do_compression=compress,
    )
    holds(pf.load(tmp_path, "train"))


def test_cifar_binary_folder_and_archive(tmp_path, home):
    images, labels = write_cifar(tmp_path / "d")
    holds(pf.load(tmp_path / "d", "train"), images[:50], labels[:50])
    assert not cached(home) and pf.load(tmp_path / "d", "train").column("path")[10].endswith(
        "_2.bin"
    )
    members = {
        f"c/{p.name}": p.read_bytes() for p in sorted((tmp_path / "d").glob("*/*"), reverse=True)
    }
    holds(
        pf.load(put(tmp_path / "c.tar.gz", tar(members, "w:gz")), "train"), images[:50], labels[:50]
    )
    (tmp_path / "d/cifar-10-batches-bin/data_batch_3.bin").unlink()
    with pytest.raises(pf.DataError, match="data_batch_3 is missing"):
        pf.load(tmp_path / "d", "train")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_100_pickles(tmp_path, protocol):
    images = noise(4, 32, 32, 3)
    batch = {
        b"data": images.transpose(0, 3, 1, 2).reshape(4, -1),
        b"fine_labels": [1, 0, 1, 1],
        b"coarse_labels": [0] * 4,
    }
    put(tmp_path / "train", pickle.dumps(batch, protocol))
    put(
        tmp_path / "meta",
        pickle.dumps({"fine_label_names": ["a", "b"], "coarse_label_names": ["c"]}, protocol),
    )
    ds = pf.load(tmp_path)
    holds(ds, images, [1, 0, 1, 1])
    assert ds.classes == ["a", "b"] and ds.classes_of("coarse_label") == ["c"]


def test_pickles_never_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(pf.DataError, match=r"test_batch.*mkdir"):
        pf.load(put(tmp_path / "test_batch", pickle.dumps({"data": Touch()})))
    np.savez(tmp_path / "a.npz", image=X, label=Y, extra=np.array([Touch()] * 12))
    holds(pf.load(tmp_path / "a.npz"))
    assert not (tmp_path / "ran").exists()


def test_cifar_c(tmp_path):
    np.save(tmp_path / "fog.npy", X[:10])
    np.save(tmp_path / "labels.npy", Y[:10])
    assert pf.splits(tmp_path) == [f"fog_{level}" for level in range(1, 6)]
    holds(pf.load(tmp_path, "fog_3"), X[4:6], Y[4:6])


def test_damage_is_named(tmp_path):
    np.save(tmp_path / "a.npy", X)
    np.savez(tmp_path / "b.npz", image=X, label=Y[:5])
    np.savez_compressed(tmp_path / "c.npz", image=X)
    savemat(tmp_path / "d.mat", {"X": X.transpose(1, 2, 3, 0), "y": Y}, do_compression=True)
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file["x"] = X
    put(tmp_path / "f-idx3", idx(X))
    put(tmp_path / "g-idx3.gz", gzip.compress(idx(X)))
    with pytest.raises(pf.DataError, match=r"12 images.*label\.npy has 5 labels"):
        pf.load(tmp_path / "b.npz")
    for path in tmp_path.iterdir():
        os.truncate(path, path.stat().st_size - 400)
        with pytest.raises(pf.DataError, match=rf"{path.name}.* truncated"):
            pf.load(path)


def test_a_changed_source_is_noticed_at_each_epoch_and_at_opening(tmp_path, home):
    np.save(tmp_path / "a.npy", X)
    np.savez_compressed(tmp_path / "b.npz", image=X, label=Y)
    loaders = [pf.Loader(pf.load(tmp_path / name), 4) for name in ("a.npy", "b.npz")]
    assert [len(list(loader)) for loader in loaders] == [3, 3]
    os.truncate(tmp_path / "a.npy", 200)
    np.savez_compressed(tmp_path / "b.npz", image=X[::-1], label=Y)
    for loader in loaders:
        with pytest.raises(pf.DataError, match="has changed"):
            list(loader)
    holds(pf.load(tmp_path / "b.npz"), X[::-1])


def test_a_format_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.setattr("pixfeed.formats.registry._registered", {})

    def read(source, side=2):
        pixels = np.frombuffer(source.files[0].read()[4:], np.uint8).reshape(-1, side, side)
        return {"train": lambda: pf.from_arrays(image=pixels)}

    pf.formats.register(
        "mine", read, lambda source: bool(source.having(lambda head: head[:4] == b"MINE"))
    )
    path = put(tmp_path / "a", b"MINE" + bytes(36))
    assert (len(pf.load(path)), len(pf.load(path, side=3))) == (9, 4)
    with pytest.raises(pf.ConfigError, match="Did you mean 'side'"):
        pf.load(path, sid=3)


@pytest.mark.parametrize(
    ("path", "split", "rows", "total", "labels"),
    [
        ("mnist", "test", 10_000, 264_923_200, [7, 2, 1, 0, 4]),
        ("cifar10", None, 10_000, 3_733_375_634, [8, 1, 7, 1, 0]),
        ("cifar100", None, 4750, 1_788_014_975, [73, 27, 39]),
        ("tfds-prepared/mnist/3.0.1", "test", 10_000, 264_923_200, [2, 0, 4, 8, 7]),
        ("tfds-fake/cifar10", "test", 2, 781_698, [2, 0]),
        ("tfds-fake/cifar100", "test", 2, 785_326, [40, 3]),
        ("tfds-fake/cifar10_1", None, 10, 138_240, [0, 1, 2]),
        ("tfds-fake/cifar10_corrupted", "all", 50, 19_615_503, [3, 9]),
        ("tfds-fake/svhn_cropped", "train", 3, 1_177_933, [9, 6, 8]),
        ("tfds-fake/svhn_cropped", "extra", 1, 395_190, [1]),
        ("tfds-fake/dsprites", None, 5, 2_610_410, []),
        ("dsprites", None, 20_000, 3_472_999, []),
        ("reference/written/svhn-layout", "test", 50, 19_252_806, [0, 2, 3, 8, 7, 9]),
        ("reference/written/cifar-python", "test", 20, 6_875_730, [2, 1, 4, 1, 1]),
        ("reference/written/cifar-python", "train", 100, 37_899_372, [7, 5, 6, 7, 6]),
        ("reference/written/hf-parquet", "train", 200, 76_550_365, [8, 1, 7, 1, 0]),
    ],
)
def test_real_files(shared, path, split, rows, total, labels):
    ds = pf.load(shared / path, split)
    assert (
        len(ds) == rows and sum(int(batch["image"].sum()) for batch in pf.Loader(ds, 999)) == total
    )
    assert not labels or ds.column("label")[: len(labels)].tolist() == labels


def test_all_of_fashion_mnist():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    ds = pf.load("fashion_mnist", "train", data_dir=folder)
    raw = gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes())
    assert ds.column("image").tobytes() == raw[16:] and ds.classes[9] == "Ankle boot"
    assert np.bincount(ds.column("label")).tolist() == [6000] * 10
