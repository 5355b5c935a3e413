"""The Python SDK's tool runner."""

import anthropic
import shop

count_stock = anthropic.beta_tool(shop.count_stock, allowed_callers=shop.CALLERS)
runner = anthropic.Anthropic().beta.messages.tool_runner(
    model=shop.MODEL,
    tools=[shop.CODE_EXECUTION, shop.WEB_SEARCH, count_stock],
    messages=[{"role": "user", "content": shop.QUESTIONS[0]}],
    stream=shop.STREAM,
    **shop.REQUEST,
)
response = runner.until_done()
shop.require(response.stop_reason, "end_turn")
print("".join(block.text for block in response.content if block.type == "text"))
