import io
import os
import shutil
import zipfile

import numpy as np
import pytest
from helpers import encoded, noise, photo, put, python, save, tar, write_records
from scipy.io import savemat

import pixfeed as pf
from pixfeed.formats.classes import wnids

IMAGES = [noise(5 + k % 2, 7, 3, seed=k) for k in range(6)]
FILES = [encoded(image) for image in IMAGES]
TREE = dict(
    zip(
        [
            "train/cat/0.png",
            "train/cat/1.PNG",
            "train/dog/x/2",
            "train/ëlk é/3.jpg",
            "val/dog/4.png",
            "val/ëlk é/5.png",
        ],
        FILES,
        strict=True,
    )
)


def holds(ds, rows, labels):
    assert ds.column("label").tolist() == labels and len(ds) == len(rows)
    for example, row in zip(ds, rows, strict=True):
        np.testing.assert_array_equal(example["image"], IMAGES[row])


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["folder", "tar", "tgz", "zip", "stored zip", "two zips"])
def test_class_folders_anywhere(tmp_path, kind):
    members = TREE | {
        "train/cat/.DS_Store": b"x",
        "__MACOSX/train/cat/._0.png": b"x",
        "val/Thumbs.db": b"x",
        "val/dog/6.heic": b"x" * 30,
    }
    wrapped, path = {f"pets/{k}": v for k, v in reversed(members.items())}, tmp_path / "d"
    if kind == "folder":
        for name, data in members.items():
            put(path / name, data)
    elif kind == "two zips":
        for split in ("train", "val"):
            put(
                path / f"{split}.zip",
                zipped({k.partition("/")[2]: v for k, v in members.items() if k.startswith(split)}),
            )
    else:
        put(
            path,
            zipped(wrapped, 8 * (kind == "zip"))
            if "zip" in kind
            else tar(wrapped, "w:gz" if kind == "tgz" else "w"),
        )
    with pytest.warns(pf.PixfeedWarning, match=r"1 files .*1 \.heic"):
        train, val = pf.load(path, ["train", "validation"])
    holds(train, range(4), [0, 0, 1, 2])
    holds(val, [4, 5], [1, 2])
    assert train.classes == val.classes == ["cat", "dog", "ëlk é"] and val.column("path")[
        1
    ].endswith("ëlk é/5.png")


def test_folder_variations(tmp_path):
    from torchvision.datasets import ImageFolder

    for name, data in TREE.items():
        put(tmp_path / "d" / name.replace("/2", "/2.png"), data)
    holds(pf.load(tmp_path / "d/val"), [4, 5], [1, 2])
    theirs = ImageFolder(tmp_path / "d/train")
    assert (
        list(zip(*map(pf.load(tmp_path / "d/train").column, ("path", "label")), strict=True))
        == theirs.samples
    )
    holds(pf.load(tmp_path / "d/train/cat"), [0, 1], [-1, -1])
    holds(pf.load(tmp_path / "d/val/*/*.png"), [4, 5], [0, 1])
    holds(pf.load(tmp_path / "d", "val", classes=["ëlk é", "ant", "dog"]), [4, 5], [2, 0])
    with pytest.raises(pf.ConfigError, match="lacks 'cat'"):
        pf.load(tmp_path / "d", "train", classes=["dog"])
    np.savez(tmp_path / "d/stats.npz", mean=np.zeros((3, 5, 7)))
    put(tmp_path / "d/val/dog/0.png", FILES[0])
    (tmp_path / "d/val/loop").symlink_to(tmp_path / "d")
    with pytest.warns(pf.PixfeedWarning, match=r"1 \.npz"):
        holds(pf.load(tmp_path / "d", "val"), [0, 4, 5], [1, 1, 3])


def test_small_images_of_one_size_are_decoded_once(tmp_path, home):
    for k in range(40):
        save(tmp_path / f"{k:02}.png", noise(8, 9, 3, seed=k))
    assert pf.load(tmp_path).columns["image"].shape == (8, 9, 3)
    (manifest,) = home.glob("cache/decoded-*/manifest.json")
    built = manifest.stat().st_mtime_ns
    assert len(pf.load(tmp_path)) == 40 and manifest.stat().st_mtime_ns == built
    save(tmp_path / "01.png", noise(8, 9, 3, seed=99))
    np.testing.assert_array_equal(pf.load(tmp_path)[1]["image"], noise(8, 9, 3, seed=99))
    save(tmp_path / "01.png", noise(9, 9, 3))
    assert pf.load(tmp_path)[1]["image"].shape == (9, 9, 3)


def test_archives_write_nothing_outside_the_cache_and_damage_is_named(tmp_path):
    whole = tar({"../../a/0.png": FILES[0], "/b/1.png": FILES[1]})
    holds(pf.load(put(tmp_path / "x/y/evil.tar", whole)), [0, 1], [0, 1])
    assert [path.name for path in tmp_path.rglob("*")] == ["x", "y", "evil.tar"]
    for size in (1024, 1600):
        with pytest.raises(pf.DataError, match=r"cut\.tar is truncated"):
            pf.load(put(tmp_path / "cut.tar", whole[:size]))
    data = bytearray(zipped({"a.png": FILES[0]}, 0))
    data[100] ^= 1
    with pytest.raises(pf.DataError, match=r"bad\.zip::a\.png.*CRC"):
        pf.load(put(tmp_path / "bad.zip", data))[0]


def test_imagenets_own_tars(tmp_path):
    first, second = wnids()[3], wnids()[900]
    inner = {
        f"{second}.tar": tar({f"{second}_1.JPEG": FILES[0]}),
        f"{first}.tar": tar({f"{first}_1.JPEG": FILES[1]}),
    }
    put(tmp_path / "ILSVRC2012_img_train.tar", tar(inner))
    put(
        tmp_path / "ILSVRC2012_img_val.tar",
        tar({f"ILSVRC2012_val_0000000{k}.JPEG": FILES[k] for k in (2, 3, 1)}),
    )
    holds(pf.load(tmp_path, "train"), [1, 0], [3, 900])
    with pytest.warns(pf.PixfeedWarning, match="devkit"):
        holds(pf.load(tmp_path, "validation"), [1, 2, 3], [-1] * 3)
    meta = io.BytesIO()
    savemat(
        meta,
        {"synsets": np.array([(1, second), (2, first)], [("ILSVRC2012_ID", "O"), ("WNID", "O")])},
    )
    devkit = {
        "kit/data/meta.mat": meta.getvalue(),
        "kit/data/ILSVRC2012_validation_ground_truth.txt": b"2\n1\n1\n",
    }
    put(tmp_path / "ILSVRC2012_devkit_t12.tar.gz", tar(devkit, "w:gz"))
    holds(pf.load("imagenet", "validation", data_dir=tmp_path), [1, 2, 3], [3, 900, 900])


def test_celeba(tmp_path):
    names = [f"00000{k}.jpg" for k in range(3)]
    put(
        tmp_path / "celeba/img_align_celeba.zip",
        zipped({f"img_align_celeba/{n}": f for n, f in zip(names, FILES[:3], strict=True)}),
    )
    put(tmp_path / "celeba/list_eval_partition.txt", "000000.jpg 0\n000001.jpg 2\n000002.jpg 2\n")
    put(
        tmp_path / "celeba/list_attr_celeba.txt",
        "3\r\nBald Young \r\n" + "".join(f"{n}  {k * 2 - 3} -1\r\n" for k, n in enumerate(names)),
    )
    ds = pf.load("celeb_a", "test", data_dir=tmp_path)
    holds(ds, [1, 2], [-1, -1])
    assert ds.column("attributes").tolist() == [[False, False], [True, False]] and ds.classes_of(
        "attributes"
    ) == ["Bald", "Young"]


CLEAN = "filename,label\nimg/0.png,dog\nimg/1.png,café\nimg/2.png,dog\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("/", "\\"),
        "My pets, 2026\n\n" + CLEAN,
        "Pets,\n,\n" + CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("filename,label", " File Name , LABEL"),
        CLEAN.partition("\n")[2],
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(".png", ""),
        CLEAN.replace("img/", ""),
        CLEAN.replace(",", " "),
        ',Class,"Path"\n0,"dog",img/0.png\n1,café,img/1.png\n2,dog,img/2.png',
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    for k in range(3):
        put(tmp_path / f"img/{k}.png", FILES[k])
    ds = pf.load(put(tmp_path / "pets.csv", text))
    holds(ds, range(3), [1, 0, 1])
    assert ds.classes == ["café", "dog"]


@pytest.mark.parametrize("twin", ["CAFÉ", "café.", "\uff43afé"])
def test_csv_labels_that_look_alike(tmp_path, twin):
    put(tmp_path / "0.png", FILES[0])
    text = f"file,label\n0.png,café\n0.png,cafe\u0301\n0.png,{twin}\n"
    with pytest.warns(pf.PixfeedWarning, match="kept apart"):
        labels = pf.load(put(tmp_path / "pets.csv", text)).column("label")
    assert labels[0] == labels[1] != labels[2]


def test_csv_splits_numbers_and_mistakes(tmp_path):
    for k in range(3):
        put(tmp_path / f"{k}.png", FILES[k])
    put(tmp_path / "train.csv", "file,label\n0.png,a\n1.png,b\n")
    holds(pf.load(put(tmp_path / "test.csv", "file,label\n2.png,b\n")), [2], [1])
    holds(pf.load(tmp_path, "train"), [0, 1], [0, 1])
    path = put(
        tmp_path / "all.csv", "file,split,label\n0.png,test,10\n1.png,train,2.0\n2.png,test,\n"
    )
    holds(pf.load(path, "test"), [0, 2], [10, -1])
    odd = put(tmp_path / "odd.csv", "file,split,label\n0.png,train+val,1\n1.png,test [old],2\n")
    holds(pf.load(odd, "train+val"), [0], [1])
    holds(pf.load(odd, "test [old]"), [1], [2])
    for text, message in [
        ("file,label\n0.png,1\n9.png,2", r"line 3: there is no file '9\.png'"),
        ("file,label\n0.png,1\n1.png,2\n2.png,x", "line 4: the label 'x'"),
        ("file,a,b\n0.png,1,2", "label_column"),
        ("file,label\n", "has no rows"),
        ("file,label\n0.png,a,b", "line 2: more than 2 cells"),
        ("a,b\n1,2", "no column of image files"),
    ]:
        with pytest.raises(pf.DataError, match=message):
            pf.load(put(tmp_path / "bad.csv", text))


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tfrecord(tmp_path, compression):
    for shard in range(2):
        rows = [
            {"image/encoded": FILES[k], "image/class/label": k + 1}
            for k in range(3 * shard, 3 * shard + 3)
        ]
        write_records(tmp_path / f"a/train-0000{shard}-of-00002", rows, compression)
    holds(pf.load(tmp_path / "a"), range(6), list(range(6)))
    path = write_records(
        tmp_path / "b", [{"p": FILES[0], "q": -1, "r": 0.5, "s": IMAGES[0].tobytes()}], compression
    )
    ds = pf.load(path, label_key="q", columns=["r"])
    holds(ds, [0], [-1])
    assert ds[0]["r"] == 0.5
    holds(pf.load(path, image_key="s", label_key="q", shape=(5, 7, 3)), [0], [-1])
    (tmp_path / "a/train-00000-of-00002").unlink()
    with pytest.raises(pf.DataError, match="train-00000-of-00002"):
        pf.load(tmp_path / "a")


def test_damaged_tfrecords_name_the_record(tmp_path):
    data = write_records(tmp_path / "a", [{"image": FILES[0], "label": 1}] * 3).read_bytes()
    for bad, message in [
        (data[:-5], "record 2 .*truncated"),
        (data[:-30] + b"x" + data[-29:], "record 2 .*wrong CRC"),
    ]:
        with pytest.raises(pf.DataError, match=rf"bad\.tfrecord: {message}"):
            pf.load(put(tmp_path / "bad.tfrecord", bad))


def test_many_shards_need_few_open_files(tmp_path):
    first = write_records(
        tmp_path / "r/train-00000-of-00150", [{"image": encoded(photo(99, 99)), "label": 1}]
    )
    for k in range(1, 150):
        shutil.copy(first, first.with_name(f"train-{k:05}-of-00150"))
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        pf.pack(pf.load(sys.argv[1]), sys.argv[2], shard_rows=1)
        print([len(list(pf.Loader(pf.load(path), 5, threads=4))) for path in sys.argv[1:]])
    """
    assert python(code, tmp_path / "r", tmp_path / "p") == "[30, 30]"


def test_a_folder_that_tfds_wrote(tmp_path):
    import tensorflow_datasets as tfds

    features = tfds.features.FeaturesDict(
        {
            "pic": tfds.features.Image(shape=(None, None, 3)),
            "kind": tfds.features.ClassLabel(names=["b", "a"]),
            "more": {
                "box": tfds.features.Tensor(shape=(2,), dtype=np.float32),
                "id": tfds.features.Text(),
            },
        }
    )
    identity = tfds.core.DatasetIdentity(
        "pets", tfds.core.Version("1.0.0"), str(tmp_path / "pets/1.0.0"), "pets"
    )
    info = tfds.core.DatasetInfo(
        builder=identity, features=features, supervised_keys=("pic", "kind")
    )
    (tmp_path / "pets/1.0.0").mkdir(parents=True)
    writer = tfds.core.SequentialWriter(info, 2)
    writer.initialize_splits(["train"])
    writer.add_examples(
        {
            "train": [
                {"pic": IMAGES[k], "kind": k % 2, "more": {"box": [k, 0.5], "id": f"n{k}"}}
                for k in range(3)
            ]
        }
    )
    writer.close_all()
    ds = pf.load(tmp_path)
    holds(ds.rename(pic="image", kind="label"), range(3), [0, 1, 0])
    assert (
        ds.classes == ["b", "a"]
        and ds[2]["more/id"] == "n2"
        and ds[2]["more/box"].tolist() == [2, 0.5]
    )
    next(tmp_path.glob("*/*/*tfrecord-00001*")).unlink()
    with pytest.raises(pf.DataError, match="lacks the shard"):
        pf.load(tmp_path)


def test_hugging_face_parquet(tmp_path):
    import datasets

    features = datasets.Features(
        {
            "img": datasets.Image(),
            "fine_label": datasets.ClassLabel(names=["b", "a"]),
            "note": datasets.Value("string"),
        }
    )
    rows = {
        "img": [{"bytes": f, "path": None} for f in FILES],
        "fine_label": [0, 1] * 3,
        "note": list("uvwxyz"),
    }
    whole = datasets.Dataset.from_dict(rows, features)
    for k in range(2):
        whole.shard(2, k).to_parquet(tmp_path / f"data/test-0000{k}-of-00002.parquet", batch_size=2)
    ds = pf.load(tmp_path, "test")
    holds(ds, range(6), [0, 1] * 3)
    assert ds.classes == ["b", "a"] and ds[5]["note"] == "z"
    os.truncate(tmp_path / "data/test-00001-of-00002.parquet", 300)
    with pytest.raises(pf.DataError, match=r"00001-of-00002\.parquet is truncated"):
        pf.load(tmp_path)


def test_webdataset(tmp_path):
    import webdataset

    with webdataset.ShardWriter(str(tmp_path / "pets-%03d.tar"), maxcount=2, verbose=0) as writer:
        for k in (4, 1, 3, 0, 2):
            writer.write(
                {
                    "__key__": f"a/{k}",
                    "png": FILES[k],
                    "seg.png": FILES[5],
                    "cls": k,
                    "json": {"y": 9},
                    "txt": f"no. {k}",
                }
            )
    holds(pf.load(tmp_path), [4, 1, 3, 0, 2], [4, 1, 3, 0, 2])
    ds = pf.load(tmp_path / "pets-{001..002}.tar", label_key="y", columns=["txt", "seg.png"])
    holds(ds, [3, 0, 2], [9] * 3)
    assert ds[0]["txt"] == "no. 3" and (ds[0]["seg.png"] == IMAGES[5]).all()
    with pytest.raises(pf.DataError, match=r"pets-003\.tar does not exist"):
        pf.load(tmp_path / "pets-{000..003}.tar")
    with pytest.raises(pf.DataError, match="sample 'b' lacks an image"):
        pf.load(put(tmp_path / "x/bad.tar", tar({"a.png": FILES[0], "a.cls": b"1", "b.cls": b"1"})))


def test_a_missing_extra_names_the_install_command(tmp_path):
    code = """
        sys.modules["pyarrow"] = sys.modules["torch"] = None
        ds = pf.load("shapes")
        for call in (lambda: pf.load(sys.argv[1]), lambda: pf.Loader(ds, 1, framework="torch")):
            try:
                call()
            except pf.ConfigError as error:
                print(str(error).rpartition(": ")[2])
    """
    assert python(code, put(tmp_path / "a.parquet", b"PAR1")).splitlines() == [
        "pip install pyarrow",
        "pip install torch",
    ]


def test_real_containers(shared, written):
    digits = pf.load(shared / "mnist")[10:100]
    sample = pf.load(shared / "webdataset/sample.tgz", channels=1)
    for name in ("image", "label"):
        np.testing.assert_array_equal(sample.column(name), digits.column(name))
    records = pf.load(written / "imagenet-tfrecord")
    assert (records.column("label") + 1).tolist() == [
        1,
        406,
        331,
        336,
        452,
        101,
        291,
        551,
        676,
        726,
        301,
        686,
    ]
    assert [int(records[k]["image"].sum()) for k in range(3)] == [
        58_590_576,
        30_262_209,
        17_576_897,
    ]
    table = [
        line.split("\t")
        for line in (shared / "imagenet-200/classes.tsv").read_text().splitlines()[1:]
    ]
    photos = pf.load(shared / "imagenet-200/images", classes="imagenet")
    assert photos.classes == [row[0] for row in table] and photos.column("label")[:3].tolist() == [
        0,
        5,
        10,
    ]
    truth = shared / "imagenet-200/ilsvrc2012_validation_labels.txt"
    val = pf.load(shared / "tfds-fake/imagenet2012", "validation", labels=truth)
    assert [val.classes[k] for k in val.column("label")] == truth.read_text().split()[:10]
    for path, sizes in {
        "imagenet2012": {"train": 100},
        "celeb_a": {"train": 3, "validation": 2, "test": 1},
        "dmlab": {"test": 2},
        "imagenette/imagenette2-160": {"train": 4, "validation": 4},
    }.items():
        for split, rows in sizes.items():
            assert len(list(pf.load(shared / "tfds-fake" / path, split))) == rows
    assert pf.load(shared / "tfrecord/cifar10", "test").column("image").shape == (4, 32, 32, 3)
