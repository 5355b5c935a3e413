"""Stopping at the first success: the regions after the healthy one are never asked."""

import anthropic

HEALTH = {"us-east": "down", "eu-west": "healthy", "ap-south": "healthy"}


@anthropic.beta_tool(allowed_callers=["code_execution_20260120"])
def check_health(region: str) -> str:
    """Whether a region is `healthy` or `down`."""
    return HEALTH[region]


def ask(question: str) -> str:
    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        tools=[{"type": "code_execution_20260120", "name": "code_execution"}, check_health],
        messages=[{"role": "user", "content": question}],
    )
    return runner.until_done().content[-1].text


if __name__ == "__main__":
    print(ask("Find a healthy region among us-east, eu-west and ap-south."))
