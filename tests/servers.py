"""A real HTTP server on loopback that can misbehave on request."""

import http.server
import re
import threading
import time


class _Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def end_headers(self):
        for name, value in self.server.owner.headers.items():
            self.send_header(name, self.date_time_string() if value == "now" else value)
        super().end_headers()

    def do_GET(self):
        owner, name = self.server.owner, self.path.partition("?")[0].lstrip("/")
        owner.requests.append((name, self.headers.get("Range")))
        owner.seen.append(self.headers)
        time.sleep(owner.latency)
        path, fault = owner.root / name, owner.faults.pop(0) if owner.faults else None
        fault = owner.always.get(name, fault)
        if isinstance(fault, int):
            self.send_error(fault)
        elif fault == "page":
            self._send(b"<!DOCTYPE html><title>Sign in</title>", '"page"', None)
        elif path.is_file() and path.suffix != ".html":
            self._send(path.read_bytes(), f'"{path.stat().st_mtime_ns}"', fault)
        elif owner.fallback and not path.exists() and path.name != "manifest.json":
            self._send(owner.fallback, '"fallback"', None)
        elif owner.missing:
            self.send_error(owner.missing)
        else:
            super().do_GET()

    def _send(self, data, tag, fault):
        owner = self.server.owner
        may_resume = owner.ranges and self.headers.get("If-Range", tag) == tag
        asked = re.match(r"bytes=(\d+)-", self.headers.get("Range", "")) if may_resume else None
        start = int(asked[1]) if asked else 0
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(data) - start))
        if owner.versioned:
            self.send_header("ETag", tag)
        self.end_headers()
        body = data[start : len(data) // 2 if fault in ("drop", "stall") else None]
        owner.sent.append(len(body))
        try:
            self.wfile.write(body[: owner.most_bytes])
            self.wfile.flush()
        except OSError:
            return
        if fault == "stall":
            owner.closing.wait(30)


class FileServer:
    """`faults` holds what to do to the next requests: a status, "drop", "stall", "page" or None."""

    def __init__(self, root):
        self.root, self.faults = root, []
        self.requests, self.seen, self.sent = [], [], []  # (name, range); headers; body lengths
        self.always = {}  # the fault of every request for a name
        self.latency = 0  # seconds before each reply
        self.ranges = self.versioned = True
        self.headers = {}  # added to every reply
        self.most_bytes = None  # after which every connection dies
        self.missing = self.fallback = None  # a status, or a body, for what is not a file
        self.closing = threading.Event()
        self._server = http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), lambda *args: _Handler(*args, directory=str(root))
        )
        self._server.owner = self
        self._server.handle_error = lambda *_: None  # clients hang up on purpose
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
