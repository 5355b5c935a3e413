"""Filtering a large log: the code reads 20,000 lines, and Claude reads four."""

import anthropic

LOG = [
    f"{number} ERROR disk full" if number % 4500 == 0 else f"{number} INFO request served"
    for number in range(1, 20_001)
]


@anthropic.beta_tool(allowed_callers=["code_execution_20260120"])
def fetch_log(server: str) -> str:
    """A server's log, one entry to a line."""
    return "\n".join(LOG)


def ask(question: str) -> str:
    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        tools=[{"type": "code_execution_20260120", "name": "code_execution"}, fetch_log],
        messages=[{"role": "user", "content": question}],
    )
    return runner.until_done().content[-1].text


if __name__ == "__main__":
    print(ask("Are there errors in the log of web-1?"))
