"""Inspect's tool loop. Claude calls its tools directly. `--search` leaves code execution out."""

import asyncio
import sys

import shop
from inspect_ai.model import ChatMessageUser, GenerateConfig, get_model
from inspect_ai.tool import ToolDef, code_execution, web_search


async def count_stock(item: str) -> str:
    return shop.count_stock(item)


async def main():
    config = GenerateConfig(max_tokens=4096, reasoning_effort="high", max_retries=2)
    model = get_model(f"anthropic/{shop.MODEL}", config=config, streaming=shop.STREAM)
    own = ToolDef(count_stock, description=shop.count_stock.__doc__, parameters={"item": "A part."})
    code = [] if "--search" in sys.argv else [code_execution(providers={"python": False})]
    tools = [*code, web_search("anthropic"), own]
    messages = []
    for question in shop.QUESTIONS:
        messages.append(ChatMessageUser(content=question))
        new_messages, output = await model.generate_loop(messages, tools)
        messages += new_messages
        shop.require(output.stop_reason, "stop")
        print(output.completion)


asyncio.run(main())
