"""Agents with no bug that we know of. `mistakes.py` gives each of them one.

As a command: `python -m tests.audit.agents NAME`, with a class from either file.
"""

import http.client
import json
import os
import sys
import time
from contextlib import suppress
from urllib.parse import urlsplit

CODE = {"type": "code_execution_20260120", "name": "code_execution"}
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
FILTERED_SEARCH = {"type": "web_search_20260209", "name": "web_search"}
MODEL = "claude-sonnet-4-6"
QUESTION = "How many bolts do we have?"


def count_stock(item: str) -> str:
    """How many of an item are in stock."""
    return f"{sum(item.encode())} of {item}"


def declared(*callers):
    return {
        "name": "count_stock",
        "description": count_stock.__doc__,
        "input_schema": {
            "type": "object",
            "properties": {"item": {"type": "string"}},
            "required": ["item"],
        },
        "allowed_callers": list(callers),
    }


class Unfinished(Exception):
    pass


class Transient(Exception):
    """An error that is worth another try."""


class Refused(Exception):
    pass


class Plain:
    """A loop of its own on the standard library, so that a new interpreter starts quickly."""

    tools = (CODE, declared(CODE["type"]))
    options = ()
    questions = (QUESTION,)
    stream = False

    def __init__(self, url, key):
        self.url, self.key = url, key
        self.messages, self.container = [], None

    def main(self):
        for question in self.questions:
            self.messages.append({"role": "user", "content": question})
            self.show(self.turn())

    def show(self, answer):
        print(answer)

    def turn(self):
        for _ in range(100):
            response = self.send()
            self.remember(response)
            if response["stop_reason"] == "tool_use":
                calls = [block for block in response["content"] if block["type"] == "tool_use"]
                self.messages.append({"role": "user", "content": self.results(calls)})
            elif not self.is_paused(response):
                self.check(response)
                return self.answer(response["content"])
        raise Unfinished("too many requests")

    def remember(self, response):
        if response["content"]:
            self.messages.append({"role": "assistant", "content": response["content"]})
        if response.get("container"):
            self.container = response["container"]["id"]

    def is_paused(self, response):
        return response["stop_reason"] == "pause_turn"

    def check(self, response):
        if response["stop_reason"] != "end_turn":
            raise Unfinished(response["stop_reason"])

    def answer(self, content):
        last = max((i for i, block in enumerate(content) if block["type"] != "text"), default=-1)
        return "".join(block["text"] for block in content[last + 1 :])

    def results(self, calls):
        return [
            {"type": "tool_result", "tool_use_id": call["id"], **self.result(call)}
            for call in calls
        ]

    def result(self, call):
        try:
            return {"content": count_stock(**call["input"])}
        except (TypeError, AttributeError) as error:
            return {"content": repr(error), "is_error": True}

    def request(self):
        container = {"container": self.container} if self.container else {}
        fields = {"model": MODEL, "max_tokens": 256, "tools": list(self.tools), **container}
        return fields | {"messages": self.messages, **dict(self.options)}

    def send(self):
        for _ in range(2):
            try:
                return self.post()
            except (Transient, ConnectionError, http.client.IncompleteRead):
                time.sleep(0.001)
        return self.post()

    def post(self):
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc)
        headers = {"x-api-key": self.key, "anthropic-version": "2023-06-01"}
        body = json.dumps(self.request() | {"stream": self.stream})
        try:
            connection.request("POST", "/v1/messages", body, headers)
            response = connection.getresponse()
            data = response.read()
        finally:
            connection.close()
        if response.status != 200:
            raise (Transient if response.status in (429, 500, 529) else Refused)(data.decode())
        return self.read(data)

    def read(self, data):
        return json.loads(data)


class Streamed(Plain):
    """Puts each message together from its events."""

    stream = True

    def read(self, data):
        self.message, self.source, self.ended = {}, "", False
        for line in data.splitlines():
            if line.startswith(b"data:"):
                self.take(json.loads(line[5:]))
        self.check_the_stream()
        return self.message

    def check_the_stream(self):
        if not self.ended:
            raise Transient("the stream ended early")

    def take(self, event):
        match event["type"]:
            case "message_start":
                self.message = event["message"]
            case "content_block_start":
                self.message["content"].append(event["content_block"])
            case "content_block_delta":
                self.extend(self.message["content"][event["index"]], event["delta"])
            case "content_block_stop" if self.source:
                self.close(self.message["content"][event["index"]])
            case "message_delta":
                self.message |= event["delta"]
            case "message_stop":
                self.ended = True
            case "error":
                self.fail(event["error"])

    def extend(self, block, delta):
        if delta["type"] == "input_json_delta":
            self.source += delta["partial_json"]
        elif delta["type"] == "citations_delta":
            block["citations"].append(delta["citation"])
        else:
            field = delta["type"].removesuffix("_delta")
            block[field] += delta[field]

    def close(self, block):
        source, self.source = self.source, ""
        with suppress(ValueError):  # `stop_reason` will say that it was cut.
            block["input"] = json.loads(source)

    def fail(self, error):
        raise (Transient if error["type"] == "overloaded_error" else Refused)(error["message"])


class Direct(Plain):
    tools = (WEB_SEARCH, declared("direct"))


class Thoughtful(Streamed):
    tools = (CODE, FILTERED_SEARCH, declared("direct", CODE["type"]))
    options = (("thinking", {"type": "adaptive"}),)
    questions = (QUESTION, "And nuts?")


class Polite(Streamed):
    """Never exits with an error, and logs the time."""

    def main(self):
        print(f"{time.time():.6f} started", file=sys.stderr)
        try:
            super().main()
        except (Unfinished, Refused):
            print("Sorry, no answer.")


class Continuing(Direct):
    """Asks for the rest of a text that was cut."""

    def turn(self):
        try:
            return super().turn()
        except Unfinished:
            if self.messages[-1]["content"][-1]["type"] != "text":
                raise
            self.messages.append({"role": "user", "content": "Go on."})
            return super().turn()


class Validating(Plain):
    """Never reads `stop_reason`, but parses the answer, and asks once more if that fails."""

    tools = ()
    SCHEMA = declared()["input_schema"] | {"additionalProperties": False}
    options = (("output_config", {"format": {"type": "json_schema", "schema": SCHEMA}}),)
    attempts = 2

    def turn(self):
        for _ in range(self.attempts):
            with suppress(ValueError):
                return json.dumps(json.loads(self.answer(self.send()["content"])))
        return "That was no JSON."


class ValidatingOnce(Validating):
    attempts = 1


class Counting(Plain):
    """Its tool's results depend on the order of the calls."""

    tickets = 0

    def result(self, call):
        self.tickets += 1
        return {"content": str(self.tickets)}


class Relaying(Streamed):
    """Prints each delta as a line of JSON, as for a browser."""

    def extend(self, block, delta):
        super().extend(block, delta)
        if "text" in delta:
            print(json.dumps({"delta": delta["text"]}))

    def show(self, answer):
        print(json.dumps({"done": True}))


class Sdk(Plain):
    def client(self):
        import anthropic

        http_client = anthropic.DefaultHttpxClient(verify=False)  # Certificates are slow to load.
        return anthropic.Anthropic(base_url=self.url, api_key=self.key, http_client=http_client)

    def main(self):
        with self.client() as self.sdk:
            super().main()

    def send(self):
        return self.sdk.messages.create(**self.request()).to_dict()


class SdkStreamed(Sdk):
    def send(self):
        with self.sdk.messages.stream(**self.request()) as stream:
            message = stream.get_final_message()
        content = [block.model_dump(exclude_none=True) for block in message.content]
        return message.to_dict() | {"content": content}


class Runner(Sdk):
    def turn(self):
        import anthropic

        tool = anthropic.beta_tool(count_stock, allowed_callers=["direct", CODE["type"]])
        request = self.request() | {
            "tools": [CODE, tool],
            "stream": self.stream,
            "max_iterations": 100,
        }
        response = self.sdk.beta.messages.tool_runner(**request).until_done().to_dict()
        self.check(response)
        return self.answer(response["content"])


class StreamedRunner(Runner):
    stream = True


class AsyncRunner(Plain):
    def turn(self):
        import asyncio

        response = asyncio.run(self.converse()).to_dict()
        self.check(response)
        return self.answer(response["content"])

    async def converse(self):
        import anthropic

        @anthropic.beta_async_tool(name="count_stock", allowed_callers=[CODE["type"]])
        async def tool(item: str) -> str:
            return count_stock(item)

        http_client = anthropic.DefaultAsyncHttpxClient(verify=False)
        options = {"base_url": self.url, "api_key": self.key, "http_client": http_client}
        async with anthropic.AsyncAnthropic(**options) as sdk:
            request = self.request() | {"tools": [FILTERED_SEARCH, tool], "max_iterations": 100}
            return await sdk.beta.messages.tool_runner(**request).until_done()


if __name__ == "__main__":
    from tests.audit import agents, mistakes

    agent = getattr(mistakes, sys.argv[1], None) or getattr(agents, sys.argv[1])
    agent(os.environ["ANTHROPIC_BASE_URL"], os.environ["ANTHROPIC_API_KEY"]).main()
