"""A real HTTP server on loopback that can misbehave on request."""

import http.server
import re
import threading


class _Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        owner, name = self.server.owner, self.path.partition("?")[0].lstrip("/")
        owner.requests.append((name, self.headers.get("Range")))
        path, fault = owner.root / name, owner.faults.pop(0) if owner.faults else None
        if isinstance(fault, int):
            return self.send_error(fault)
        if not path.is_file():
            return super().do_GET()
        data = b"<!DOCTYPE html><title>Sign in</title>" if fault == "page" else path.read_bytes()
        asked = re.match(r"bytes=(\d+)-", self.headers.get("Range", "")) if owner.ranges else None
        start = int(asked[1]) if asked else 0
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(data) - start))
        self.send_header("ETag", str(path.stat().st_mtime_ns))
        self.end_headers()
        stop = len(data) // 2 if fault in ("drop", "stall") else None
        try:
            self.wfile.write(data[start:stop])
            self.wfile.flush()
        except OSError:
            return None
        if fault == "stall":
            owner.closing.wait(30)
        return None


class FileServer:
    """`faults` holds what to do to the next requests: a status, "drop", "stall", "page" or None."""

    def __init__(self, root):
        self.root, self.requests, self.faults, self.ranges = root, [], [], True
        self.closing = threading.Event()
        self._server = http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), lambda *args: _Handler(*args, directory=str(root))
        )
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
