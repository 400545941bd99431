"""What tables' columns become. None of them warns."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import noise, put
from support.reading import advice, flat_files, labels, levels, told

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")


@pytest.fixture
def table(tmp_path):
    """Writes a table whose rows name the files 0, 1 and 2."""
    flat_files(tmp_path, "0.png", "1.jpg", "2.webp")

    def write(head, *cells, delimiter=","):
        rows = [
            f"file{delimiter}{head}",
            *(f"{k}{delimiter}{cell}" for k, cell in enumerate(cells)),
        ]
        return put(tmp_path / "labels.csv", "\n".join(rows))

    return write


def test_numbers_that_are_not_whole_are_targets(table):
    ds = pf.load(table("price", "0.5", "2", ""))
    np.testing.assert_array_equal(ds.column("label"), np.float32([0.5, 2, np.nan]))
    assert levels(ds) == [0, 1, 2] and ds.classes is None
    assert labels(pf.load(table("target", "0,5", "1,250", "-2", delimiter=";"))) == [0.5, 1.25, -2]
    with pytest.raises(pf.DataError, match="line 3: '1,250' may have a decimal comma or a thou"):
        pf.load(table("target", "5", "1,250", delimiter=";"))


def test_columns_of_flags_and_tags_are_vectors_that_mixup_takes(table):
    ds = pf.load(table("rust,scab", "0,1", "1,1", "0,0"))
    assert labels(ds) == [[0, 1], [1, 1], [0, 0]] and ds.classes == ["rust", "scab"]
    batch = pf.Loader(ds.map(pf.transforms.MixUp()), 3).peek()
    share = batch["target"][2, 0]  # row 2 has no label of its own, and takes from row 1
    np.testing.assert_allclose(
        batch["target"], [[0, 1 - share], [1 - share, 1], [share] * 2], atol=1e-6
    )
    path = table("tags", "haze road", "road", "")
    tags, names = (pf.load(path, **it) for it in advice("'haze road'", path))
    assert labels(tags) == [[1, 1], [0, 1], [0, 0]] and labels(names) == [0, 1, -1]
    assert labels(pf.load(table("target", "0|3", "1"), label_separator="|")) == [
        [1, 0, 0, 1],
        [0, 1, 0, 0],
    ]
    assert labels(pf.load(table("a,b,c", "1.5,x,2"), label_column=["c", "a"])) == [[2, 1.5]]


def test_free_text_is_no_class_and_other_columns_are_spare(table):
    ds = pf.load(table("caption", "a cup", '"two boats, at dusk"'))
    assert ds.classes is None and ds.column("caption").tolist() == ["a cup", "two boats, at dusk"]
    path = table("label,patient,age", "cat,007,31.5", "dog,012,")
    ds = pf.load(path, columns=["patient"])
    assert ds[0]["patient"] == "007" and list(ds.spare) == ["file", "age"] and "age" in repr(ds)
    assert labels(pf.load(path, label_column=False)) == [-1, -1]
    for argument in ("label_column", "file_column", "columns"):
        with pytest.raises(pf.ConfigError, match="Did you mean 'patient'"):
            pf.load(path, **{argument: "pateint"})


def test_doubts_about_cells(table, tmp_path):
    told("1 rows repeat a file", put(tmp_path / "twice.csv", "file,label\n0,1\n1,1\n0.png,2"))
    assert len(pf.load(table("label,split", "a,train.", "b,train"), "train")) == 2
    assert labels(told("'NA' is taken for no label", table("label", "cat", "NA"))) == [0, -1]
    assert pf.load(table("label", "EU", "NA")).classes == ["EU", "NA"]
    path = put(tmp_path / "pets.csv", "file,label\n0.png,кот\n".encode("cp1251"))
    assert advice(r"pets\.csv is not UTF-8 text.*encoding=", path) == []
    assert pf.load(path, encoding="cp1251").classes == ["кот"]
    with pytest.raises(pf.DataError, match="line 2: a quote is not closed"):
        pf.load(put(tmp_path / "pets.csv", 'file,label\n0.png,"a\n1.jpg,b\n'))


def test_valid_utf8_is_never_read_as_another_encoding(table):
    path = table("label", "Ñandú €")
    put(path, path.read_text("utf-8") + "\n" * 9)
    assert pf.load(path).classes == ["Ñandú €"]


def test_a_competitions_download(tmp_path):
    root = flat_files(
        tmp_path / "contest", "train_images/a.png", "train_images/b.png", "test_images/a.png"
    )
    put(root / "train.csv", "id_code,age,target\na,40,ill\nb,50,well\n")
    put(root / "sample_submission.csv", "id_code,target\na,0\n")
    for test in ("id_code,age\na,60\n", "id_code,age,target\na,60,?\n", None):
        put(root / "test.csv", test) if test else (root / "test.csv").unlink()
        for options in ({}, {"label_column": "target"}):
            train, test = pf.load(tmp_path, ["train", "test"], **options)
            assert (levels(train), labels(train), levels(test), labels(test)) == (
                [0, 1],
                [0, 1],
                [2],
                [-1],
            )
    assert len(pf.load(root)) == 2
    told("passed over the images in sample", flat_files(root, "sample/a.png"))
    put(root / "test.csv", 'id_code,target\n"')
    assert labels(pf.load(root / "train.csv")) == [0, 1]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_metadata_in_each_splits_folder(tmp_path, kind):
    flat_files(tmp_path, "train/0.png", "train/1.png", "test/2.png")
    for split, rows in (("train", {"1.png": "dog", "0.png": "cat"}), ("test", {"2.png": "dog"})):
        records = [{"file_name": name, "label": label} for name, label in rows.items()]
        path = tmp_path / split / f"metadata.{kind}"
        if kind == "parquet":
            pq.write_table(pa.Table.from_pylist(records), path)
        else:
            lines = ["file_name,label", *map(",".join, rows.items())]
            put(path, "\n".join(map(json.dumps, records) if kind == "jsonl" else lines))
    train = pf.load(tmp_path, "train")
    assert (levels(train), labels(train)) == ([1, 0], [1, 0])
    assert labels(pf.load(tmp_path, "test")) == labels(pf.load(tmp_path / "test")) == [1]


def test_nested_json_lines(tmp_path):
    flat_files(tmp_path, "0.png", "1.png")
    objects = [{"bbox": [[1, 2, 3, 4.5]], "rings": [[1], [2, 3]]}, {"bbox": [], "rings": []}]
    records = [{"file_name": f"{k}.png", "objects": found} for k, found in enumerate(objects)]
    ds = pf.load(put(tmp_path / "metadata.jsonl", "\n".join(map(json.dumps, records))))
    assert [boxes.shape for boxes in ds.column("objects.bbox")] == [(1, 4), (0, 4)]
    assert json.loads(ds.column("objects.rings")[0]) == [[1], [2, 3]]


def test_list_files(tmp_path):
    flat_files(tmp_path / "images", "train800/a b.jpg", "val200/c.jpg", "test/d.jpg")
    lines = {"train800": "images/train800/a b.jpg 7\n", "val200": "images/val200/c.jpg 3\n"}
    lines |= {"train800val200": lines["val200"] + lines["train800"], "test": "images/test/d.jpg 1"}
    for name, text in lines.items():
        put(tmp_path / f"{name}.txt", text)
    found = {split: labels(pf.load(tmp_path, split)) for split in pf.splits(tmp_path)}
    assert found == {"train800": [7], "val200": [3], "train800val200": [3, 7], "test": [1]}


@pytest.mark.parametrize("form", ["columns", "no header", "one column"])
def test_pixels_in_a_table(tmp_path, form):
    images = noise(2, 9, 9, 1)
    between = " " if form == "one column" else ","
    rows = [
        f"{label},{between.join(map(str, image.flat))}"
        for label, image in zip((4, 2), images, strict=True)
    ]
    heads = {
        "columns": ["label," + ",".join(f"pixel{k}" for k in range(81))],
        "one column": ["emotion,pixels"],
    }
    put(tmp_path / "train.csv", "\n".join(heads.get(form, []) + rows))
    np.testing.assert_equal(pf.load(tmp_path).read(), {"image": images, "label": [4, 2]})


def test_an_arrow_table_in_memory(tmp_path):
    flat_files(tmp_path, "0.png", "1.png")
    frame = pa.table({"path": ["1.png", "0.png"], "kinds": [["b"], ["a", "b"]]})
    ds = pf.load(frame, root=tmp_path)
    assert (levels(ds), labels(ds), ds.classes) == ([1, 0], [[0, 1], [1, 1]], ["a", "b"])


@pytest.mark.parametrize(
    ("head", "cells"), [("stage", ["Train", "valid", "train"]), ("is_valid", ["0", "1", "False"])]
)
def test_splits_are_told_by_a_columns_values(table, head, cells):
    path = table(f"label,{head}", *(f"a,{cell}" for cell in cells))
    assert [levels(pf.load(path, split)) for split in ("train", "val")] == [[0, 2], [1]]


def test_a_file_in_two_splits_is_refused(tmp_path):
    flat_files(tmp_path, "0.png", "1.png")
    path = put(tmp_path / "a.csv", "file,split\n0.png,train\n1.png,test\n0.png,test\n")
    assert advice("1 images of test are in the training split too", path, "test")
    assert levels(pf.load(path, "test", skip_bad=True)) == [1]


def test_names_that_repeat_in_class_folders_are_found_by_their_class(tmp_path):
    flat_files(tmp_path, "pets/cat/a.png", "pets/dog/a.png", "pets/dog/b.png")
    ds = pf.load(put(tmp_path / "a.csv", "file,class\na.png,dog\na.png,cat\nb.png,dog\n"))
    assert (levels(ds), labels(ds)) == ([1, 0, 2], [1, 0, 1])


def test_long_tables_keep_cells_of_several_lines_and_their_line_numbers(tmp_path):
    flat_files(tmp_path, "0.png")
    captions = [f"row {k}" + "\nand more, ''much'' more" * (k % 7) for k in range(6000)]
    text = "file,caption\n" + "".join(f'0.png,"{caption}"\n' for caption in captions)
    assert pf.load(put(tmp_path / "a.csv", text)).column("caption").tolist() == captions
    with pytest.raises(pf.DataError, match=f"line {text.count(chr(10)) + 1}: there is no file"):
        pf.load(put(tmp_path / "a.csv", text + "1.png,a\n"))


def test_input_past_a_limit_is_refused_and_an_empty_file_is_called_empty(tmp_path):
    flat_files(tmp_path, "0.png")
    with pytest.raises(pf.DataError, match="line 3: it is past the limit"):
        pf.load(put(tmp_path / "a.csv", "file,label\n0.png,a\n0.png," + "x" * 18_000_000))
    for name in ("e.csv", "e.json", "e.parquet", "e.tar", "e.zip", "e.npy", "e.h5", "e.tfrecord"):
        with pytest.raises(pf.DataError, match=f"{name} is empty"):
            pf.load(put(tmp_path / name, b""))
