"""What annotation and dataset tools write: LabelMe, CVAT, TensorFlow's, EDM's and ImageNet32's."""

import json
import shutil

import numpy as np
import pytest
from helpers import encoded, noise, photo, put, save, write_records
from PIL import Image
from support.reading import advice, flat_files, labels, levels, told

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")


def labelme(root, shapes, height=40, width=50):
    whole = {"shapes": shapes, "imagePath": "a.jpg", "imageHeight": height, "imageWidth": width}
    put(root / "a.json", json.dumps(whole))
    return root


def test_labelme(tmp_path):
    save(tmp_path / "a.jpg", photo(40, 50))
    shapes = [
        {"label": "ox", "points": [[30, 20], [10, 4]], "shape_type": "rectangle"},
        {"label": "ant", "points": [[0, 0], [8, 0], [8, 8], [0, 8]], "group_id": 1},
        {"label": "ant", "points": [[40, 30], [44, 30], [44, 34], [40, 34]], "group_id": 1},
    ]
    ds = pf.load(labelme(tmp_path, shapes), columns="instance_masks")
    assert ds[0]["boxes"].tolist() == [[10, 4, 30, 20], [0, 0, 44, 34]]
    assert [ds.classes[k] for k in ds[0]["box_labels"]] == ["ox", "ant"]
    assert ds[0]["instance_masks"].sum(axis=(1, 2)).tolist() == [320, 80]


def test_annotations_follow_an_image_that_was_resized_or_is_turned_by_exif(tmp_path):
    shapes = [{"label": "ox", "points": [[10, 4], [30, 20]], "shape_type": "rectangle"}]
    save(tmp_path / "a.jpg", photo(20, 25))
    assert told("resized", labelme(tmp_path, shapes))[0]["boxes"].tolist() == [[5, 2, 15, 10]]
    pixels, exif = np.zeros((40, 50, 3), "u1"), Image.Exif()
    pixels[4:20, 10:30], exif[0x0112] = 255, 6
    save(tmp_path / "a.jpg", pixels, exif=exif)
    for options in ({}, {"exif": False}):
        row = pf.load(labelme(tmp_path, shapes), **options)[0]
        ys, xs = np.nonzero(row["image"][..., 0] > 127)
        assert row["boxes"].round().tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]


def test_cvat(tmp_path):
    for name in "ab":
        save(tmp_path / f"images/{name}.jpg", photo(40, 50))
    put(
        tmp_path / "annotations.xml",
        """<annotations><version>1.1</version><meta><task><labels>
        <label><name>ox</name></label><label><name>ant</name></label></labels></task></meta>
        <image name="a.jpg" width="50" height="40" subset="Train">
          <box label="ant" xtl="10" ytl="4" xbr="30" ybr="20"/>
          <mask label="ox" rle="1, 2, 3" left="5" top="6" width="3" height="2"/></image>
        <image name="b.jpg" width="50" height="40" subset="Test"/></annotations>""",
    )
    train, test = pf.load(tmp_path, ["train", "test"], columns="instance_masks")
    assert train.classes == test.classes == ["ox", "ant"] and not len(test[0]["boxes"])
    assert train[0]["boxes"].tolist() == [[10, 4, 30, 20], [5, 6, 8, 8]]
    assert np.argwhere(train[0]["instance_masks"][1]).tolist() == [[6, 6], [6, 7]]


def test_records_of_the_object_detection_api(tmp_path):
    corners = {"xmin": [0.2, 0.0], "ymin": [0.25, 0.0], "xmax": [0.6, 1.0], "ymax": [0.5, 1.0]}
    record = {f"image/object/bbox/{name}": values for name, values in corners.items()}
    record |= {"image/object/class/label": [2, 1], "image/object/class/text": [b"ox", b"ant"]}
    image = {"image/encoded": encoded(photo(40, 50))}
    ds = pf.load(write_records(tmp_path / "train.record", [image | record, image]))
    np.testing.assert_allclose(ds[0]["boxes"], [[10, 10, 30, 20], [0, 0, 50, 40]], atol=1e-4)
    assert [ds.classes[k] for k in ds[0]["box_labels"]] == ["ox", "ant"]
    assert ds[1]["boxes"].shape == (0, 4)


def test_records_named_as_imagenets_keep_labels_that_count_from_0(tmp_path):
    for split, own in (("train", [0, 1, 2]), ("validation", [1, 2])):
        records = [{"image/encoded": encoded(photo(8, 8)), "image/class/label": k} for k in own]
        path = write_records(tmp_path / f"{split}-00000-of-00001", records)
    ds = pf.load(tmp_path, "validation")
    assert (labels(ds), ds.classes) == ([1, 2], None)
    assert [labels(pf.load(path, **it)) for it in advice("no label 0", path)] == [[0, 1], [1, 2]]


def test_edms_zip(tmp_path):
    names = [f"00000/img0000000{k}.png" for k in range(3)]
    flat_files(tmp_path / "set", *names)
    listed = list(zip(names, [7, 0, 3], strict=True))[::-1]
    put(tmp_path / "set/dataset.json", json.dumps({"labels": listed}))
    ds = pf.load(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set"))
    assert (levels(ds), labels(ds)) == ([0, 1, 2], [7, 0, 3])


def test_imagenet32(tmp_path):
    images = noise(6, 32, 32, 3)
    rows = images.transpose(0, 3, 1, 2).reshape(6, -1)
    for k, name in enumerate(["train_data_batch_2", "train_data_batch_10", "val_data"]):
        np.savez(tmp_path / name, data=rows[2 * k : 2 * k + 2], labels=[k + 1, 1000], mean=rows[0])
    put(tmp_path / "map_clsloc.txt", "n02119789 1 kit_fox\n")
    train, val = pf.load(tmp_path, ["train", "val"])
    np.testing.assert_equal(train.read(), {"image": images[:4], "label": [0, 999, 1, 999]})
    assert labels(val) == [2, 999] and val.classes[0] == "n02119789"


def test_a_table_of_pixels_shows_whether_they_are_planes(tmp_path):
    def load(rows, **options):
        lines = [",".join(map(str, [k, *row])) for k, row in enumerate(rows.reshape(3, -1))]
        head = ",".join(["label", *(f"pixel{k}" for k in range(768))])
        return pf.load(put(tmp_path / "a.csv", "\n".join([head, *lines])), **options).read()

    images = np.array([photo(16, 16, k) for k in range(3)])
    for rows in (images, images.transpose(0, 3, 1, 2)):
        np.testing.assert_array_equal(load(rows)["image"], images)
    with pytest.raises(pf.ConfigError, match="channels_first=True if they are three planes"):
        load(grain := noise(3, 16, 16, 3))
    np.testing.assert_array_equal(load(grain, channels_first=False)["image"], grain)
