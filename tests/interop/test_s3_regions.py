"""A bucket outside the client's region, on a loopback server that answers as S3 does."""

import http.server
import os
import threading
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from helpers import same_batches

import pixfeed as pf

REGION = "eu-west-1"


class Bucket(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        address = urlsplit(self.path)
        path = self.server.root / unquote(address.path).removeprefix("/my.bucket/")
        scope = self.headers["Authorization"] or unquote(address.query)
        if REGION not in scope:  # with no Location
            status, body = 301, b"<Error><Code>PermanentRedirect</Code></Error>"
        elif "list-type" in parse_qs(address.query):
            status, body = 200, b"<ListBucketResult><KeyCount>0</KeyCount></ListBucketResult>"
        elif path.is_file():
            status, body = 200, path.read_bytes()
            self.server.signed += [] if self.headers["Authorization"] else [path.name]
        else:
            status, body = 404, b"<Error><Code>NoSuchKey</Code></Error>"
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("x-amz-bucket-region", REGION)
        self.send_header("ETag", '"1"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.root, server.signed = tmp_path, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_store_streams_by_addresses_signed_for_its_own_region(bucket, ds):
    pf.pack(ds, bucket.root / "set")
    endpoint = f"http://127.0.0.1:{bucket.server_port}"
    options = {"endpoint_url": endpoint, "key": "dummy-key", "secret": "dummy-secret"}
    streamed = pf.load("s3://my.bucket/set", stream=True, storage_options=options)
    same_batches(pf.Loader(streamed, 10), pf.Loader(ds, 10))
    assert "image-00000.npy" in bucket.signed
