"""The Python SDK's tool runner."""

import anthropic
from shop import CODE_EXECUTION, MODEL, QUESTIONS, STREAM, count_stock

(question,) = QUESTIONS
runner = anthropic.Anthropic().beta.messages.tool_runner(
    model=MODEL,
    max_tokens=1024,
    tools=[
        CODE_EXECUTION,
        anthropic.beta_tool(count_stock, allowed_callers=[CODE_EXECUTION["type"]]),
    ],
    messages=[{"role": "user", "content": question}],
    stream=STREAM,
)
print(*(block.text for block in runner.until_done().content if block.type == "text"))
