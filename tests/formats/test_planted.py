"""Random datasets. `load` gives exactly the planted rows, or an error whose advice gives them."""

import contextlib
import posixpath
import random
import shutil

import numpy as np
import pytest
from helpers import photo, put, save
from PIL import Image
from support.reading import offered

import pixfeed as pf

CLASSES = ["cat", "dog", "n_07", "Sea Lion", "ñandú", "mask", "no_mask", "3", "12", "a{b}", "x.y"]
SPLITS = [
    {"train": "train", "test": "test"},
    {"train": "Train", "val": "Val", "test": "Test"},
    {"train": "train2017", "val": "val2017"},
    {"train": "seg_train", "test": "seg_test"},
    {"train": "training_set", "validation": "validation_set"},
]
IMAGE_FOLDERS = ["images", "JPEGImages", "img", "rgb", "Photos", "scans", "A"]
PARTNERS = {
    # The column, the folders and the endings of its files.
    "mask": ("segmentation", ["masks", "labels", "gt", "Ann", "seg", "B"], ["_mask", "_gt", "-L"]),
    "caption": ("caption", ["captions", "text"], [""]),
    "yolo": ("boxes", ["labels"], [""]),
    "voc": ("boxes", ["annotations", "xmls"], [""]),
    "small": ("second", ["LR", "x2", "low_res"], ["_LR", "_x2"]),
}
STEMS = ["{:04}", "img_{}", "IMG-{}", "a photo ({})", "{}.v2", "case{}_t1"]
NOTES = ["README.md", "Thumbs.db", ".DS_Store", "LICENSE", "__MACOSX/._x.jpg", "download.sh"]
VOC = "<annotation><object><name>ox</name><bndbox>{}</bndbox></object></annotation>"


def write_partner(kind, path, pixels, number):
    """Each partner carries its row's number, from 1 to 30."""
    if kind == "mask":
        ids = np.zeros(pixels.shape[:2], "u1")
        ids[4:20, 6:30] = number
        save(path.with_name(f"{path.name}.png"), ids)
    elif kind == "small":
        small = np.array(Image.fromarray(pixels).reduce(2))
        small[0, 0] = number
        save(path.with_name(f"{path.name}.png"), small)
    elif kind == "voc":
        corners = f"<xmin>1</xmin><ymin>1</ymin><xmax>{number + 1}</xmax><ymax>9</ymax>"
        put(path.with_name(f"{path.name}.xml"), VOC.format(corners))
    else:
        text = f"{number} 0.5 0.5 0.2 0.2" if kind == "yolo" else f"a photo of row {number}"
        put(path.with_name(f"{path.name}.txt"), f"{text}\n")


def number_in(kind, row):
    if kind == "small":
        (name,) = set(row) - {"image", "label"}
        return row[name][0, 0, 0]
    if kind == "voc":
        return row["boxes"][0, 2] - 1
    if kind == "yolo":
        return row["box_labels"][0]
    return row["segmentation"].max() if kind == "mask" else int(row["caption"].split()[-1])


def plant(root, rng):
    """Writes a dataset. Gives its partners' kind, and each split's paths, classes and numbers."""
    kind = rng.choice([None, None, *PARTNERS])
    splits = rng.choice([{"train": ""}, *SPLITS])
    classes = rng.sample(CLASSES, rng.randint(2, 3)) if kind in (None, "caption") else [""]
    own = other = ending = ""
    if kind and classes == [""] and rng.random() < 0.7:
        own, other = rng.choice(IMAGE_FOLDERS), rng.choice(PARTNERS[kind][1])
    elif kind:
        ending = rng.choice(PARTNERS[kind][2])
    top, splits_first = rng.choice(["", "data", "My Set v2"]), rng.random() < 0.6
    stem, suffixes = rng.choice(STEMS), rng.sample([".jpg", ".JPG", ".png", ".jpeg", ".webp"], 2)
    stems_repeat, planted, number = rng.random() < 0.4, {}, 0
    for split, folder in splits.items():
        for label in classes:
            for place in range(rng.randint(3, 5) if classes == [""] else 3):
                number += 1
                name = stem.format(place if stems_repeat else number)
                paths = [
                    posixpath.join(top, *((folder, it) if splits_first else (it, folder)), label)
                    for it in (own, other)
                ]
                path = posixpath.join(paths[0], name + rng.choice(suffixes))
                save(root / path, pixels := photo(32, 40, seed=number))
                if kind:
                    write_partner(kind, root / paths[1] / (name + ending), pixels, number)
                planted.setdefault(split, set()).add((path, label, number if kind else None))
    for note in rng.sample(NOTES, rng.randint(0, 3)):
        put(root / top / note, "nothing")
    if (len(splits) > 1 or own or classes != [""]) and rng.random() < 0.3:
        save(root / top / "overview.png", photo(50, 70, seed=99))
    if own and rng.random() < 0.25:  # too many to be strays
        for k in range(12):
            save(root / top / "figures" / f"plot {k}.png", photo(50, 70, seed=100 + k))
    elif kind not in (None, "yolo") and rng.random() < 0.2:  # an image with no partner
        save(root / paths[0] / f"{stem.format(77)}{suffixes[0]}", photo(32, 40, seed=77))
    return kind, planted


def loaded(source, kind, splits, **options):
    found = {}
    for split in splits:
        ds = pf.load(source, split, **options)
        paths = [path[len(str(source)) :].lstrip(":/") for path in ds.column("path")]
        found[split] = {
            (path, ds.classes[row["label"]] if ds.classes_of("label") else "", number)
            if "label" in row
            else (path, "", number)
            for path, row in zip(paths, ds, strict=True)
            for number in [number_in(kind, row) if kind else None]
        }
        assert len(ds) == len(found[split])
        if not options:
            again = pf.load(source, split, layout=ds.layout)
            assert again.column("path").tolist() == ds.column("path").tolist()
    return found


def followed(source, kind, splits, error):
    """What each piece of an error's advice gives, where that has the planted columns."""
    for options in offered(error):
        with contextlib.suppress(KeyError, ValueError):
            yield loaded(source, kind, splits, **options)


@pytest.mark.parametrize("seed", range(120))
def test_load_gives_the_planted_rows_or_advice_that_does(tmp_path, seed):
    rng, source = random.Random(seed), tmp_path / "set"
    kind, planted = plant(source, rng)
    if rng.random() < 0.25:
        source = shutil.make_archive(source, rng.choice(["zip", "gztar"]), source)
    try:
        assert loaded(source, kind, planted) == planted
        assert len(set(pf.splits(source)) - {"figures"}) == len(planted)
    except pf.PixfeedError as error:
        assert planted in followed(source, kind, planted, error), error
