"""A LangChain agent. `--cache` adds the prompt caching middleware."""

import sys

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from shop import MODEL, QUESTIONS, STREAM, count_stock

# The version of the code tool that every langchain-anthropic since 1.3.0 knows.
CODE_EXECUTION = {"type": "code_execution_20250825", "name": "code_execution"}

agent = create_agent(
    ChatAnthropic(model=MODEL, max_tokens=1024, streaming=STREAM, reuse_last_container=True),
    tools=[CODE_EXECUTION, tool(count_stock, extras={"allowed_callers": [CODE_EXECUTION["type"]]})],
    middleware=[AnthropicPromptCachingMiddleware()] if "--cache" in sys.argv else [],
)

messages = []
for question in QUESTIONS:
    messages = agent.invoke({"messages": [*messages, ("user", question)]})["messages"]
    print(messages[-1].text)
