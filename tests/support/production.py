"""A listener on loopback that stands in for production, and for any proxy on the way there."""

import json
import os
import socketserver
import threading
from contextlib import contextmanager
from pathlib import Path

_SHIMS = Path(__file__).with_name("loopback_only")


class _Recorder(socketserver.BaseRequestHandler):
    def handle(self):
        if received := self.request.recv(65536):
            self.server.received.append(received)
            self.request.sendall(b"HTTP/1.1 418 \r\ncontent-length: 0\r\nconnection: close\r\n\r\n")


class Production(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Recorder)
        self.received = []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        folders = [str(_SHIMS), os.environ.get("PYTHONPATH")]
        # With these variables, Python and Node find this listener behind every remote host.
        self.env = {
            "PYTHONPATH": os.pathsep.join(filter(None, folders)),
            "NODE_OPTIONS": f"--require {json.dumps(str(_SHIMS / 'preload.cjs'))}",
            "PRODUCTION_PORT": str(self.server_address[1]),
        }


@contextmanager
def listening():
    with Production() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
