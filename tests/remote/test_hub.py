"""hf:// addresses, through the real client and a loopback server that speaks the Hub's protocol."""

import hashlib
import http.server
import io
import json
import threading
import types
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encoded, tar
from huggingface_hub import constants, file_download
from support.reading import labels, levels

import pixfeed as pf

FILES = [encoded(np.full((4, 4, 3), level, "u1")) for level in range(4)]
ADDRESS = "hf://datasets/lab/pets"


def parquet(rows, names):
    pq.write_table(
        pa.table({"image": [FILES[k] for k in rows], "label": names}), file := io.BytesIO()
    )
    return file.getvalue()


def commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class Hub(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, parts = self.server, urlsplit(self.path).path.split("/")
        is_listing = parts[1] == "api"
        revision, name = unquote(parts[5 + is_listing]), unquote("/".join(parts[6:]))
        revision = {commit_of(known): known for known in hub.revisions}.get(revision, revision)
        files = hub.revisions.get(revision, {})
        listing = [
            {"type": "file", "path": k, "size": len(v), "oid": hashlib.sha1(v).hexdigest()}
            for k, v in files.items()
        ]
        body = json.dumps(listing).encode() if is_listing else files.get(name, b"")
        is_allowed = hub.token is None or self.headers["Authorization"] == f"Bearer {hub.token}"
        if hub.waits and not is_listing:
            self.send_response(429)
            self.send_header("RateLimit", f'"resolvers";r=0;t={hub.waits.pop()}')
            self.send_header("Content-Length", "0")
            return self.end_headers()
        self.send_response(401 if not is_allowed else 200 if files else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", commit_of(revision))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.end_headers()
        if self.command == "GET":
            hub.fetched += [] if is_listing else [name]
            self.wfile.write(body)
        return None

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.revisions, server.fetched, server.token, server.waits = {}, [], None, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        for module in (constants, file_download):  # older clients keep a copy there
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield server
        server.shutdown()


def test_only_the_split_is_fetched_and_only_once(hub, monkeypatch):
    train, fog = "data/train-00000-of-00001.parquet", "data/fog-00000-of-00001.parquet"
    hub.revisions["main"] = {train: parquet([0, 1], [5, 6]), fog: parquet([2], [7])}
    hub.revisions["v1"] = {train: parquet([3], [1])}
    assert sorted(pf.splits(ADDRESS)) == ["fog", "train"]
    assert labels(pf.load(ADDRESS, "fog")) == labels(pf.load(ADDRESS, "fog")) == [7]
    assert hub.fetched == [fog]
    assert levels(pf.load(f"{ADDRESS}@v1")) == levels(pf.load(ADDRESS, revision="v1")) == [3]
    hub.revisions.clear()
    monkeypatch.setenv("PIXFEED_OFFLINE", "1")
    assert labels(pf.load(ADDRESS, "fog")) == [7]


def test_configs_and_tokens(hub):
    readme = """---
configs:
- config_name: small
  data_files:
  - {split: train, path: small/a*}
  - {split: holdout, path: [small/b.parquet]}
- config_name: large
  data_dir: large
---
"""
    hub.token = "hf_secret"
    hub.revisions["main"] = {
        "README.md": readme.encode(),
        "small/a.parquet": parquet([0, 1], ["cat", "dog"]),
        "small/b.parquet": parquet([2], ["dog"]),
        "large/test/0.parquet": parquet([3], [9]),
        "large/train/0.parquet": parquet([0], [9]),
    }
    with pytest.raises(pf.DownloadError, match="HF_TOKEN"):
        pf.load(ADDRESS)
    assert labels(pf.load(ADDRESS, "holdout", config="small", token=hub.token)) == [1]
    assert levels(pf.load(ADDRESS, "test", config="large", token=hub.token)) == [3]
    for config, message in ((None, "choose with config="), ("smal", "Did you mean 'small'")):
        with pytest.raises(pf.ConfigError, match=message):
            pf.load(ADDRESS, config=config, token=hub.token)


def test_a_repository_of_image_folders(hub):
    names = ["train/cat/0.png", "train/dog/1.png", "test/dog/2.png"]
    hub.revisions["main"] = dict(zip(names, FILES, strict=False)) | {"README.md": b"Pets"}
    test = pf.load(ADDRESS, "test")
    assert (levels(test), labels(test), test.classes) == ([2], [1], ["cat", "dog"])


def test_a_private_repository_streams_from_one_commit(hub):
    hub.token = "secret"
    hub.revisions["main"] = {
        f"data/train-0000{k}-of-00002.parquet": parquet([k], [k]) for k in (0, 1)
    }
    with pytest.warns(pf.PixfeedWarning, match="ignores ranges"):
        ds = pf.load(ADDRESS, "train", stream=True, token="secret")
    assert commit_of("main") in ds.column("path")[0]
    assert (levels(ds), labels(ds)) == ([0, 1], [0, 1])


@pytest.mark.filterwarnings("ignore:.*ignores ranges")
def test_streaming_keeps_within_the_rate_limit(hub, monkeypatch):
    names = [f"data/train-0000{k}-of-00004.parquet" for k in range(4)]
    hub.revisions["main"] = {name: parquet([k], [k]) for k, name in enumerate(names)}
    pf.load(ADDRESS, stream=True)
    assert sorted(hub.fetched) == [names[0], *names]
    hub.fetched.clear()
    ds = pf.load(ADDRESS, stream=True)  # as another rank does
    assert hub.fetched == []
    hub.waits, slept = [240], []
    monkeypatch.setattr("urllib3.util.retry.time", types.SimpleNamespace(sleep=slept.append))
    assert (levels(ds[:1]), slept) == ([0], [241])


def test_a_token_that_was_read_from_a_file(hub):
    hub.token, hub.revisions["main"] = "hf_secret", {"0.parquet": parquet([1], [0])}
    assert levels(pf.load(ADDRESS, token="hf_secret\n")) == [1]
    with pytest.raises(pf.DownloadError) as caught:
        pf.load(ADDRESS, token="hf_secret\nsecond_line")
    assert "hf_secret" not in str(caught.value)


def card(more="", **patterns):
    listed = "".join(f"  - {{split: {k}, path: '{it}'}}\n" for k, it in patterns.items())
    return f"---\n{more}configs:\n- config_name: default\n  data_files:\n{listed}---\n".encode()


def test_a_split_is_exactly_the_files_that_its_pattern_matches(hub):
    hub.revisions["main"] = {
        "README.md": card(train="data/train*", val="**/val/*", test="data/test.tar.gz"),
        "data/train-0.parquet": parquet([0, 0], ["cat", "dog"]),
        "data/train-0.sha256": b"0" * 64,
        "a/val/0.parquet": parquet([1], ["dog"]),
        "a/trainval/0.parquet": parquet([2], ["dog"]),
        "data/test.tar.gz": tar({"cat/2.png": FILES[2], "emu/3.png": FILES[3]}, "w:gz"),
    }
    found = pf.load(ADDRESS, ["test", "val", "train"])
    assert [(levels(ds), labels(ds)) for ds in found] == [
        ([2, 3], [0, 2]),
        ([1], [1]),
        ([0, 0], [0, 1]),
    ]
    assert "a/trainval/0.parquet" not in hub.fetched


@pytest.mark.filterwarnings("ignore:.*ignores ranges")
def test_the_card_names_and_numbers_the_classes(hub):
    feature = "{name: label, dtype: {class_label: {names: {'1': fake, '0': real}}}}"
    readme = card(f"dataset_info:\n  features: [{feature}]\n", train="a*", test="b*")
    shards = {"a.parquet": parquet([0, 1], ["fake", "real"]), "b.parquet": parquet([2], [1])}
    hub.revisions["main"] = {"README.md": readme, **shards}
    for stream in (False, True):
        train, test = pf.load(ADDRESS, ["train", "test"], stream=stream)
        assert (labels(train), labels(test)) == ([1, 0], [1])
        assert train.classes == test.classes == ["real", "fake"]


def test_shards_count_before_a_figure_and_may_name_the_repositorys_files(hub):
    cells = [{"bytes": None, "path": path} for path in ("pics/1.png", f"{ADDRESS}@main/pics/2.png")]
    pq.write_table(pa.table({"image": cells}), file := io.BytesIO())
    pictures = {f"pics/{k}.png": FILES[k] for k in range(3)}
    hub.revisions["main"] = {"data/test.v2-00000-of-00001.parquet": file.getvalue(), **pictures}
    assert levels(pf.load(ADDRESS, "test.v2")) == [1, 2]


def test_images_beside_their_metadata(hub):
    table = pa.table({"file_name": ["b.png", "a.png"], "label": ["x", "y"]})
    pq.write_table(table, file := io.BytesIO())
    hub.revisions["main"] = {
        "metadata.parquet": file.getvalue(),
        "a.png": FILES[0],
        "b.png": FILES[1],
    }
    assert levels(pf.load(ADDRESS)) == [1, 0]
