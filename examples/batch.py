"""A batch over many items: twelve lookups in one round trip, and one line for Claude to read."""

import json

import anthropic

REVENUE = {f"store-{number:02}": 1000 + 137 * number % 900 for number in range(1, 13)}


@anthropic.beta_tool(allowed_callers=["code_execution_20260120"])
def list_stores() -> str:
    """The ids of all stores, as a JSON list."""
    return json.dumps(list(REVENUE))


@anthropic.beta_tool(allowed_callers=["code_execution_20260120"])
def get_revenue(store: str) -> str:
    """A store's revenue last week, in whole euros."""
    return str(REVENUE[store])


def ask(question: str) -> str:
    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        tools=[
            {"type": "code_execution_20260120", "name": "code_execution"},
            list_stores,
            get_revenue,
        ],
        messages=[{"role": "user", "content": question}],
    )
    return runner.until_done().content[-1].text


if __name__ == "__main__":
    print(ask("Which store had the highest revenue?"))
