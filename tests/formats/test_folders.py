"""Class folders, loose and in archives."""

import io
import zipfile

import numpy as np
import pytest
from helpers import noise, put, save, tar
from scipy.io import savemat
from support.image_formats import FILES, TREE, holds
from support.reading import advice

import pixfeed as pf
from pixfeed.formats.classes import wnids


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
    assert advice(r"1 images cannot be read, first .*6\.heic", path, "val") == [{"skip_bad": True}]
    train, val = pf.load(path, "train"), pf.load(path, "validation", skip_bad=True)
    holds(train, range(4), [0, 0, 1, 2])
    holds(val, [4, 5], [1, 2])
    assert train.classes == val.classes == ["cat", "dog", "ëlk é"] and val.column("path")[
        1
    ].endswith("ëlk é/5.png")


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
    (unlabelled,) = advice("devkit", tmp_path, "validation")
    holds(pf.load(tmp_path / "ILSVRC2012_img_val.tar", **unlabelled), [1, 2, 3], [-1] * 3)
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
