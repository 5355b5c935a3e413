"""LiteLLM's Anthropic-style interface. Its stream is raw bytes, so this agent does not stream."""

import asyncio

import litellm
from shop import CODE_EXECUTION, COUNT_STOCK, MODEL, QUESTIONS, count_stock

messages = []
request = {
    "model": f"anthropic/{MODEL}",
    "max_tokens": 1024,
    "tools": [CODE_EXECUTION, COUNT_STOCK],
}


async def send(content):
    messages.append({"role": "user", "content": content})
    response = await litellm.anthropic.messages.acreate(messages=messages, **request)
    messages.append({"role": "assistant", "content": response["content"]})
    if container := response.get("container"):
        request["container"] = container["id"]
    return response


def answer(call):
    result = count_stock(**call["input"])
    return {"type": "tool_result", "tool_use_id": call["id"], "content": result}


async def main():
    for question in QUESTIONS:
        response = await send(question)
        while response["stop_reason"] == "tool_use":
            calls = [block for block in response["content"] if block["type"] == "tool_use"]
            response = await send([answer(call) for call in calls])
        print(*(block["text"] for block in response["content"] if block["type"] == "text"))


asyncio.run(main())
