"""LiteLLM's OpenAI-style interface. `--search` leaves code execution out."""

import json
import sys

import litellm
import shop

function = {
    "name": shop.COUNT_STOCK["name"],
    "description": shop.COUNT_STOCK["description"],
    "parameters": shop.COUNT_STOCK["input_schema"],
}
tool = {"type": "function", "function": function}
if "--search" in sys.argv:
    tools = [shop.WEB_SEARCH, tool]
else:
    tools = [shop.CODE_EXECUTION, shop.WEB_SEARCH, tool | {"allowed_callers": shop.CALLERS}]

messages = []
request = {"model": f"anthropic/{shop.MODEL}", "max_tokens": 4096, "tools": tools}


def send(*new_messages):
    messages.extend(new_messages)
    response = litellm.completion(messages=messages, stream=shop.STREAM, **request)
    if shop.STREAM:
        response = litellm.stream_chunk_builder(list(response))
    (choice,) = response.choices
    messages.append(choice.message)
    fields = choice.message.provider_specific_fields or {}
    if container := fields.get("container"):
        request["container"] = container["id"]
    return send() if fields.get("stop_reason") == "pause_turn" else choice


def answer(call):
    result = shop.result_for(json.loads(call.function.arguments))
    return {"role": "tool", "tool_call_id": call.id, "content": result["content"]}


for question in shop.QUESTIONS:
    choice = send({"role": "user", "content": question})
    while choice.finish_reason == "tool_calls":
        # Calls of server tools are listed too.
        calls = [each for each in choice.message.tool_calls if each.function.name == "count_stock"]
        choice = send(*map(answer, calls))
    shop.require(choice.finish_reason, "stop")
    print(choice.message.content)
