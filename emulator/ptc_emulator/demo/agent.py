"""An agent with two tools, and bugs for the audit to find. It knows nothing of the emulator."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import anthropic

Json = dict[str, Any]

_DAYS_LATE = {
    "oslo": {"A-17": 2, "A-18": 0},
    "lima": {"B-40": 0, "B-41": 9},
    "pune": {"C-05": 0},
}
_WHEREABOUTS = {"A-17": "waiting for a truck", "B-41": "held at customs"}


def list_orders(arguments: Json) -> str:
    """A warehouse's open orders, as a JSON list of {id, days_late}."""
    orders = _DAYS_LATE.get(arguments["site"], {}).items()
    return json.dumps([{"id": order, "days_late": days} for order, days in orders])


def track_order(arguments: Json) -> str:
    """Where an order is, in a few words."""
    return _WHEREABOUTS.get(arguments["id"], "on its way")


def _declare(function: Callable[[Json], str], parameter: str) -> Json:
    return {
        "name": function.__name__,
        "description": function.__doc__,
        "input_schema": {"type": "object", "properties": {parameter: {"type": "string"}}},
        "allowed_callers": ["code_execution_20260120"],
    }


_FUNCTIONS = {"list_orders": list_orders, "track_order": track_order}
_TOOLS = [
    {"type": "code_execution_20260120", "name": "code_execution"},
    _declare(list_orders, "site"),
    _declare(track_order, "id"),
]


def converse(client: anthropic.Anthropic) -> Iterator[Json]:
    """Yield each message of the conversation as it happens."""
    question = {"type": "text", "text": "Do we have any late orders?"}
    messages: list[Json] = [{"role": "user", "content": [question]}]
    request: Json = {"model": "claude-sonnet-4-6", "max_tokens": 1024, "tools": _TOOLS}
    request["messages"] = messages
    while True:
        yield messages[-1]
        # Older SDKs know of containers only under `beta`.
        response: Json = client.beta.messages.create(**request).to_dict()
        messages.append({"role": "assistant", "content": response["content"]})
        yield messages[-1]
        if response["stop_reason"] != "tool_use":
            return
        request["container"] = response["container"]["id"]
        calls = [block for block in response["content"] if block["type"] == "tool_use"]
        messages.append({"role": "user", "content": [_answer(call) for call in calls]})


def _answer(call: Json) -> Json:
    result = {"type": "tool_result", "tool_use_id": call["id"]}
    try:
        return result | {"content": _FUNCTIONS[call["name"]](call["input"])}
    except (KeyError, TypeError) as error:
        return result | {"content": repr(error), "is_error": True}


def print_answer(client: anthropic.Anthropic) -> None:
    *_, last = converse(client)
    print(*(block["text"] for block in last["content"] if block["type"] == "text"))


if __name__ == "__main__":
    print_answer(anthropic.Anthropic())
