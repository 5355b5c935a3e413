"""A Pydantic AI agent. Its function tools have no `allowed_callers`, so Claude calls them directly.

`--extra-body` writes the definitions by hand, so that code can call them. `--thread` keeps the
history on the server.
"""

import sys

import shop
from pydantic_ai import Agent, CodeExecutionTool
from pydantic_ai.capabilities import NativeTool, WebSearch

settings = {"max_tokens": 4096, "anthropic_thinking": shop.THINKING}
if "--extra-body" in sys.argv:
    settings["extra_body"] = {"tools": [shop.CODE_EXECUTION, shop.WEB_SEARCH, shop.COUNT_STOCK]}
if "--thread" in sys.argv:
    settings["anthropic_previous_message_id"] = "auto"

agent = Agent(
    f"anthropic:{shop.MODEL}",
    tools=[shop.count_stock],
    capabilities=[NativeTool(CodeExecutionTool()), WebSearch()],
    model_settings=settings,
)


async def drain(context, events):
    async for _ in events:
        pass


history = []
for question in shop.QUESTIONS:
    handler = drain if shop.STREAM else None
    result = agent.run_sync(question, message_history=history, event_stream_handler=handler)
    history = result.all_messages()
    shop.require(result.response.finish_reason, "stop")
    print(result.output)
