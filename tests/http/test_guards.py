"""Who may reach the server, and how much they may send."""

import http.client
import json
from urllib.parse import urlsplit

import psutil
import pytest

from ptc_emulator import Emulator
from ptc_emulator.testkit.process import ServerProcess
from tests.support.agents import error_of, message_of, post, send, user

ROUTES = [
    ("POST", "/v1/messages"),
    ("GET", "/_emulator/journal"),
    ("POST", "/_emulator/reset"),
    ("GET", "/"),
]


@pytest.fixture(scope="module")
def server():
    process = ServerProcess(["--allow-host", "ptc.example.com", "--log", "none"])
    assert process.url  # It is ready.
    yield process
    process.stop()


@pytest.fixture
def guarded(server):
    with Emulator(server.url) as emulator:
        emulator.script({"text": "Hello."})
        yield emulator


def test_it_listens_on_loopback_alone(server):
    sockets = psutil.Process(server.pid).net_connections("inet")
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]


@pytest.mark.parametrize(("method", "path"), ROUTES)
@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://elsewhere.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"host": "rebound.example:4270"},
        {"host": "rebound.example", "origin": "http://rebound.example"},
        {"host": "localhost.rebound.example"},
    ],
)
def test_other_origins_and_rebound_names_are_kept_out(guarded, method, path, headers):
    assert "not allowed" in error_of(send(guarded, method, path, headers=headers), 403)
    assert guarded.journal() == []


@pytest.mark.parametrize(
    "host", ["localhost:1", "[::1]:1", "emulator:4270", "host.docker.internal", "PTC.example.com"]
)
def test_private_and_allowed_names_are_served(guarded, host):
    message_of(post(guarded, headers={"host": host, "origin": f"http://{host}"}))


def test_a_bearer_token_is_a_key_and_no_key_is_ever_shown(guarded):
    message_of(
        post(guarded, headers={"x-api-key": None, "authorization": f"Bearer {guarded.api_key}"})
    )
    assert guarded.api_key not in json.dumps(guarded.journal(raw=True))
    error_of(send(guarded, "GET", "/_emulator/journal", headers={"x-api-key": None}), 401)
    assert (
        send(guarded, "GET", "/_emulator/health", headers={"x-api-key": None}).json()["status"]
        == "ok"
    )


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/files", "/_emulator/scripts"])
def test_a_declared_size_past_the_limit_is_refused_before_any_is_sent(guarded, path):
    connection = http.client.HTTPConnection(urlsplit(guarded.url).netloc, timeout=30)
    headers = {"x-api-key": "k", "anthropic-version": "2023-06-01", "content-length": str(1 << 30)}
    connection.request("POST", path, headers=headers)
    response = connection.getresponse()
    assert (response.status, json.load(response)["error"]["type"]) == (413, "request_too_large")
    connection.close()


def test_commas_and_quotes_inside_a_string_are_not_values(guarded):
    response = post(guarded, messages=[user('a,"\\,[' * 1_500_000)])
    assert "prompt is too long" in response.text  # A later rule: the body was read.


def test_huge_deep_and_crowded_bodies_are_refused_under_a_memory_cap(server, guarded):
    resource = pytest.importorskip("resource", reason="needs Linux or macOS")
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs prlimit, to cap another process")
    unlimited = resource.prlimit(server.pid, resource.RLIMIT_AS)
    cap = psutil.Process(server.pid).memory_info().vms + (400 << 20)
    resource.prlimit(server.pid, resource.RLIMIT_AS, (cap, unlimited[1]))
    try:
        endless = (b" " * (1 << 20) for _ in range(600))
        assert "128 MB" in error_of(send(guarded, "POST", "/v1/messages", content=endless), 413)
        for depth in (201, 1_000_000):
            deep = b"[" * depth + b"]" * depth
            assert "not valid JSON" in error_of(send(guarded, "POST", "/v1/messages", content=deep))
        crowded = b"[" + b"{}," * 20_000_000 + b"{}]"
        assert "values" in error_of(send(guarded, "POST", "/v1/messages", content=crowded), 413)
        message_of(post(guarded))
    finally:
        resource.prlimit(server.pid, resource.RLIMIT_AS, unlimited)
