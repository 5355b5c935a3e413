"""Small agents and requests that many tests share. Every response is validated strictly."""

import json

import httpx2
import pydantic
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent

MODEL = "claude-sonnet-4-6"
CODE = {"type": "code_execution_20260120", "name": "code_execution"}
THREADS = "message-threads-2026-08-12"

_EVENT = pydantic.TypeAdapter(BetaRawMessageStreamEvent)
_HTTP = httpx2.Client(trust_env=False, verify=False, timeout=60)


def tool(name="lookup", callers=("code_execution_20260120",), properties=("key",), **fields):
    schema = {"type": "object", "properties": {each: {} for each in properties}}
    return {"name": name, "input_schema": schema, "allowed_callers": list(callers), **fields}


def direct_tool(name="ask", **fields):
    return tool(name, callers=["direct"], **fields)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def result(call, content="ok", **fields):
    return {"type": "tool_result", "tool_use_id": call["id"], "content": content, **fields}


def types_of(message):
    return [block["type"] for block in message["content"]]


def calls_in(message):
    return [block for block in message["content"] if block["type"] == "tool_use"]


def text_in(message):
    return "".join(block["text"] for block in message["content"] if block["type"] == "text")


def results_in(message):
    """The content of each server tool's result."""
    return [each["content"] for each in message["content"] if each["type"].endswith("_tool_result")]


def send(emulator, method, path, *, betas=(), headers=None, **options):
    """Plain HTTP, for what an SDK would hide or never send. A header of None is left out."""
    everything = {
        "x-api-key": emulator.api_key,
        "anthropic-version": "2023-06-01",
        "anthropic-beta": ",".join(betas) or None,
        **(headers or {}),
    }
    sent = {name: value for name, value in everything.items() if value is not None}
    return _HTTP.request(method, emulator.url + path, headers=sent, **options)


def post(emulator, *, betas=(), headers=None, path="/v1/messages", **body):
    body = {"model": MODEL, "max_tokens": 4096, "messages": [user("Go.")], **body}
    body = {name: value for name, value in body.items() if value is not ...}
    return send(emulator, "POST", path, betas=betas, headers=headers, json=body)


def events_of(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "text/event-stream; charset=utf-8"
    events = []
    for frame in response.text.removesuffix("\n\n").split("\n\n"):
        name, data = frame.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
        if events[-1]["type"] not in ("ping", "error"):
            _EVENT.validate_json(json.dumps(events[-1]), strict=True)
    return events


def accumulate(events):
    """A stream's message, put together independently of the server's and the SDK's code."""
    message, partial = None, ""
    for event in json.loads(json.dumps(events)):
        match event:
            case {"type": "message_start"}:
                message = event["message"]
            case {"type": "content_block_start"}:
                assert event["index"] == len(message["content"])
                message["content"].append(event["content_block"])
            case {"type": "content_block_delta", "delta": {"partial_json": piece}}:
                partial += piece
            case {"type": "content_block_delta", "delta": {"citation": citation}}:
                message["content"][event["index"]]["citations"].append(citation)
            case {"type": "content_block_delta", "delta": {"type": "compaction_delta"} as delta}:
                message["content"][event["index"]] |= delta | {"type": "compaction"}
            case {"type": "content_block_delta", "delta": delta}:
                field = delta["type"].removesuffix("_delta")
                message["content"][event["index"]][field] += delta[field]
            case {"type": "content_block_stop"} if partial:
                message["content"][event["index"]]["input"], partial = json.loads(partial), ""
            case {"type": "message_delta"}:
                message |= event["delta"]
                message["usage"] |= event["usage"]
                message |= {name: event[name] for name in event.keys() & {"context_management"}}
    assert events[-1]["type"] == "message_stop", events[-1]
    return message


def message_of(response):
    assert response.status_code == 200, response.text
    streamed = response.headers["content-type"].startswith("text/event-stream")
    message = accumulate(events_of(response)) if streamed else response.json()
    BetaMessage.model_validate_json(json.dumps(message), strict=True)
    return message


def error_of(response, status=400):
    assert response.status_code == status, response.text
    body = response.json()
    assert body["type"] == "error"
    assert body["request_id"] == response.headers["request-id"]
    return body["error"]["message"]


class Chat:
    """A manual agent loop that a test steps through."""

    def __init__(self, emulator, prompt="Go.", **body):
        self.emulator = emulator
        self.body = {"messages": [user(prompt)], **body}
        self.last = None

    def post(self, *more, **changes):
        """Send the conversation with `more` messages, and change nothing here."""
        return post(
            self.emulator, **self.body | {"messages": [*self.body["messages"], *more]} | changes
        )

    def send(self, *more, **changes):
        self.last = message_of(self.post(*more, **changes))
        self.body["messages"] = [*self.body["messages"], *more, assistant(self.last["content"])]
        if self.last["container"]:
            self.body["container"] = self.last["container"]["id"]
        return self.last

    def results(self, answer="ok"):
        """A message that answers the last calls, with a string or a function of a call's input."""
        reply = answer if callable(answer) else lambda _: answer
        return user([result(call, reply(call["input"])) for call in calls_in(self.last)])

    def answer(self, answer="ok", **changes):
        return self.send(self.results(answer), **changes)

    def finish(self, answer="ok"):
        self.last = self.last or self.send()
        while self.last["stop_reason"] in ("tool_use", "pause_turn"):
            self.answer(answer) if calls_in(self.last) else self.send()
        return self.last
