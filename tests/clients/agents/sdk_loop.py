"""The Python SDK, with a loop of one's own."""

import anthropic
import shop

client = anthropic.Anthropic()
messages = []
tools = [shop.CODE_EXECUTION, shop.WEB_SEARCH, shop.COUNT_STOCK]
request = {"model": shop.MODEL, "tools": tools, "messages": messages, **shop.REQUEST}


def send():
    if shop.STREAM:
        with client.messages.stream(**request) as stream:
            response = stream.get_final_message()
    else:
        response = client.messages.create(**request)
    if response.content:
        messages.append({"role": "assistant", "content": response.content})
    if response.container:
        request["container"] = response.container.id
    return response


for question in shop.QUESTIONS:
    messages.append({"role": "user", "content": question})
    while (response := send()).stop_reason in ("tool_use", "pause_turn"):
        if results := [
            {"type": "tool_result", "tool_use_id": call.id, **shop.result_for(call.input)}
            for call in response.content
            if call.type == "tool_use"
        ]:
            messages.append({"role": "user", "content": results})
    shop.require(response.stop_reason, "end_turn")
    print("".join(block.text for block in response.content if block.type == "text"))
