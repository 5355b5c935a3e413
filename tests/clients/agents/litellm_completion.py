"""LiteLLM's OpenAI-style interface. `--search` offers web search in place of code execution."""

import json
import sys

import litellm
from shop import CODE_EXECUTION, COUNT_STOCK, MODEL, QUESTIONS, STREAM, WEB_SEARCH, count_stock

function = {
    "name": COUNT_STOCK["name"],
    "description": COUNT_STOCK["description"],
    "parameters": COUNT_STOCK["input_schema"],
}
tool = {"type": "function", "function": function}
if "--search" in sys.argv:
    tools = [WEB_SEARCH, tool]
else:
    tools = [CODE_EXECUTION, tool | {"allowed_callers": COUNT_STOCK["allowed_callers"]}]

messages = []
request = {"model": f"anthropic/{MODEL}", "max_tokens": 1024, "tools": tools, "stream": STREAM}


def send(*new_messages):
    messages.extend(new_messages)
    response = litellm.completion(messages=messages, **request)
    if STREAM:
        response = litellm.stream_chunk_builder(list(response))
    message = response.choices[0].message
    messages.append(message)
    if container := (message.provider_specific_fields or {}).get("container"):
        request["container"] = container["id"]
    return message


def answers(message):
    return [
        {
            "role": "tool",
            "tool_call_id": call.id,
            "content": count_stock(**json.loads(call.function.arguments)),
        }
        for call in message.tool_calls or []
        if call.function.name == "count_stock"  # Calls of server tools are listed here too.
    ]


for question in QUESTIONS:
    message = send({"role": "user", "content": question})
    while results := answers(message):
        message = send(*results)
    print(message.content)
