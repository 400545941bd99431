"""Folders as datasets really come. None of them warns."""

import io
import struct
import tarfile

import h5py
import numpy as np
import pytest
from helpers import encoded, noise, put, tar
from support.reading import advice, flat_files, labels, levels

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")


@pytest.mark.parametrize(
    "train, test",
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("training_set", "test_set"),
        ("train2017", "test2017"),
        ("Training", "Testing"),
        ("data/Train Images", "data/Test Images"),
    ],
)
def test_split_folders_by_any_spelling(tmp_path, train, test):
    flat_files(tmp_path, f"{train}/cat/0.png", f"{train}/dog/1.png", f"{test}/dog/2.png")
    put(tmp_path / "README.md", "Pets")
    first, second = pf.load(tmp_path, ["train", "test"])
    assert (levels(first), labels(first), levels(second), labels(second)) == (
        [0, 1],
        [0, 1],
        [2],
        [1],
    )
    assert labels(pf.load(tmp_path / test)) == [1]


def test_splits_below_classes_and_in_file_names(tmp_path):
    flat_files(tmp_path / "a", "cat/train/0.png", "dog/train/1.png", "dog/test/2.png")
    flat_files(tmp_path / "b", "cat/train_0.png", "dog/train_1.png", "dog/test_2.png")
    for name in "ab":
        test = pf.load(tmp_path / name, "test")
        assert (levels(test), labels(test), test.classes) == ([2], [1], ["cat", "dog"])


def test_split_words_in_class_names_and_splits_of_any_name(tmp_path):
    flat_files(tmp_path / "a", "bullet_train/0.png", "cat/1.png", "test_tube/2.png")
    assert labels(pf.load(tmp_path / "a")) == [0, 1, 2]
    flat_files(
        tmp_path / "b", *(f"{s}/cat/0.png" for s in ("train", "test", "test_hard", "holdout"))
    )
    assert pf.splits(tmp_path / "b") == ["train", "holdout", "test", "test_hard"]


def test_a_dummy_or_stray_folder_shifts_no_number(tmp_path):
    flat_files(tmp_path, "train/cat/0.png", "train/dog/1.png", "test/all/2.png")
    train, test = pf.load(tmp_path, ["train", "test"])
    assert labels(train) == labels(pf.load(tmp_path / "train")) == [0, 1] and labels(test) == [-1]
    flat_files(tmp_path, "plots/a/3.png", "plots/b/4.png")
    put(tmp_path / "train/_logs/run.log", "done")
    assert labels(pf.load(tmp_path, "train")) == [0, 1]


def test_nested_classes(tmp_path):
    flat_files(tmp_path, "animal/cat/0.png", "animal/dog/1.png", "plant/oak/2.png")
    upper, lower, both = (pf.load(tmp_path, **it) for it in advice("of their own", tmp_path))
    assert (upper.classes, labels(upper)) == (["animal", "plant"], [0, 0, 1])
    assert lower.classes == ["cat", "dog", "oak"] and both.classes[0] == "animal/cat"
    assert pf.load(tmp_path, class_depth=1).assumptions == []
    assert pf.load(tmp_path, class_depth=2).classes == ["animal/cat", "animal/dog", "plant/oak"]
    assert labels(pf.load(tmp_path, class_depth=0)) == [-1] * 3


def test_masks_are_not_rows_in_silence(tmp_path):
    flat_files(tmp_path / "a", "train/images/0.png", "train/masks/0.png")
    assert pf.load(tmp_path / "a").roles == {"segmentation": "mask"}
    ds = pf.load(flat_files(tmp_path / "b", "0.png", "0_mask.png"))
    assert levels(ds) == [0] and ds[0]["segmentation"].max() == 1
    assert labels(pf.load(flat_files(tmp_path / "c", "mask/0.png", "no_mask/1.png"))) == [0, 1]


def test_numbered_folders_are_in_order_of_value(tmp_path):
    flat_files(tmp_path, "10/0.png", "2/1.png")
    ds = pf.load(tmp_path)
    assert (ds.classes, levels(ds), labels(ds)) == (["2", "10"], [0, 1], [1, 0])
    assert labels(pf.load(tmp_path, classes=[str(k) for k in range(11)])) == [10, 2]


def test_tiny_imagenet(tmp_path):
    first, second = "n01443537", "n01629819"
    flat_files(tmp_path, f"train/{first}/images/0.JPEG", f"train/{second}/images/1.JPEG")
    flat_files(tmp_path, "val/images/val_0.JPEG", "test/images/test_0.JPEG")
    put(tmp_path / f"train/{first}/{first}_boxes.txt", "0.JPEG\t0\t1\t6\t7\n")
    put(tmp_path / "val/val_annotations.txt", f"val_0.JPEG\t{second}\t0\t1\t6\t7\n")
    found = pf.load(tmp_path, ["train", "val", "test"])
    assert [*map(labels, found)] == [[0, 1], [1], [-1]] and found[1].classes == [first, second]


def test_cub(tmp_path):
    root = tmp_path / "CUB_200_2011"
    flat_files(root / "images", "2.Tern/a.jpg", "10.Auk/b.jpg", "10.Auk/c.jpg")
    put(root / "images.txt", "1 2.Tern/a.jpg\n2 10.Auk/b.jpg\n3 10.Auk/c.jpg\n")
    put(root / "image_class_labels.txt", "1 2\n2 10\n3 10\n")
    put(root / "train_test_split.txt", "1 1\n2 0\n3 1\n")
    train, test = pf.load(tmp_path, ["train", "test"])
    assert (levels(train), labels(train), levels(test), labels(test)) == ([0, 2], [0, 1], [1], [1])


def test_stl10_and_emnist_are_upright(tmp_path):
    images = noise(2, 96, 96, 3)
    put(tmp_path / "stl/train_X.bin", images.transpose(0, 3, 2, 1).tobytes())
    put(tmp_path / "stl/train_y.bin", bytes([10, 1]))
    np.testing.assert_equal(pf.load(tmp_path / "stl").read(), {"image": images, "label": [9, 0]})
    digit = noise(28, 28)
    head = struct.pack(">4I", 2051, 1, 28, 28)
    put(tmp_path / "e/emnist-digits-train-images-idx3-ubyte", head + digit.T.tobytes())
    np.testing.assert_array_equal(pf.load(tmp_path / "e")[0]["image"][..., 0], digit)


def test_paired_x_and_y_files(tmp_path):
    images = noise(3, 5, 6, 3)
    for name, values in (("x", images), ("y", np.uint8([1, 0, 1]).reshape(3, 1, 1, 1))):
        with h5py.File(tmp_path / f"patches_valid_{name}.h5", "w") as file:
            file[name] = values
    np.testing.assert_equal(pf.load(tmp_path, "val").read(), {"image": images, "label": [1, 0, 1]})


def test_matlabs_hdf5_has_its_axes_reversed(tmp_path):
    images, path = noise(3, 5, 6, 3), tmp_path / "digits.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        file["X"], file["y"] = images.transpose(0, 3, 2, 1), [[4.0, 5, 6]]
    put(path, b"MATLAB 7.3" + path.read_bytes()[10:])
    np.testing.assert_equal(pf.load(path).read(), {"image": images, "label": [4, 5, 6]})


def test_an_array_file_for_each_image(tmp_path):
    images = noise(3, 8, 8, 13).astype("u2") * 200
    for name, image in zip(("a/0", "a/1", "b/2"), images, strict=True):
        np.save(put(tmp_path / f"last/{name}.npy", b""), image)
        np.save(put(tmp_path / f"first/{name[2:]}.npy", b""), image[..., :5].transpose(2, 0, 1))
        np.save(put(tmp_path / f"classes/{name}.npy", b""), image[..., :3].transpose(2, 0, 1))
    expected = {"image": images, "label": [0, 0, 1]}
    np.testing.assert_equal(pf.load(tmp_path / "last").read(), expected)
    planes, stacks = (
        pf.load(tmp_path / "first", **it) for it in advice("bands", tmp_path / "first")
    )
    np.testing.assert_array_equal(planes.column("image"), images[..., :5])
    assert len(stacks) == 15
    np.testing.assert_array_equal(pf.load(tmp_path / "classes").column("image"), images[..., :3])


def test_tars_as_extracting_would_leave_them(tmp_path):
    files = [encoded(np.full((4, 4, 3), level, "u1")) for level in range(3)]
    joined = tar({"a/0.png": files[0]}) + tar({"a/1.png": files[1], "a/0.png": files[2]})
    assert levels(pf.load(put(tmp_path / "joined.tar", joined))) == [2, 1]
    with tarfile.open(tmp_path / "links.tar", "w") as archive:
        link, real = tarfile.TarInfo("b/link.png"), tarfile.TarInfo("a/real.png")
        link.type, link.linkname, real.size = tarfile.SYMTYPE, "../a/real.png", len(files[1])
        archive.addfile(link)
        archive.addfile(real, io.BytesIO(files[1]))
    assert levels(pf.load(tmp_path / "links.tar")) == [1, 1]
