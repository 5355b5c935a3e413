"""LiteLLM's Anthropic-style interface."""

import asyncio
import json

import litellm
from shop import CODE_EXECUTION, COUNT_STOCK, MODEL, QUESTIONS, STREAM, count_stock

messages = []
request = {
    "model": f"anthropic/{MODEL}",
    "max_tokens": 1024,
    "tools": [CODE_EXECUTION, COUNT_STOCK],
    "stream": STREAM,
}


async def collect(stream):
    """The stream is raw server-sent events, so putting the message together is up to us."""
    lines = b"".join([chunk async for chunk in stream]).splitlines()
    events = (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))
    message, partial_json = next(events)["message"], ""
    blocks = message["content"]
    for event in events:
        match event:
            case {"type": "content_block_start", "content_block": block}:
                blocks.append(block)
            case {"delta": {"type": "text_delta", "text": text}}:
                blocks[-1]["text"] += text
            case {"delta": {"type": "input_json_delta", "partial_json": piece}}:
                partial_json += piece
            case {"type": "content_block_stop"} if partial_json:
                blocks[-1]["input"], partial_json = json.loads(partial_json), ""
            case {"type": "message_delta", "delta": delta}:
                message |= delta
    return message


async def send(content):
    messages.append({"role": "user", "content": content})
    response = await litellm.anthropic.messages.acreate(messages=messages, **request)
    if STREAM:
        response = await collect(response)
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
