import csv
import hashlib
import time

import numpy as np
import pytest
from helpers import encoded, finish, noise, pattern, put, save, start, tar, write_cifar, write_mnist

import pixfeed as pf
from pixfeed.catalog import Entry, File, entry

IMAGES = noise(200, 32, 32, 3)


@pytest.fixture
def served(server, monkeypatch):
    """An entry of two splits on the server. Gives a function that registers it."""
    monkeypatch.delenv("PIXFEED_MIRROR")
    monkeypatch.setenv("PIXFEED_TIMEOUT", "0.3")
    monkeypatch.setitem(entry._table(), "pets", Entry("pets", {"train": []}))
    (server.root / "pets").mkdir()
    for split in ("train", "test"):
        np.save(server.root / f"pets/{split}.npy", IMAGES)
    data = (server.root / "pets/train.npy").read_bytes()

    def register(**known):
        known = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()} | known
        files = {
            name: File(**{"urls": [f"{server.url}/pets/{name}"]} | known)
            for name in ("train.npy", "test.npy")
        }
        pf.catalog.register(
            Entry("pets", {"train": ["train.npy"], "test": ["test.npy"]}, files, license="MIT"),
            replace=True,
        )
        return files

    register()
    return register


def loads():
    ds = pf.load("pets", "train")
    return ds.info.license == "MIT" and (ds.column("image") == IMAGES).all()


def test_only_the_split_is_fetched_and_only_once(served, server, monkeypatch):
    assert loads() and loads() and server.requests == [("pets/train.npy", None)]
    monkeypatch.setenv("PIXFEED_OFFLINE", "1")
    assert loads()
    with pytest.raises(pf.DownloadError, match="PIXFEED_OFFLINE"):
        pf.load("pets", "test")
    assert len(server.requests) == 1


@pytest.mark.parametrize("fault", ["drop", "stall", 503])
@pytest.mark.parametrize("ranges", [True, False])
def test_retries_and_resumes(served, server, fault, ranges):
    server.faults, server.ranges = [fault], ranges
    assert loads() and len(server.requests) == 2
    assert (server.requests[1][1] is None) == (fault == 503)


def test_every_failure_is_reported_and_nothing_is_published(served, server, home):
    put(server.root / "wrong", bytes((server.root / "pets/train.npy").stat().st_size))
    served(
        urls=[f"{server.url}/{name}" for name in ("pets/train.npy", "gone?token=hunter2", "wrong")]
    )
    server.faults = ["page"]
    with pytest.raises(
        pf.DownloadError, match=r"(?s)web page.*HTTP 404.*checksum.*by hand.*pets/train\.npy"
    ) as caught:
        loads()
    assert "hunter2" not in str(caught.value) and not list(home.glob("datasets/pets/[!.]*"))
    put(home / "datasets/pets/train.npy", (server.root / "pets/train.npy").read_bytes())
    assert loads()


def test_mirrors_replace_the_catalogues_urls(served, server, monkeypatch, tmp_path):
    served(urls=[f"{server.url}/never"])
    monkeypatch.setenv("PIXFEED_MIRROR", f"{tmp_path}, {server.url}/")
    assert loads() and server.requests == [("pets/train.npy", None)]
    monkeypatch.setenv("PIXFEED_MIRROR", str(server.root))
    assert len(pf.load("pets", "test")) == 200 and len(server.requests) == 1


def test_a_damaged_download_is_fetched_again_and_a_checksum_may_be_unknown(served, home):
    (path,) = pf.catalog.fetch("pets", "train")
    path.write_bytes(bytes(path.stat().st_size))
    assert "checksum" in next(pf.catalog.verify("pets"))[1] and loads()
    served(sha256=None)
    assert len(pf.load("pets", "test"))


def child_code(files):
    return f"""
        from pixfeed.catalog import Entry, File
        pf.catalog.register(Entry("pets", {{"train": ["train.npy"]}}, {files!r}))
        print(len(pf.load("pets")))
    """


def test_processes_that_start_together_share_one_transfer(served, server):
    children = [start(child_code(served())) for _ in range(3)]
    assert [*map(finish, children)] == ["200"] * 3 and len(server.requests) == 1


def test_a_killed_download_frees_the_lock_and_resumes(served, server, home):

    server.faults = ["stall"]
    child = start(child_code(served()), PIXFEED_TIMEOUT="60")
    part = home / "datasets/pets/.train.npy.part"
    while child.poll() is None and not (part.exists() and part.stat().st_size):
        time.sleep(0.01)
    child.kill()
    child.communicate()
    assert not list(home.glob("datasets/pets/[!.]*")) and loads() and server.requests[-1][1]


def test_a_full_disk_stops_a_download_cleanly(served, home):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
    child = start(f"\n        {limit}" + child_code(served()))
    assert "Free some space" in child.communicate()[1]
    assert not list(home.glob("datasets/pets/[!.]*")) and loads()


def test_data_dir_finds_what_other_libraries_downloaded(tmp_path):
    mnist = write_mnist(tmp_path / "tv/MNIST/raw")
    fashion = write_mnist(tmp_path / "tv/FashionMNIST/raw", test=5)
    assert [
        len(pf.load(name, "test", data_dir=tmp_path / "tv")) for name in ("mnist", "fashion_mnist")
    ] == [12, 5]
    write_cifar(tmp_path / "keras/datasets")
    np.savez(
        tmp_path / "keras/datasets/mnist.npz",
        x_train=mnist["train"][0],
        y_train=mnist["train"][1],
        x_test=fashion["test"][0],
        y_test=fashion["test"][1],
    )
    assert len(pf.load("MNIST", "test", data_dir=tmp_path / "keras")) == 5
    assert pf.load("cifar10", "train", data_dir=tmp_path / "keras").classes[0] == "airplane"
    put(
        tmp_path / "c/weather.tar",
        tar({f"fog/{k}/n01443537/a.JPEG": encoded(noise(8, 8, 3), "JPEG") for k in (1, 2)}),
    )
    assert pf.load("imagenet2012_corrupted/fog_2", data_dir=tmp_path / "c")[0]["label"] == 1
    with pytest.raises(pf.DataError, match=r"lacks the 'test' split of kmnist.*t10k-images"):
        pf.load("kmnist", "test", data_dir=tmp_path / "tv")


def test_data_dir_finds_tfds(shared):
    ds = pf.load("mnist", "test", data_dir=shared / "tfds-prepared")
    assert ds.column("label")[:3].tolist() == [2, 0, 4] and "LeCun" in ds.info.citation


def test_a_real_download_through_a_mirror(shared, monkeypatch):
    monkeypatch.setenv("PIXFEED_MIRROR", str(shared))
    assert pf.load("mnist", "test").column("image").sum() == 264_923_200
    assert [result for _, result in pf.catalog.verify("mnist")] == ["ok", "ok"]


def test_names_and_manual_downloads():
    with pytest.raises(pf.ConfigError, match="Did you mean 'cifar10'"):
        pf.load("cifra10")
    with pytest.raises(
        pf.DownloadError, match=r"(?s)image-net\.org.*put it at .*ILSVRC2012_img_train\.tar"
    ):
        pf.load("imagenet", "train")
    assert pf.catalog.get("svhn_cropped").name == "svhn"
    for found in pf.catalog.entries():
        assert found.description and found.version and found.license
        assert found.name == "shapes" or (found.homepage and found.citation)
        assert all(name in found.files for names in found.splits.values() for name in names)


def test_checksums_are_the_published_ones(shared):
    with open(shared.parent / "spec/catalog.tsv") as file:
        known = {(row["dataset"], row["file"]): row for row in csv.DictReader(file, delimiter="\t")}
    with open(shared.parent / "spec/vtab-catalog.tsv") as file:
        more = {row["file"]: row | {"md5": ""} for row in csv.DictReader(file, delimiter="\t")}
    mirrors = (shared.parent / "spec/vtab.md").read_text()
    for found in pf.catalog.entries():
        for name, file in found.files.items():
            row = known.get((found.folder, name)) or more.get(name)
            if name == "NWPU-RESISC45.zip":  # it has moved, and TorchGeo publishes the new sum
                continue
            if row is None:
                assert not file.sha256
                assert all(text in mirrors for text in (*file.urls, file.md5 or ""))
                continue
            assert (file.sha256 or "", file.md5 or "", str(file.size or "")) == (
                row["sha256"],
                row["md5"],
                row["bytes"],
            )


@pytest.mark.parametrize("name", ["dtd", "mnist", "shapes", "cifar10_c/fog_3"])
def test_a_catalogue_name_that_is_another_path_too_is_an_error(tmp_path, monkeypatch, name):
    for file in ("cat/a.png", "dog/b.png"):
        save(tmp_path / name / file, pattern(8, 8, 3))
    monkeypatch.chdir(tmp_path)
    for call in (pf.load, pf.splits):
        with pytest.raises(pf.ConfigError, match=f'"./{name}".*format="catalog"'):
            call(name)
    assert pf.load(f"./{name}").classes == ["cat", "dog"]
    assert pf.splits(name, format="catalog") == pf.splits(f"{name}:*") != []


def test_a_local_folder_with_the_entrys_files_is_its_data_dir(tmp_path, monkeypatch):
    write_mnist(tmp_path / "mnist", train=20, test=6)
    monkeypatch.chdir(tmp_path)
    ds = pf.load("mnist", "test")
    assert len(ds) == 6 and ds.info.citation == pf.catalog.get("mnist").citation
    for file in (tmp_path / "mnist").glob("t10k*"):
        file.unlink()
    assert len(pf.load("mnist", "train")) == 20
    with pytest.raises(pf.ConfigError, match="does not hold its 'test' split"):
        pf.load("mnist", "test")


def test_the_catalog_format_never_reads_a_local_path(tmp_path, monkeypatch):
    save(tmp_path / "shapes/cat/a.png", pattern(8, 8, 3))
    monkeypatch.chdir(tmp_path)
    assert len(pf.load("shapes", format="catalog")) == 250_000
    with pytest.raises(pf.PixfeedError, match="Did you mean 'shapes'"):
        pf.load("shapez", format="catalog")


def test_a_registered_entry_takes_its_names_from_a_built_in_one(monkeypatch):
    table = dict(entry._table())
    monkeypatch.setattr(entry, "_table", lambda: table)
    mine = Entry("mnist", {"train": ["mine.npy"]}, aliases=["svhn_cropped"])
    pf.catalog.register(mine)
    assert pf.catalog.get("MNIST") is pf.catalog.get("svhn_cropped") is mine
    with pytest.raises(pf.ConfigError, match="replace=True"):
        pf.catalog.register(mine)
