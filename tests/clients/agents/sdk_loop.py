"""The Python SDK, with a loop of one's own."""

import anthropic
from shop import CODE_EXECUTION, COUNT_STOCK, MODEL, QUESTIONS, STREAM, count_stock

client = anthropic.Anthropic()
messages = []
request = {"model": MODEL, "max_tokens": 1024, "tools": [CODE_EXECUTION, COUNT_STOCK]}


def send(content):
    messages.append({"role": "user", "content": content})
    if STREAM:
        with client.messages.stream(messages=messages, **request) as stream:
            response = stream.get_final_message()
    else:
        response = client.messages.create(messages=messages, **request)
    messages.append({"role": "assistant", "content": response.content})
    if response.container:
        request["container"] = response.container.id
    return response


for question in QUESTIONS:
    response = send(question)
    while response.stop_reason == "tool_use":
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": count_stock(**call.input)}
            for call in response.content
            if call.type == "tool_use"
        ]
        response = send(results)
    print(*(block.text for block in response.content if block.type == "text"))
