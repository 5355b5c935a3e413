"""A Pydantic AI agent.

`--search` offers web search, which code calls by default. `--thread` keeps the history on the
server.
"""

import sys

from pydantic_ai import Agent, CodeExecutionTool
from pydantic_ai.capabilities import NativeTool, WebSearch
from shop import CODE_EXECUTION, COUNT_STOCK, MODEL, QUESTIONS, STREAM, count_stock

settings = {"max_tokens": 1024}
if "--search" in sys.argv:
    capability = WebSearch()
else:
    capability = NativeTool(CodeExecutionTool())
    # A function tool has no `allowed_callers` here, so the definitions are written by hand.
    settings["extra_body"] = {"tools": [CODE_EXECUTION, COUNT_STOCK]}
if "--thread" in sys.argv:
    settings["anthropic_previous_message_id"] = "auto"

agent = Agent(
    f"anthropic:{MODEL}", tools=[count_stock], capabilities=[capability], model_settings=settings
)


async def drain(context, events):
    async for _ in events:
        pass


history = []
for question in QUESTIONS:
    handler = drain if STREAM else None
    result = agent.run_sync(question, message_history=history, event_stream_handler=handler)
    history = result.all_messages()
    print(result.output)
