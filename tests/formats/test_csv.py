"""CSV files as people save them."""

import pytest
from helpers import put
from support.image_formats import FILES, holds
from support.reading import advice

import pixfeed as pf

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
    (joined,) = advice("look like one class", path := put(tmp_path / "pets.csv", text))
    assert pf.load(path, **joined).column("label").tolist() == [0, 0, 0]
    assert pf.load(path, classes=["café", twin.strip()]).column("label").tolist() == [0, 0, 1]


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
