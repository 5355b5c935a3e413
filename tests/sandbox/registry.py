"""An image registry on loopback with one small image, which can misbehave as real ones do."""

import gzip
import hashlib
import io
import json
import random
import tarfile
import threading
import uuid
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_TYPE = "application/vnd.docker."


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry(ThreadingHTTPServer):
    """`trouble` is None, "rate limit", "stall" or "slow". With a `login` the image is private."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.image = f"{self.address}/tiny:1"
        self.trouble = self.login = None
        self.requests = 0
        self.closing = threading.Event()

        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            (entry := tarfile.TarInfo(uuid.uuid4().hex)).size = 400_000
            tar.addfile(entry, io.BytesIO(random.Random(0).randbytes(entry.size)))
        self.layer = gzip.compress(archive.getvalue())
        layers = {"type": "layers", "diff_ids": [_digest(archive.getvalue())]}
        config = json.dumps({"os": "linux", "architecture": "amd64", "rootfs": layers}).encode()
        self.blobs = {_digest(blob): blob for blob in (config, self.layer)}

        def described(kind, blob):
            return {"mediaType": _TYPE + kind, "size": len(blob), "digest": _digest(blob)}

        self.manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_TYPE}distribution.manifest.v2+json",
            "config": described("container.image.v1+json", config),
            "layers": [described("image.rootfs.diff.tar.gzip", self.layer)],
        }

    def handle_error(self, request, client_address):
        """The engine tries TLS first, and hangs up on a stall."""


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        if self.rfile.peek(1)[:1] != b"\x16":  # The start of a TLS handshake.
            super().handle()

    def do_GET(self):
        registry, given = self.server, self.headers.get("Authorization")
        registry.requests += 1
        wanted = registry.login and f"Basic {b64encode(registry.login.encode()).decode()}"
        name = self.path.rpartition("/")[2]
        if self.path.startswith("/token") and given == wanted:
            self._send(200, b'{"token": "granted"}')
        elif given != "Bearer granted":
            self._refuse(401, "UNAUTHORIZED", "authentication required")
        elif registry.trouble == "rate limit":
            self._refuse(429, "TOOMANYREQUESTS", "You have reached your pull rate limit.")
        elif name in registry.blobs:
            self._send(200, registry.blobs[name])
        elif self.path.startswith("/v2/tiny/manifests/"):
            self._send(200, json.dumps(registry.manifest).encode(), registry.manifest["mediaType"])
        else:
            self._refuse(404, "MANIFEST_UNKNOWN", "manifest unknown")

    do_HEAD = do_GET  # noqa: N815

    def _refuse(self, status, code, message):
        self._send(status, json.dumps({"errors": [{"code": code, "message": message}]}).encode())

    def _send(self, status, body, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", len(body))
        self.send_header("WWW-Authenticate", f'Bearer realm="http://{self.server.address}/token"')
        self.end_headers()
        if self.command == "HEAD":
            return
        pause = {"stall": 60, "slow": 0.2}.get(self.server.trouble, 0)
        for start in range(0, len(body), 50_000):
            if start and self.server.closing.wait(pause):
                return
            self.wfile.write(body[start : start + 50_000])

    def log_message(self, *arguments):
        pass
