"""Runs every Python block of the manual, and every example in a docstring."""

import doctest
import inspect
import re

import numpy as np
import pytest
from helpers import ROOT, noise, photo, save, write_cifar, write_mnist
from test_api import public

import pixfeed as pf

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]
NEEDS_FRAMEWORKS = (
    "README.md",
    "docs/frameworks.md",
    "docs/scale.md",
    "docs/tutorial.md",
    "docs/moving.md",
)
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
        save(folder / f"photos/{split}/{name}/{k}.jpg", photo(100 + k, 140))
    ds = pf.from_arrays(image=noise(8, 32, 32, 3), label=np.arange(8) % 2)
    ds = ds.with_classes(["cat", "dog"])
    clients = pf.federated.partition(ds, "iid", clients=2)
    return {"np": np, "pf": pf, "T": pf.transforms, "ds": ds, "clients": clients}


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[pytest.mark.interop] if p in NEEDS_FRAMEWORKS else []) for p in PAGES],
)
def test_a_page_runs_and_its_links_hold(page, tmp_path, monkeypatch, frost, home):
    text = (ROOT / page).read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (ROOT / page).parent.joinpath(link).exists(), link
    playground(tmp_path, home, monkeypatch)
    scope = {"__name__": "manual"}
    for code in re.findall(r"^```python\n(.*?)^```", text, re.S | re.M):
        exec(compile(code, page, "exec"), scope)


@pytest.mark.parametrize("value", EXAMPLES, ids=EXAMPLES.values())
def test_an_example_gives_what_it_shows(value, tmp_path, monkeypatch, home):
    names = playground(tmp_path, home, monkeypatch)
    example = doctest.DocTestParser().get_doctest(value.__doc__, names, EXAMPLES[value], None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed
