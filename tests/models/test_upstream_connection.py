"""Streaming, hanging up, errors and keys, between the emulator and a live model."""

import json
import socket
import threading

import anthropic
import pytest

from ptc_emulator import Emulator
from tests.support.agents import CODE, MODEL, Chat, error_of, events_of, post, text_in, tool, user
from tests.support.upstream import PATIENCE, UPSTREAM_KEY, calls, ending, says, start, text

REQUEST = {"model": MODEL, "max_tokens": 100, "messages": [user("Go.")]}


def failure(kind, message):
    return {"type": "error", "error": {"type": kind, "message": message}}


def test_text_arrives_while_the_model_is_still_writing(live, upstream):
    heard, in_time = threading.Event(), []
    *first, second, close = text("First. ", "Second.")
    wait = lambda _: in_time.append(heard.wait(PATIENCE))  # noqa: E731
    upstream.will([start(), *first, wait, second, close, *ending()])
    with live.client().messages.stream(**REQUEST) as stream:
        for _ in stream.text_stream:
            heard.set()
        assert stream.get_final_text() == "First. Second."
    assert in_time == [True]


@pytest.mark.parametrize("written", [[], [start(), *text("Once")[:-1]]], ids=["silent", "writing"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_the_model(live, upstream, written, stream):
    asked, hung_up = threading.Event(), threading.Event()

    def wait_for_the_end(handler):
        asked.set()
        if handler.rfile.read(1) == b"":
            hung_up.set()

    upstream.will([*written, wait_for_the_end], says("Again."))
    body = json.dumps({**REQUEST, "stream": stream})
    with socket.create_connection(("127.0.0.1", int(live.url.rpartition(":")[2]))) as client:
        client.sendall(
            f"POST /v1/messages HTTP/1.1\r\nhost: localhost\r\nx-api-key: {live.api_key}\r\n"
            f"anthropic-version: 2023-06-01\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
        )
        assert asked.wait(PATIENCE)
    assert hung_up.wait(PATIENCE)
    assert text_in(Chat(live).send()) == "Again."


@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, "invalid_request_error"), (429, "rate_limit_error"), (529, "overloaded_error")],
)
def test_an_error_passes_through_and_is_not_retried(live, upstream, status, kind):
    upstream.will((status, {"retry-after": "7"}, json.dumps(failure(kind, "As they said it."))))
    response = post(live, stream=True)
    assert error_of(response, status) == "As they said it."
    assert (response.json()["error"]["type"], response.headers["retry-after"]) == (kind, "7")
    assert len(upstream.bodies) == 1


def test_an_error_in_mid_stream_passes_through(live, upstream):
    heard = threading.Event()
    wait = lambda _: heard.wait(PATIENCE)  # noqa: E731
    upstream.will([start(), *text("So"), wait, failure("overloaded_error", "Overloaded")])
    with live.client().messages.stream(**REQUEST) as stream:
        next(iter(stream.text_stream))
        heard.set()
        with pytest.raises(anthropic.APIStatusError) as raised:
            stream.until_done()
    assert raised.value.body["error"]["type"] == "overloaded_error"


def test_a_retry_asks_the_model_again_without_running_the_code_again(live, upstream):
    code = calls("code_execution", {"code": "print(await lookup({}))"})
    upstream.will(code, [start(), *text("Half"), failure("api_error", "Oops")], says("Whole."))
    chat = Chat(live, tools=[CODE, tool()])
    chat.send()
    assert error_of(chat.post(chat.results()), 500) == "Oops"
    assert text_in(chat.answer(stream=True)) == "Whole."
    assert upstream.bodies[1] == upstream.bodies[2]
    assert len(live.executions) == 1


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ([start(), *text("Cut o")], "did not stream a whole message"),
        ((200, {"content-type": "text/html"}, "<h1>Welcome</h1>"), "did not stream"),
        (text("No start"), "malformed stream"),
        ([start(), {"type": "content_block_start"}], "malformed stream"),
        (says("\ud800"), "surrogates"),
        ((307, {"location": "/elsewhere"}, ""), "answered with 307"),
    ],
)
def test_what_is_no_message_is_a_502_that_says_why(live, upstream, reply, cause):
    upstream.will(reply)
    assert cause in error_of(post(live), 502)
    assert len(upstream.bodies) == 1


def test_an_upstream_that_is_down_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with Emulator(upstream=f"{url}/v1/") as emulator:
            assert f"the upstream at {url} failed" in error_of(post(emulator), 502)


def test_only_the_upstreams_key_is_sent_and_it_is_never_shown(live, upstream):
    upstream.will((401, {}, json.dumps(failure("authentication_error", f"Bad {UPSTREAM_KEY}"))))
    message = error_of(post(live), 401)
    assert message == "Bad [hidden] (from the upstream; check --upstream-key)"
    assert UPSTREAM_KEY in str(upstream.headers[0])
    assert live.api_key not in str(upstream.headers[0]) + str(upstream.bodies)
    assert UPSTREAM_KEY not in json.dumps(live.journal(raw=True))


def test_the_key_is_sent_in_both_forms_once_each(live, upstream):
    upstream.will(says("Hi."))
    Chat(live).send()
    assert upstream.headers[0].get_all("x-api-key") == [UPSTREAM_KEY]
    assert upstream.headers[0].get_all("authorization") == [f"Bearer {UPSTREAM_KEY}"]


def test_extra_headers_add_replace_and_remove_and_are_never_shown(upstream):
    extra = ["X-Team: data, eng", "Authorization: Basic c2VjcmV0cw==", "x-api-key:"]
    upstream.will((403, {}, json.dumps(failure("permission_error", "No c2VjcmV0cw== here"))))
    with Emulator(upstream=upstream.url, upstream_header=extra) as emulator:
        assert error_of(post(emulator), 403).startswith("No [hidden] here")
    sent = [upstream.headers[0].get_all(name) for name in ("x-team", "authorization", "x-api-key")]
    assert sent == [["data, eng"], ["Basic c2VjcmV0cw=="], None]


def test_the_sdk_takes_nothing_from_the_environment(upstream, monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "PROFILE"):
        monkeypatch.setenv(f"ANTHROPIC_{name}", "ambient")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-team: ambient")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{upstream.url}/ambient")
    upstream.will(says("Hi."))
    with Emulator(upstream=upstream.url) as emulator:
        assert events_of(post(emulator, stream=True))[-1]["type"] == "message_stop"
    assert "ambient" not in str(upstream.headers[0])
