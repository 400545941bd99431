"""`pixfeed verify` lists everything, and `pixfeed info` sums a dataset up."""

import json

import numpy as np
from helpers import encoded, noise, photo, put, save
from support.checking import write_flawed

import pixfeed as pf
from pixfeed.checking.findings import find_copies


def names(groups):
    return [sorted(copy["name"].rpartition("/")[2] for copy in group) for group in groups]


def test_copies_leaks_and_conflicting_labels(run, tmp_path):
    root = write_flawed(tmp_path / "in")
    status, found = run("verify", root, "--duplicates", "--json")
    assert status == 1 and len(found["problems"]) == 1 and "empty.jpg" in found["problems"][0]
    assert names(found["leaks"]) == [["3.jpg", "leaked.jpg"]]
    assert names(found["label_conflicts"]) == [["1.jpg", "mislabelled.jpg"]]
    assert names(found["duplicates"])[2:] == [["0.jpg", "copy.png"]]
    (root / "train/dog/empty.jpg").unlink()
    assert not run("verify", root)[0]
    status, text = run("verify", root, "--duplicates")
    assert status == 1 and "0 problems, 3 groups of copies, 1 leak; checked 15 rows" in text
    (root / "test/cat/leaked.jpg").unlink()
    assert not run("verify", root, "--duplicates")[0]


def test_a_split_that_is_meant_to_hold_another_is_no_leak(run, tmp_path):
    for split, seeds in {"train": (0, 1), "val": (2, 3), "trainval": (0, 1, 2, 3)}.items():
        for k in seeds:
            save(tmp_path / f"in/{split}/c{k % 2}/{k}.jpg", photo(120, 160, k))
    status, found = run("verify", tmp_path / "in", "--duplicates", "--json")
    assert not status and found["rows"] == 8 and found["duplicates"] == []
    (tmp_path / "in/trainval/c0/2.jpg").rename(tmp_path / "in/trainval/c1/2.jpg")
    status, found = run("verify", tmp_path / "in", "--duplicates", "--json")
    assert not status and names(found["label_conflicts"]) == [["2.jpg", "2.jpg"]]


def test_a_list_of_class_numbers_is_not_taken_for_a_value_per_class():
    ds = pf.from_arrays(image=np.stack([photo(64, 64)] * 2), label=[[0, 1], [1]])
    (copies,) = find_copies({"train": ds.with_classes(["cat", "dog"])})
    assert [copy.label for copy in copies.rows] == ["[0, 1]", "[1]"]


def test_a_value_per_class_is_shown_by_name_after_a_function_of_rows():
    ds = pf.from_arrays(image=np.stack([photo(64, 64)] * 2), label=np.eye(2, dtype="float32"))
    ds = ds.with_classes(["cat", "dog"]).map(pf.transforms.ApplyRow(dict))
    (copies,) = find_copies({"train": ds})
    assert [copy.label for copy in copies.rows] == ["cat", "dog"]


def write_yolo(root, lines):
    for name, line in lines.items():
        save(root / f"images/train/{name}.jpg", photo(40, 50 + len(line)))
        put(root / f"labels/train/{name}.txt", line)
    return put(root / "data.yaml", "train: images/train\nnames: [cat, dog, owl]\n")


def test_every_bad_annotation_and_image_is_listed(run, tmp_path):
    good = "0 0.5 0.5 0.2 0.2\n"
    lines = {"aa": "7" + good[1:], "bb": good[:-5], "cc": good, "dd": good, "ee": "x", "ff": good}
    source = write_yolo(tmp_path, lines)
    for name in ("cc", "ff"):
        put(tmp_path / f"images/train/{name}.jpg", encoded(photo(99, 99), "JPEG")[:900])
    status, found = run("verify", source, "--json")
    wanted = ["aa.txt", "bb.txt", "ee.txt", "cc.jpg", "ff.jpg"]
    assert status == 1 and all(a in b for a, b in zip(wanted, found["problems"], strict=True))
    only_bad = write_yolo(tmp_path / "bad", {"aa": "x", "bb": "y"})
    assert len(run("verify", only_bad, "--json")[1]["problems"]) == 2


def test_every_missing_file_is_listed(run, tmp_path):
    for k in range(9):
        save(tmp_path / f"pairs/images/{k}.jpg", photo(20, 20))
        if k < 7:
            save(tmp_path / f"pairs/masks/{k}.png", noise(20, 20) % 3)
    found = run("verify", tmp_path / "pairs", "--json")[1]["problems"]
    assert len(found) == 2 and "7.jpg has no file" in found[0] and "8.jpg" in found[1]
    rows = "".join(f"pairs/images/{k}.jpg,{k % 2}\n" for k in range(12))
    found = run("verify", put(tmp_path / "table.csv", f"file,label\n{rows}"), "--json")[1]
    assert all(f"line {11 + k}" in it for k, it in enumerate(found["problems"]))
    assert (len(found["problems"]), found["rows"]) == (3, 9)


def test_info_counts_boxes_masks_and_tags(run, tmp_path):
    def about(source):
        return run("info", source, "--json")[1]["splits"]["train"]

    box = " 0.5 0.5 0.2 0.2\n"
    source = write_yolo(
        tmp_path / "yolo", {"a": f"0{box}0 0.2 0.2 0.1 0.1\n", "b": f"1{box}", "c": ""}
    )
    assert about(source)["class_counts"] == {"cat": 2, "dog": 1, "owl": 0}
    sizes = about(source)["sizes"]
    assert (sizes["min"], sizes["median"], sizes["max"]) == ([40, 50], [40, 68], [40, 86])
    assert "40 x 50 to 40 x 86" in run("info", source)[1]
    for k in range(4):
        save(tmp_path / f"pairs/images/{k}.jpg", photo(20, 20))
        save(tmp_path / f"pairs/masks/{k}.png", np.minimum(noise(20, 20), k))
    found = about(tmp_path / "pairs")
    assert found["class_counts"] == {"0": 4, "1": 3, "2": 2, "3": 1}
    assert "masks" in json.dumps(found["layout"])
    rows = "".join(f"pairs/images/{k}.jpg,1,{k % 2},0\n" for k in range(4))
    table = put(tmp_path / "tags.csv", f"file,sea,sky,sun\n{rows}")
    assert about(table)["class_counts"] == {"sea": 4, "sky": 2, "sun": 0}
    put(tmp_path / "pairs/images/1.jpg", b"")
    assert about(tmp_path / "pairs")["sizes"]["rows"] == 3
