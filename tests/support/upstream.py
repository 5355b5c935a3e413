"""An upstream that streams what a test tells it to, and notes what it was sent."""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

UPSTREAM_KEY = "upstream-key-0123456789"
PATIENCE = 30


def start(**usage):
    message = {"id": "msg_1", "role": "assistant", "content": [], "usage": usage}
    return {"type": "message_start", "message": message}


def opening(index, **block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index, kind, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


def closing(index):
    return {"type": "content_block_stop", "index": index}


def ending(reason="end_turn", sequence=None, **usage):
    stop = {"stop_reason": reason, "stop_sequence": sequence}
    return [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]


def text(*pieces, index=0):
    deltas = [delta(index, "text_delta", text=piece) for piece in pieces]
    return [opening(index, type="text", text=""), *deltas, closing(index)]


def call(name, arguments, index=0):
    source = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return [
        opening(index, type="tool_use", id="call_1", name=name, input={}),
        delta(index, "input_json_delta", partial_json=source),
        closing(index),
    ]


def says(*pieces):
    return [start(), *text(*pieces), *ending()]


def calls(name, arguments):
    return [start(), *call(name, arguments), *ending("tool_use")]


class Upstream(ThreadingHTTPServer):
    """A reply is (status, headers, body), or a list of events and functions of the handler."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.bodies, self.headers = deque(), [], []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def will(self, *replies):
        self.replies, self.bodies, self.headers = deque(replies), [], []


class _Handler(BaseHTTPRequestHandler):
    timeout = PATIENCE

    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.server.headers.append(self.headers)
        reply = self.server.replies.popleft()
        if isinstance(reply, tuple):
            self._begin(*reply[:2])
            self.wfile.write(reply[2].encode())
            return
        self._begin(200, {"content-type": "text/event-stream"})
        for event in reply:
            if callable(event):
                event(self)
            else:
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def upstream():
    with Upstream() as server:
        yield server
        server.shutdown()


@pytest.fixture
def live(workspace, upstream):
    """A workspace whose model is `upstream`."""
    return workspace(upstream=upstream.url, upstream_key=UPSTREAM_KEY)
