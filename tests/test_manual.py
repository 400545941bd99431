"""Runs every Python block of the manual, and every example in a docstring."""

import doctest
import inspect
import re

import numpy as np
import pytest
from helpers import ROOT, noise, photo, put, save, write_cifar, write_mnist
from test_api import public

import pixfeed as pf

PAGES = ["README.md", *sorted(it.relative_to(ROOT).as_posix() for it in ROOT.glob("docs/**/*.md"))]
EXAMPLES = {
    value: path
    for path, value in public()
    if (inspect.isroutine(value) or inspect.isclass(value)) and ">>>" in (value.__doc__ or "")
}


def playground(folder, home, monkeypatch):
    """Makes the files that examples read, and gives the names that they take for granted."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr("pixfeed.formats.registry._registered", {})
    table = dict(pf.catalog.entry._table())
    monkeypatch.setattr("pixfeed.catalog.entry._table", lambda: table)
    write_cifar(home / "datasets/cifar10", rows=60)
    write_mnist(home / "datasets/mnist/raw")
    for k in range(8):
        split, name = ("train", "val")[k % 2], ("cat", "dog")[k // 4]
        save(folder / f"photos/{split}/{name}/{k}.jpg", photo(100 + k, 140, k))
    ds = pf.from_arrays(image=noise(8, 32, 32, 3), label=np.arange(8) % 2)
    ds = ds.with_classes(["cat", "dog"])
    clients = pf.federated.partition(ds, "iid", clients=2)
    return {"np": np, "pf": pf, "T": pf.transforms, "ds": ds, "clients": clients}


def write_annotated(folder):
    """Writes the detection and segmentation datasets that the guides read."""
    for k in range(4):
        save(folder / f"traffic/images/train/{k}.jpg", photo(90, 120, k))
        put(folder / f"traffic/labels/train/{k}.txt", f"{k % 2} 0.5 0.5 0.4 0.3\n")
        save(folder / f"scenes/images/{k}.jpg", photo(90, 120, k))
        save(folder / f"scenes/masks/{k}.png", np.tile(np.arange(120, dtype="u1") // 40, (90, 1)))
    put(folder / "traffic/data.yaml", "train: images/train\nnames: [car, bus]\n")


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


def marked(page):
    code = re.sub("#.*", "", "".join(blocks(page)))
    needs_framework = re.search(r"torch|albumentations|to_tf", code)
    return pytest.param(page, marks=[pytest.mark.interop] if needs_framework else [])


@pytest.mark.parametrize("page", [marked(page) for page in PAGES])
def test_a_page_runs_and_its_links_hold(page, tmp_path, monkeypatch, frost, home):
    text = (ROOT / page).read_text("utf-8")
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (ROOT / page).parent.joinpath(link).exists(), link
    playground(tmp_path, home, monkeypatch)
    write_annotated(tmp_path)
    scope = {"__name__": "manual"}
    for code in blocks(page):
        exec(compile(code, page, "exec"), scope)


@pytest.mark.parametrize("value", EXAMPLES, ids=EXAMPLES.values())
def test_an_example_gives_what_it_shows(value, tmp_path, monkeypatch, home):
    names = playground(tmp_path, home, monkeypatch)
    example = doctest.DocTestParser().get_doctest(value.__doc__, names, EXAMPLES[value], None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed
