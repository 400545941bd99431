"""VTAB's tasks against the published lists, and against TFDS's stand-in files."""

import gzip
import json
import shutil
import struct

import numpy as np
import pytest
from helpers import encoded, noise, photo, put, save, tar

import pixfeed as pf
from pixfeed.catalog.locating import Located
from pixfeed.recipes import vtab, vtab_pixels

EUROSAT = {
    "AnnualCrop": 3000, "Forest": 3000, "HerbaceousVegetation": 3000, "Highway": 2500,
    "Industrial": 2500, "Pasture": 2000, "PermanentCrop": 2500, "Residential": 3000, "River": 2500,
    "SeaLake": 3000,
}  # fmt: skip


def real_names(dataset, split, labels):
    """What the files of the full dataset are called, which is all that its order depends on."""
    if dataset == "sun397":
        return [
            "SUN397" + name
            for name in (labels / f"sun397_tfds_{split[:2]}.txt").read_text().split()
        ]
    if dataset == "eurosat":
        return [f"{k}/{k}_{n + 1}.jpg" for k, count in EUROSAT.items() for n in range(count)]
    if dataset == "resisc45":
        return [
            f"{k}/{k}_{n + 1:03}.jpg" for k in pf.catalog.get(dataset).classes for n in range(700)
        ]
    if dataset == "clevr":
        return [f"train/CLEVR_train_{n:06}.png" for n in range(70_000)]
    if dataset == "cifar100":
        return [f"train_{n:05}" for n in range(50_000)]
    return (
        [f"train_{n}" for n in range(262_144)]
        if split == "train"
        else [f"valid_{n}" for n in range(32_768)]
    )


@pytest.mark.parametrize(
    "task", ["cifar", "sun397", "patch_camelyon", "eurosat", "resisc45", "clevr_count"]
)
def test_the_exact_cases_equal_the_published_lists(task, shared, monkeypatch):
    def load(dataset, split, **_):
        dataset = dataset.partition(":")[0]
        names = real_names(dataset, split, shared / "tfds-fake-more/sun397/labels")
        pixels, places = np.zeros((len(names), 1, 1, 3), "u1"), np.zeros((len(names), 3, 3))
        ds = pf.from_arrays(
            image=pixels, label=pixels[:, 0, 0, 0], path=names, **{"objects/pixel_coords": places}
        )
        return pf.Dataset(ds.node, ds.schema.replace(spare=("objects/pixel_coords",)), ds.info)

    monkeypatch.setattr(vtab.loading, "load", load)
    monkeypatch.setattr(vtab, "locate", lambda *_: Located(None, []))
    published = json.loads((shared / "vtab-lists/vtab_trainval_splits.json").read_text())
    lists = next(
        v for k, v in published.items() if task.partition("_count")[0] in k and "dist" not in k
    )
    train, val = (
        [path.rpartition("/")[2] for path in vtab.load(task, split).column("path")]
        for split in ("train800", "val200")
    )
    assert set(train) == {name.rpartition("/")[2] for name in lists["train"]}
    assert val == [name.rpartition("/")[2] for name in lists["val"]]


# The folder; the rows of train, val and test; and the labels of some of those together, if stated.
STAND_INS = {
    "caltech101": ("caltech101", (2, 1, 3), None),
    "cifar": ("cifar100", (9, 1, 2), None),
    "dtd": ("dtd", (2, 1, 3), None),
    "oxford_flowers102": ("oxford_flowers102", (3, 4, 3), {"val": [6, 7, 8, 9]}),
    "oxford_iiit_pet": ("oxford_iiit_pet", (4, 1, 5), {"test": [-1, 0, 1, 2, 3]}),
    "sun397": ("sun397", (4, 2, 2), None),
    "svhn": ("svhn_cropped", (2, 1, 2), {"trainval": [9, 6, 8]}),
    "patch_camelyon": (
        "patch_camelyon",
        (5, 3, 4),
        {"train": [0, 1, 1, 1, 0], "test": [1, 1, 0, 1]},
    ),
    "eurosat": ("eurosat", (1, 0, 2), {"test": [3, 3]}),
    "resisc45": ("resisc45", (1, 0, 2), {"train test": [12, 19, 25]}),
    "diabetic_retinopathy": (
        "diabetic_retinopathy_detection",
        (12, 6, 6),
        {"train": [0, 0, 0, 0, 1, 2, 4, 4, 3, 0, 1, 4]},
    ),
    "clevr_count": ("clevr", (4, 1, 5), {"test": [4] * 5}),
    "clevr_dist": ("clevr", (4, 1, 5), {"test": [0] * 5}),
    "dmlab": ("dmlab", (2, 2, 2), None),
    "dsprites_loc": ("dsprites", (4, 0, 1), None),
    "dsprites_ori": ("dsprites", (4, 0, 1), None),
    "kitti": ("kitti", (6, 2, 2), {"train": [3, 1, 3, 0, 2, 0], "val": [1, 3], "test": [3, 0]}),
    "smallnorb_azi": ("smallnorb", (5, 2, 3), {"train": [4, 11, 16, 13, 4]}),
    "smallnorb_ele": ("smallnorb", (5, 2, 3), {"val test": [2, 0, 4, 0, 1]}),
}


@pytest.mark.parametrize("task", vtab.TASKS)
def test_each_task_loads_from_its_stand_in_files(task, shared):
    folder, counts, labels = STAND_INS[task]
    splits = {k: vtab.load(task, k, shared / "tfds-fake-more" / folder) for k in vtab.SPLITS}
    assert tuple(len(splits[k]) for k in ("train", "val", "test")) == counts
    assert len(splits["train800val200"]) == len(splits["trainval"]) == sum(counts[:2])
    for names, wanted in (labels or {}).items():
        assert sorted(
            label for k in names.split() for label in splits[k].column("label")
        ) == sorted(wanted)
    ds = splits["test"]
    assert len(ds.classes) == vtab.TASKS[task].num_classes and list(ds.columns) == [
        "image",
        "label",
    ]
    assert ds.map(vtab.transforms())[0]["image"].shape == (224, 224, 3)


@pytest.mark.parametrize(
    ("name", "folder", "split", "rows", "classes"),
    [
        ("stl10", "stl10", "unlabeled", 1, ()),
        ("food101", "food101", "train", 4, None),
        ("imagenet_v2", "imagenet_v2", "test", 10, (42, 125, 999)),
        ("imagenet_v2/top-images", "imagenet_v2", "test", 10, (42, 125, 999)),
        ("imagenet_r", "imagenet_r", "test", 10, (1, 2, 988)),
        ("imagenet_a", "imagenet_a", "test", 10, (17, 23, 933)),
        ("imagenet_sketch", "imagenet_sketch", "test", 10, (1, 2, 988)),
    ],
)
def test_the_other_datasets_load_alone(shared, name, folder, split, rows, classes):
    ds = pf.load(name, split, data_dir=shared / "tfds-fake-more" / folder)
    assert len(list(ds)) == rows and ds.classes
    if classes:
        assert ds.info.category_ids == classes == tuple(np.unique(ds.column("label")))


def test_datasets_load_from_their_archives(tmp_path):
    def zipped(name, files):
        for path, data in files.items():
            put(tmp_path / name / path, data)
        shutil.make_archive(tmp_path / "data" / name, "zip", tmp_path / name)

    image, data = encoded(photo(9, 9), "JPEG"), tmp_path / "data"
    files = {"wnids.txt": "n2\nn1\n", "train/n2/images/a.JPEG": image, "val/images/b.JPEG": image}
    files["val/val_annotations.txt"] = "b.JPEG\tn1\t0\t0\t3\t3\n"
    zipped("tiny-imagenet-200", {f"tiny-imagenet-200/{k}": v for k, v in files.items()})
    assert [pf.load("tiny_imagenet", k, data_dir=data)[0]["label"] for k in ("train", "val")] == [
        1,
        0,
    ]

    inner = {
        f"101_ObjectCategories/{k}/image_{n:04}.jpg": image
        for k in ("Faces", "ant")
        for n in range(32)
    }
    zipped("caltech-101", {"caltech-101/101_ObjectCategories.tar.gz": tar(inner, "w:gz")})
    assert pf.load("caltech101", "test", data_dir=data).column("label").tolist() == [37, 37, 3, 3]

    pixels, start = noise(2, 28, 28), "gzip/emnist-letters-test-"
    images = gzip.compress(struct.pack(">4I", 0x803, 2, 28, 28) + pixels.tobytes())
    labels = gzip.compress(struct.pack(">2I2B", 0x801, 2, 1, 26))
    zipped("gzip", {f"{start}images-idx3-ubyte.gz": images, f"{start}labels-idx1-ubyte.gz": labels})
    letters = pf.load("emnist/letters", "test", data_dir=data)
    assert [letters.classes[k] for k in letters.column("label")] == ["A", "Z"]
    np.testing.assert_array_equal(letters[1]["image"][..., 0], pixels[1].T)

    birds = {
        "images/002.Tern/a.jpg": image,
        "images.txt": b"1 002.Tern/a.jpg",
        "train_test_split.txt": b"1 1",
    }
    birds |= {"image_class_labels.txt": b"1 2", "classes.txt": b"1 001.Auk\n2 002.Tern"}
    put(data / "CUB_200_2011.tgz", tar({f"CUB_200_2011/{k}": v for k, v in birds.items()}, "w:gz"))
    assert pf.load("cub200", "train", data_dir=data)[0]["label"] == 1

    put(data / "images.tar.gz", tar({"images/pug_1.jpg": image}))
    put(data / "annotations.tar.gz", tar({"annotations/test.txt": b"pug_1 26 2 16\npug_2 26 2 16"}))
    with pytest.raises(pf.DataError, match=r"1 of 2 listed images are missing, first .*pug_2"):
        pf.load("oxford_iiit_pet", "test", data_dir=data)


def test_archives_of_records_and_of_hdf5(shared, tmp_path):
    fakes = shared / "tfds-fake-more"
    put(
        tmp_path / "dmlab.tar.gz",
        tar({f.name: f.read_bytes() for f in (fakes / "dmlab").iterdir()}, "w:gz"),
    )
    for file in (fakes / "patch_camelyon").iterdir():
        put(tmp_path / f"{file.name}.gz", gzip.compress(file.read_bytes()))
    for task in ("dmlab", "patch_camelyon"):
        packed, plain = (
            vtab.load(task, "val", folder).read() for folder in (tmp_path, fakes / task)
        )
        assert all(np.array_equal(packed[name], plain[name]) for name in plain)


def test_a_noah_export(tmp_path):
    folder = tmp_path / "vtab-1k/kitti"
    for k in range(2):
        save(folder / f"images/train800/{k:06}.jpg", photo(20, 30))
    put(folder / "train800.txt", "images/train800/000000.jpg 3\nimages/train800/000001.jpg 1\n")
    for data_dir in (tmp_path, folder.parent, folder):
        ds = vtab.load("kitti", "train800", data_dir)
        assert ds.column("label").tolist() == [3, 1] and len(ds.classes) == 4
    with pytest.raises(pf.ConfigError, match="export of another task"):
        vtab.load("dtd", "train800", folder)


def test_mistakes_start_no_download(tmp_path):
    with pytest.raises(pf.ConfigError, match=r"The 19 are caltech101, .*smallnorb_ele"):
        vtab.load("cifar100", "test")
    with pytest.raises(pf.DataError, match=r"data_dir .*typo lacks"):
        vtab.load("dtd", "test", tmp_path / "typo")
    with pytest.raises(pf.ConfigError, match="no option 'cache_dir'"):
        pf.load("dtd", "test", cache_dir=tmp_path)
    with pytest.raises(pf.ConfigError, match="typo is not a folder"):
        pf.recipes.federated_cifar100.load_data(cache_dir=tmp_path / "typo")


def test_a_retina_is_scaled_flattened_and_cut_out():
    y, x = np.ogrid[-150:150, -200:200]
    eye = (np.hypot(y, x) < 140)[..., None] * np.uint8([200, 90, 40])
    made = vtab_pixels.retina(eye)
    assert made.shape == (540, 540, 3) and np.abs(made.astype(int) - 128)[20:-20, 20:-20].max() < 9
