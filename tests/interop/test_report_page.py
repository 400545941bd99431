"""The page of `pixfeed verify --report`, in a real browser."""

import shutil

import pytest
from support.checking import write_flawed

playwright = pytest.importorskip("playwright.sync_api")
MARKUP = "<img src=x onerror=alert(1)><b>&amp;\"'"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_it_shows_the_findings_and_names_stay_text(run, tmp_path):
    root = write_flawed(tmp_path / "<i>in", odd_class=MARKUP)
    assert run("verify", root, "--duplicates", "--report", tmp_path / "report.html")[0] == 1
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (tmp_path / "report.html").as_uri())
        assert page.locator("h1").inner_text().endswith("<i>in")
        assert page.locator("h2").all_inner_texts() == [
            "Bad files and annotations: 1", "Leaks between splits: 1",
            "Copies with different labels: 1", "Copies: 1", "train: 11 readable rows",
            "test: 4 readable rows",
        ]  # fmt: skip
        cells = page.locator("table").first.locator("td").all_inner_texts()
        assert dict(zip(cells[::3], cells[1::3], strict=True)) == {
            MARKUP: "4",
            "cat": "4",
            "dog": "3",
        }
        assert f"train, {MARKUP}" in page.locator("figcaption b").all_inner_texts()
        widths = page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)")
        assert len(widths) == 8 and min(widths) >= 128
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert not page.locator("script, i").count()
