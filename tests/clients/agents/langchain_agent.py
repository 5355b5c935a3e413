"""A LangChain agent. `--cache` adds prompt caching, and `--direct` keeps its tool from code."""

import sys

import shop
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_anthropic import ChatAnthropic, middleware

# The version of the code tool that every langchain-anthropic since 1.3.0 knows.
CODE_EXECUTION = {"type": "code_execution_20250825", "name": "code_execution"}

callers = ["direct"] if "--direct" in sys.argv else ["direct", CODE_EXECUTION["type"]]
layers = [middleware.AnthropicPromptCachingMiddleware()] if "--cache" in sys.argv else []
if hasattr(middleware, "AnthropicPauseTurnMiddleware"):
    layers.append(middleware.AnthropicPauseTurnMiddleware())

count_stock = tool(shop.count_stock, extras={"allowed_callers": callers})
agent = create_agent(
    ChatAnthropic(
        model=shop.MODEL, streaming=shop.STREAM, reuse_last_container=True, **shop.REQUEST
    ),
    tools=[CODE_EXECUTION, shop.WEB_SEARCH, count_stock],
    middleware=layers,
)

messages = []
for question in shop.QUESTIONS:
    messages = agent.invoke({"messages": [*messages, ("user", question)]})["messages"]
    shop.require(messages[-1].response_metadata.get("stop_reason"), "end_turn")
    print(messages[-1].text)
