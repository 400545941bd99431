"""Sources that look like something they are not. Each gives the right rows or an error."""

import io
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encoded, photo, put, save
from PIL import Image, ImageDraw, ImageFont
from support.reading import advice, flat_files, labels, levels

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")

VOC = (
    "<annotation><object><name>cat</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax>"
    "<ymax>3</ymax></bndbox></object></annotation>"
)
SHAPE = np.zeros((32, 48), "u1")
SHAPE[7:24, 5:21] = 1


def table(path, *lines):
    return put(path, "\n".join(lines))


def test_unrelated_photographs_with_the_same_names_are_not_pairs(tmp_path):
    for k in range(4):
        save(tmp_path / f"a/real/{k}.jpg", photo(64, 64, k))
        save(tmp_path / f"a/fake/{k}.jpg", photo(32, 32, 10 + k))
        save(tmp_path / f"b/blur/{k}.jpg", photo(64, 64, k))
        save(tmp_path / f"b/sharp/{k}.jpg", photo(64, 64, 10 + k))
    assert labels(pf.load(tmp_path / "a")) == [0] * 4 + [1] * 4
    readings = advice("may be partners", tmp_path / "b")
    assert sorted(len(pf.load(tmp_path / "b", **it)) for it in readings) == [4, 8]


@pytest.mark.parametrize("letters", ["LR", "ABCDEFGHIJKL"])
def test_drawn_letters_are_not_masks(tmp_path, letters):
    for letter in letters:
        for k in range(4):
            image = Image.new("L", (32, 32))
            ImageDraw.Draw(image).text((4 + k, 1), letter, 255, ImageFont.load_default(24))
            save(tmp_path / f"{letter}/{k}.png", np.asarray(image))
    options = advice("or a class", tmp_path)[-1] if letters == "LR" else {}
    assert pf.load(tmp_path, **options).classes == list(letters)


def test_folders_in_a_tables_paths_give_the_splits(tmp_path):
    flat_files(tmp_path, "train/0.png", "train/1.png", "test/0.png")
    table(tmp_path / "labels.csv", "file,label", "train/0.png,a", "train/1.png,b", "test/0.png,b")
    train, test = pf.load(tmp_path, ["train", "test"])
    assert (levels(train), levels(test), labels(test)) == ([0, 1], [2], [1])


def test_a_training_tables_own_splits_stay_in_its_folder(tmp_path):
    flat_files(tmp_path, "train/0.png", "train/1.png", "test/0.png", "test/1.png")
    path = table(tmp_path / "train.csv", "file,label,split", "0.png,a,train", "1.png,b,test")
    assert levels(pf.load(path, "test")) == [1]


def test_a_row_never_gets_another_folders_file(tmp_path):
    flat_files(tmp_path / "a", "images/0.png")
    table(tmp_path / "a/labels.csv", "file,label", "images/0.png,cat", "extra_2021/0.png,dog")
    with pytest.raises(pf.DataError, match=r"no file 'extra_2021/0\.png'"):
        pf.load(tmp_path / "a")
    flat_files(tmp_path / "b", "original/0.png", "forged/0.png")
    path = table(tmp_path / "b/labels.csv", "file,label", "0.png,original", "0.png,forged")
    assert levels(pf.load(path)) == [0, 1]


def test_lists_named_in_camel_case(tmp_path):
    flat_files(tmp_path / "Images", "bar/0.png", "gym/1.png", "gym/2.png")
    table(tmp_path / "TrainImages.txt", "bar/0.png", "gym/1.png")
    table(tmp_path / "TestImages.txt", "gym/2.png")
    assert [*map(levels, pf.load(tmp_path, ["train", "test"]))] == [[0, 1], [2]]


def test_labels_are_numbered_over_all_tables(tmp_path):
    flat_files(tmp_path / "a", "0.png", "1.png", "2.png", "3.png")
    table(tmp_path / "a/train.csv", "file,label", "0.png,1", "1.png,A", "2.png,B")
    table(tmp_path / "a/test.csv", "file,label", "3.png,1")
    assert labels(pf.load(tmp_path / "a", "test")) == [0]
    flat_files(tmp_path / "b", "train/0.png", "valid/1.png")
    table(tmp_path / "b/train/_classes.csv", "filename,cat,dog,fox", "0.png,1,1,0")
    table(tmp_path / "b/valid/_classes.csv", "filename,cat,fox", "1.png,0,1")
    assert labels(pf.load(tmp_path / "b", "valid")) == [[0, 0, 1]]


def test_tables_beside_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        for k in range(3):
            archive.writestr(f"images/{k}.png", encoded(np.full((4, 4, 3), k, "u1")))
    table(tmp_path / "train.csv", "file,label", "images/0.png,a", "images/1.png,b")
    table(tmp_path / "test.csv", "file,label", "images/2.png,b")
    test = pf.load(tmp_path, "test")
    assert (levels(test), labels(test)) == ([2], [1])


@pytest.mark.interop
def test_a_frame_with_intervals(tmp_path):
    import pandas as pd

    flat_files(tmp_path, "0.png", "1.png")
    frame = pd.DataFrame({"file": ["0.png", "1.png"], "label": [1, 0], "age": pd.cut([1, 9], 2)})
    assert labels(pf.load(frame, root=tmp_path)) == [1, 0]


def test_parquet_masks_come_first_and_are_judged_over_all_splits(tmp_path):
    for split, mask in (("train", np.where(SHAPE, 1, 255)), ("test", SHAPE * 255)):
        cells = {"mask": [encoded(mask.astype("u1"))], "photo": [encoded(photo(32, 48))]}
        columns = {name: [{"bytes": file} for file in files] for name, files in cells.items()}
        pq.write_table(pa.table(columns), tmp_path / f"{split}.parquet")
    row = pf.load(tmp_path, "test")[0]
    np.testing.assert_array_equal(row["image"], photo(32, 48))
    np.testing.assert_array_equal(row["mask"].squeeze(), SHAPE * 255)


def test_a_wrapping_folder_does_not_make_parquet_shards_a_table_of_paths(tmp_path):
    file = save(tmp_path / "a.png", photo(8, 8))
    rows = pa.table({"image": [{"bytes": None, "path": str(file)}], "label": [0]})
    (tmp_path / "pets/data").mkdir(parents=True)
    for split in ("train", "holdout"):
        pq.write_table(rows, tmp_path / f"pets/data/{split}-00000-of-00001.parquet")
    for folder in ("pets", "pets/data"):
        assert sorted(pf.splits(tmp_path / folder)) == ["holdout", "train"]


def with_masks(root, masks, suffix=".png"):
    for k, mask in enumerate(masks):
        save(root / f"images/{k:03}.jpg", photo(32, 48))
        file = io.BytesIO()
        Image.fromarray(mask).save(file, Image.registered_extensions()[suffix])
        put(root / f"masks/{k:03}{suffix}", file.getvalue())
    return root


def masks_in(root):
    return [row["segmentation"].squeeze() for row in pf.load(root)]


def test_masks_that_are_rare_resized_or_gifs(tmp_path):
    rare = masks_in(with_masks(tmp_path / "a", [SHAPE * 255 * (k == 2) for k in range(120)]))
    np.testing.assert_array_equal(rare[2], SHAPE)
    large = Image.fromarray(SHAPE.repeat(2, 0).repeat(2, 1) * 255)
    resized = np.asarray(large.resize((48, 32), Image.BILINEAR))
    np.testing.assert_array_equal(masks_in(with_masks(tmp_path / "b", [resized] * 3))[0], SHAPE)
    three = np.where(SHAPE, 255, np.arange(48) // 40 * 128).astype("u1")
    found = masks_in(with_masks(tmp_path / "c", [SHAPE * 255, three], ".gif"))
    np.testing.assert_array_equal(found, [SHAPE * 255, three])


def test_a_third_class_in_a_jpeg_mask_is_not_dropped(tmp_path):
    three = np.where(SHAPE, 255, np.arange(48) // 40 * 100).astype("u1")
    with pytest.raises(pf.DataError, match="Save the masks as PNG"):
        pf.load(with_masks(tmp_path, [three] * 3, ".jpg"))


def test_masks_at_another_scale_are_a_second_image(tmp_path):
    ds = pf.load(with_masks(tmp_path, [SHAPE[::2, ::2] * 255] * 3))
    assert ds.roles == {"masks": "image"} and ds[0]["masks"].shape[:2] == (16, 24)


def test_a_list_of_classes_in_each_folder(tmp_path):
    for name in ("cat", "dog"):
        flat_files(tmp_path, f"{name}/{name}.png")
        put(tmp_path / f"{name}/{name}.txt", "0 .5 .5 .5 .5")
        put(tmp_path / f"{name}/classes.txt", name)
    assert [row["box_labels"].tolist() for row in pf.load(tmp_path)] == [[0], [1]]


def test_annotations_in_two_forms_or_of_only_a_few_images(tmp_path):
    flat_files(tmp_path / "a", "0.png", "1.png")
    for k in range(2):
        put(tmp_path / f"a/{k}.xml", VOC)
        put(tmp_path / f"a/{k}.txt", "0 .5 .5 .5 .5")
    assert pf.load(tmp_path / "a").classes == ["cat"]
    flat_files(tmp_path / "b", *(f"{name}/{name}{k}.png" for name in ("cat", "dog") for k in "012"))
    put(tmp_path / "b/cat/cat0.xml", VOC)
    assert labels(pf.load(tmp_path / "b")) == [0, 0, 0, 1, 1, 1]
