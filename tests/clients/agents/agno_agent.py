"""An Agno agent. It is given no stop reason. `--search` leaves code execution out."""

import sys

import shop
from agno.agent import Agent
from agno.models.anthropic import Claude

code = [] if "--search" in sys.argv else [shop.CODE_EXECUTION]
agent = Agent(
    model=Claude(id=shop.MODEL, **shop.REQUEST),
    tools=[*code, shop.WEB_SEARCH, shop.count_stock],
    telemetry=False,
)
if shop.STREAM:
    *_, result = agent.run(shop.QUESTIONS[0], stream=True, yield_run_output=True)
else:
    result = agent.run(shop.QUESTIONS[0])
shop.require(getattr(result, "status", result), "COMPLETED")  # A failed stream ends in an event.
print(result.content)
