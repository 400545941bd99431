"""COCO, VOC, YOLO, tables of boxes and folders of masks."""

import json
import shutil

import numpy as np
import pytest
from helpers import noise, photo, put, save
from PIL import Image
from support.reading import advice, told

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")

# For each image of 40 x 50, its classes and boxes.
OBJECTS = {
    "a": [("dog", [10, 4, 30, 20]), ("cat", [0, 0, 25, 40])],
    "b": [],
    "c": [("dog", [5, 8, 50, 12])],
}


def images(folder):
    for name in OBJECTS:
        save(folder / f"{name}.jpg", photo(40, 50))
    return folder


def coco(root, change=lambda whole: None, split="val"):
    images(root / f"{split}2017")
    annotations = [
        {
            "id": 10 * k + n, "image_id": k, "category_id": {"cat": 3, "dog": 8}[kind],
            "bbox": [x1, y1, x2 - x1, y2 - y1], "keypoints": [x1, y1, 2, 0, 0, 0],
            "segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]],
        }
        for k, objects in enumerate(OBJECTS.values())
        for n, (kind, (x1, y1, x2, y2)) in enumerate(objects)
    ]  # fmt: skip
    names = ["left_ear", "right_ear"]
    whole = {
        "images": [
            {"id": k, "file_name": f"{name}.jpg", "height": 40, "width": 50}
            for k, name in enumerate(OBJECTS)
        ],
        "annotations": annotations,
        "categories": [{"id": 8, "name": "dog", "keypoints": names}, {"id": 3, "name": "cat"}],
    }
    change(whole)
    return put(root / f"annotations/instances_{split}2017.json", json.dumps(whole))


def voc(root):
    images(root / "JPEGImages")
    for name, objects in OBJECTS.items():
        body = "".join(
            f"<object><name>{kind}</name><part><name>head</name><bndbox><xmin>1</xmin></bndbox>"
            f"</part><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}.0</xmax>"
            f"<ymax>{y2}</ymax></bndbox></object>"
            for kind, (x1, y1, x2, y2) in objects
        )
        put(root / f"Annotations/{name}.xml", f"<annotation>{body}</annotation>")
    put(root / "ImageSets/Main/val.txt", "a\nb\nc\n")
    return root


def yolo(root):
    images(root / "images/val")
    for name, objects in OBJECTS.items():
        lines = []
        for kind, (x1, y1, x2, y2) in objects:
            box = (x1 + x2) / 100, (y1 + y2) / 80, (x2 - x1) / 50, (y2 - y1) / 40
            lines.append(" ".join(map(str, (int(kind == "dog"), *box))) + "\n")
        if lines:
            put(root / f"labels/val/{name}.txt", "".join(lines + lines[:1]))
    return put(root / "data.yaml", "path: /content/set\nval: images/val\nnames: [cat, dog]\n")


def table(root):
    images(root / "images")
    rows = [
        f"{name}.jpg,{kind},{','.join(map(str, box))}\n"
        for name, objects in OBJECTS.items()
        for kind, box in objects or [("", [""] * 4)]
    ]
    return put(root / "val.csv", "filename,class,xmin,ymin,xmax,ymax\n" + "".join(rows))


def objects_of(ds):
    return [
        [
            (ds.classes[k], np.round(box, 3).tolist())
            for k, box in zip(row["box_labels"], row["boxes"], strict=True)
        ]
        for row in ds
    ]


@pytest.mark.parametrize("write", [coco, voc, yolo, table])
def test_each_form_gives_the_same_objects_by_file_root_and_archive(tmp_path, write):
    sources = [write(tmp_path / "set"), tmp_path / "set"]
    sources.append(shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set"))
    for source in sources:
        ds = pf.load(source, "val")
        assert objects_of(ds) == list(OBJECTS.values()) and ds.classes == ["cat", "dog"]
        assert objects_of(pf.load(source, classes=["dog", "ox", "cat"])) == objects_of(ds)
    batch = pf.Loader(ds.map(T.Resize((80, 100))), 3, pad_lists=2).peek()
    assert batch["boxes_length"].tolist() == [2, 0, 1]
    assert batch["boxes"][2, 0].round().tolist() == [10, 16, 100, 24]


@pytest.mark.parametrize("write", [coco, voc, yolo, table])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, write, encoding):
    source = write(tmp_path)
    for path in tmp_path.rglob("*.*"):
        if path.suffix != ".jpg":
            path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert objects_of(pf.load(source)) == list(OBJECTS.values())


@pytest.mark.parametrize("write", [coco, voc, table])
def test_missing_images_are_counted_or_left_out(tmp_path, write):
    source = write(tmp_path)
    file = next(tmp_path.rglob("c.jpg"))
    data = file.read_bytes()
    file.unlink()
    with pytest.raises(pf.DataError, match="1 of 3 listed images are missing"):
        pf.load(source)
    assert len(told("1 of 3", source, skip_bad=True)) == 2
    file.write_bytes(data)
    assert len(pf.load(source)) == 3


def test_coco_keeps_what_evaluation_needs(tmp_path):
    path = coco(tmp_path)
    captions = json.loads(path.read_text()) | {"annotations": [{"image_id": 2, "caption": "a dog"}]}
    put(path.with_name("captions_val2017.json"), json.dumps(captions))
    ds = pf.load(tmp_path, columns=["instance_masks", "captions"])
    assert ds.info.category_ids == (3, 8) and ds.column("captions") == [[], [], ["a dog"]]
    assert ds.roles["keypoints"] == pf.Keypoints([(0, 1)])
    assert ds[0]["keypoints"][0].tolist() == [[10.5, 4.5, 2], [0, 0, 0]]
    assert ds[0]["instance_masks"].sum(axis=(1, 2)).tolist() == [320, 1000]
    cut = ds.map(T.Crop(0, 26, 40, 24))
    assert cut.column("category_ids")[0].tolist() == [8] and cut.column("size")[0].tolist() == [
        40,
        50,
    ]
    pf.pack(ds, tmp_path / "pack")
    assert pf.load(tmp_path / "pack").info == ds.info
    assert list(pf.load(tmp_path, task="captions").columns) == ["image", "captions", "image_id"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [9, 9, -3, 4]}, r"images\[2\] \(c.jpg\): box 0 is inverted"),
        ({"bbox": [9, float("nan"), 3, 4]}, "box 0 is NaN"),
        ({"bbox": [9, 9]}, "annotation 20"),
        ({"category_id": 5}, "annotation 20: its category 5 is not among"),
        ({"image_id": 77}, "have annotations but are not listed"),
        ({"segmentation": [[1, 1, 4, 4, 9]]}, "annotation 20: a polygon needs"),
        ({"segmentation": {"size": [40, 50], "counts": [5, 5]}}, "its runs cover 10 pixels"),
        ({"segmentation": {"size": [2, 5], "counts": [5, 5]}}, r"runs are of size \(2, 5\)"),
    ],
)
def test_a_bad_coco_annotation_is_named(tmp_path, change, message):
    path = coco(tmp_path, lambda whole: whole["annotations"][-1].update(change))
    with pytest.raises(pf.DataError, match=f"instances_val2017.json.*{message}"):
        pf.load(path, columns=["instance_masks"])
    assert len(told("left out", path, skip_bad=True, columns=["instance_masks"])) >= 2


def test_coco_of_another_scale_is_not_taken_in_silence(tmp_path):
    def normalise(whole):
        for annotation in whole["annotations"]:
            annotation["bbox"] = [value / 100 for value in annotation["bbox"]]

    with pytest.raises(pf.DataError, match=r"images\[0\].*look normalised"):
        pf.load(coco(tmp_path / "a", normalise))
    with pytest.raises(pf.DataError, match="is 40 x 50, but its annotations are for 80 x 50"):
        pf.load(coco(tmp_path / "b", lambda whole: whole["images"][0].update(height=80)))


def test_voc_class_maps_and_unsafe_xml(tmp_path):
    root, ids = voc(tmp_path / "VOCdevkit/VOC2012"), noise(40, 50) % 21
    picture = Image.fromarray(ids)
    picture.putpalette(noise(768).tolist())
    (root / "SegmentationClass").mkdir()
    picture.save(root / "SegmentationClass/c.png")
    put(root / "ImageSets/Segmentation/val.txt", "c\n")
    ds = pf.load("voc2012", "val", data_dir=tmp_path, task="segmentation")
    assert len(ds) == 1 and ds.classes[:2] == ["background", "aeroplane"]
    np.testing.assert_array_equal(ds[0]["segmentation"], ids)
    assert pf.load(tmp_path)[2]["box_labels"].tolist() == [11]
    entity = '<!DOCTYPE a [<!ENTITY e "x">]><annotation><filename>&e;</filename></annotation>'
    put(root / "Annotations/b.xml", entity)
    with pytest.raises(pf.DataError, match=r"b\.xml: it declares an XML entity"):
        pf.load(root)


def test_yolo_polygons_poses_and_faults(tmp_path):
    config, label = yolo(tmp_path), tmp_path / "labels/val/c.txt"
    put(label, "1 0.2 0.25 0.6 0.25 0.6 0.75 0.2 0.75\n")
    row = pf.load(config, columns=["instance_masks"])[2]
    assert row["boxes"].tolist() == [[10, 10, 30, 30]] and row["instance_masks"].sum() == 400
    for line, message in (
        ("1 20 20 10 10", "line 1: its values must be shares from 0 to 1"),
        ("\n7 .5 .5 .1 .1", "line 2: there is no class 7"),
        ("dog .5 .5 .1 .1", "is not a class and four"),
        ("1 .1 .1 .5 .1 .5 .5 .1", "a polygon needs pairs"),
    ):
        put(label, line)
        with pytest.raises(pf.DataError, match=f"c.txt: .*{message}"):
            pf.load(config)
    (tmp_path / "labels/val/a.txt").unlink()
    with pytest.raises(pf.DataError, match="no label file, like most"):
        pf.load(config)
    put(tmp_path / "labels/val/a.txt", "")
    put(label, "0 .5 .5 .4 .5 .4 .5 2 0 0 0")
    text = config.read_text() + "kpt_shape: [2, 3]\n"
    with pytest.raises(pf.ConfigError, match="which keypoints change places"):
        pf.load(put(config, text)).map(T.RandomFlip())
    kept = pf.load(put(config, text + "flip_idx: [0, 1] # as they are\n")).map(T.RandomFlip(1))
    assert kept[2]["keypoints"][0, 0].tolist() == [30, 20, 2]
    put(config, text + "flip_idx: [1, 0]\n")
    flipped = pf.load(config).map(T.RandomFlip(1))[2]["keypoints"]
    assert flipped[0, 1].tolist() == [30, 20, 2] and flipped[0, 0, 2] == 0
    put(config, "names: [a\nval: images/val")
    with pytest.raises(pf.DataError, match="not valid YAML"):
        pf.load(config)


def test_tables_of_boxes_in_other_forms(tmp_path):
    images(tmp_path)
    path = put(tmp_path / "t.csv", 'image_id,bbox\na,"[1, 2, 10, 20]"\na,"[3, 3, 4, 4]"\n')
    found = [pf.load(path, **it)[0]["boxes"][0].tolist() for it in advice("corners", path)]
    assert found == [[1, 2, 10, 20], [1, 2, 11, 22]]
    put(path, 'image_id,bbox\na,"[9, 9, 10, 5]"\na,"[3, 3, 2, 4]"\n')
    assert told("'xywh'", path)[0]["boxes"][0].tolist() == [9, 9, 19, 14]
    put(path, "file;x1;y1;x2;y2\na.jpg;0,2;0,25;0,6;1\na.jpg;0;0;1;1\n")
    with pytest.raises(pf.DataError, match=r"line 2.*look normalised.*normalized=True"):
        pf.load(path)
    assert pf.load(path, normalized=True)[0]["boxes"][0].tolist() == [10, 10, 30, 40]
    put(path, "file,label,x1,y1,x2,y2\na.jpg,ox,1,1,9,9\nc.jpg,ox,9,1,3,9\n")
    assert list(pf.load(path).columns) == ["image", "label"]
    with pytest.raises(pf.DataError, match=r"line 3 \(c.jpg\): its box is inverted"):
        pf.load(path, format="boxes")


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_folders_of_images_and_masks(tmp_path, layout):
    for split in ("train", "test"):
        images(tmp_path / layout.format(kind="images", split=split))
    folder = tmp_path / layout.format(kind="masks", split="train")
    for k, name in enumerate(OBJECTS):
        save(folder / f"{name}_mask.png", np.full((40, 50), k, "u1"))
    assert pf.load(tmp_path, "train").column("segmentation")[:, 0, 0].tolist() == [0, 1, 2]
    assert list(pf.load(tmp_path, "test").columns) == ["image"]
    save(folder / "b_mask.png", np.zeros((20, 25), "u1"))
    with pytest.raises(pf.DataError, match=r"row 1 \(.*b.jpg.*of size 20 x 25"):
        pf.load(tmp_path, "train")[1]
    (folder / "b_mask.png").unlink()
    with pytest.raises(pf.DataError, match=r"no file for 'segmentation'.*b\.jpg"):
        pf.load(tmp_path, "train")


def test_the_catalogue_reads_coco_in_its_zips(tmp_path):
    coco(tmp_path / "plain")
    shutil.make_archive(tmp_path / "zips/val2017", "zip", tmp_path / "plain", "val2017")
    shutil.make_archive(
        tmp_path / "zips/annotations_trainval2017", "zip", tmp_path / "plain", "annotations"
    )
    for folder in ("plain", "zips"):
        ds = pf.load("coco2017", "validation", data_dir=tmp_path / folder)
        assert objects_of(ds) == list(OBJECTS.values())


def test_all_forms_of_the_same_real_boxes_agree_within_a_pixel(shared):
    folder = shared / "annotated/voc-boxes/gts"
    forms = ["pascalvoc_format", "coco_format_v1", "yolo_format", "openimages_format"]
    found = []
    for ds in (pf.load(folder / form, skip_bad=True) for form in forms):
        found.append(dict(zip(ds.column("path"), objects_of(ds), strict=True)))
    assert len(found[0]) == 24
    for other in found[1:]:
        for path, objects in found[0].items():
            assert len(other[path]) == len(objects)
            for kind, box in objects:
                alike = [its for name, its in other[path] if name == kind]
                assert np.abs(np.subtract(alike, box)).max(axis=1).min() <= 1.01


def test_yolo_labels_may_be_beside_the_yaml_file_and_not_the_images(tmp_path):
    save(tmp_path / "images/train/a.png", np.zeros((40, 50, 3), "u1"))
    put(tmp_path / "detection/labels/train/a.txt", "1 0.5 0.5 0.2 0.5\n")
    config = put(tmp_path / "detection/data.yaml", "train: ../images/train\nnames: [cat, dog]\n")
    assert pf.load(config)[0]["boxes"].tolist() == [[20, 10, 30, 30]]
