"""A chain of the `llm` library. It always streams. `--code` leaves web search out."""

import sys

import llm
import shop
from llm_anthropic import CodeExecution, WebSearch

search = [] if "--code" in sys.argv else [WebSearch()]
tools = [CodeExecution(), *search, shop.count_stock]
conversation = llm.get_model(f"anthropic/{shop.MODEL}").conversation(tools=tools)
for question in shop.QUESTIONS:
    text = conversation.chain(question, options={"max_tokens": 4096, "thinking": True}).text()
    shop.require(conversation.responses[-1].json()["stop_reason"], "end_turn")
    print(text)
