"""A thin HTTP client, the same for every server, so that the server is what gets measured."""

import http.client
from urllib.parse import urlsplit

import orjson

MODEL = "claude-sonnet-4-6"
LOOKUP = {
    "name": "lookup",
    "description": "Finds the value of a key.",
    "input_schema": {"type": "object", "properties": {"key": {"type": "string"}}},
    "allowed_callers": ["code_execution_20260120"],
}


def request_body(messages, **fields):
    return {"model": MODEL, "max_tokens": 100_000, "messages": messages, **fields}


class Client:
    def __init__(self, url, key="bench", betas=()):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=300)
        self._headers = {
            "x-api-key": key,
            "anthropic-version": "2023-06-01",
            "anthropic-beta": ",".join(["message-threads-2026-08-12", *betas]),
            "content-type": "application/json",
        }

    def post(self, path, body=b"{}"):
        data = body if isinstance(body, bytes) else orjson.dumps(body)
        self._connection.request("POST", path, data, self._headers)
        response = self._connection.getresponse()
        answer = response.read()
        if response.status != 200:
            raise RuntimeError(f"{path}: {response.status} {answer[:300]}")
        return answer

    def message(self, body):
        return orjson.loads(self.post("/v1/messages", body))

    def script(self, *steps, **fields):
        self.post("/_emulator/scripts", {"name": "bench", "steps": steps, **fields})

    def reset(self):
        self.post("/_emulator/reset")

    def close(self):
        self._connection.close()


class Conversation:
    """A PTC conversation, one request at a time. Each call is answered with `answer(input)`."""

    def __init__(self, client, *, threaded=False, answer=lambda _: "ok", tools=(LOOKUP,)):
        self._client, self._threaded, self._answer = client, threaded, answer
        self._messages = [{"role": "user", "content": "Go."}]
        self._fields = {"tools": tools, **({"thread": {"type": "create"}} if threaded else {})}
        self.last = None

    def next_request(self):
        if self.last:
            results = [
                {
                    "type": "tool_result",
                    "tool_use_id": call["id"],
                    "content": self._answer(call["input"]),
                }
                for call in self.last["content"]
                if call["type"] == "tool_use"
            ]
            if self._threaded:
                self._messages = []
                self._fields = {
                    "thread": {"type": "continue", "previous_message_id": self.last["id"]}
                }
            else:
                self._messages.append({"role": "assistant", "content": self.last["content"]})
            self._messages.append({"role": "user", "content": results})
            self._fields["container"] = self.last["container"]["id"]
        return orjson.dumps(request_body(self._messages, **self._fields))

    def step(self, body=None):
        self.last = self._client.message(body or self.next_request())
        return self.last["stop_reason"] == "tool_use"

    def finish(self, expected):
        """Run to the end, and check the answer: a quick wrong result is worth nothing."""
        while (self.last is None or self.last["stop_reason"] == "tool_use") and self.step():
            pass
        said = self.last["content"][-1].get("text")
        if said != expected:
            raise RuntimeError(f"expected {expected!r}, got {self.last['content']}")
