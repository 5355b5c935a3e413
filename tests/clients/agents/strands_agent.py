"""A Strands agent. It always streams, and Claude calls its tools directly."""

import shop
from strands import Agent, tool
from strands.models.anthropic import AnthropicModel

model = AnthropicModel(
    model_id=shop.MODEL,
    max_tokens=4096,
    params={"thinking": shop.THINKING},
    anthropic_tools=[shop.CODE_EXECUTION, shop.WEB_SEARCH],
)
agent = Agent(model=model, tools=[tool(shop.count_stock)], callback_handler=None)
for question in shop.QUESTIONS:
    result = agent(question)
    shop.require(result.stop_reason, "end_turn")
    print(result)
