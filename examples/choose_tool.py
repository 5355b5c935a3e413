"""Choosing a tool from an earlier result: a file's size decides how it is read."""

import json

import anthropic

FILES = {"report.txt": "Sales rose by 4%.\n" + "The details follow.\n" * 5000}


@anthropic.beta_tool(allowed_callers=["code_execution_20260120"])
def get_file_info(path: str) -> str:
    """A JSON object with the file's `size` in characters."""
    return json.dumps({"size": len(FILES[path])})


@anthropic.beta_tool(allowed_callers=["code_execution_20260120"])
def read_file(path: str) -> str:
    """The whole text of a file."""
    return FILES[path]


@anthropic.beta_tool(allowed_callers=["code_execution_20260120"])
def read_summary(path: str) -> str:
    """The first line of a file."""
    return FILES[path].partition("\n")[0]


def ask(question: str) -> str:
    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        tools=[
            {"type": "code_execution_20260120", "name": "code_execution"},
            get_file_info,
            read_file,
            read_summary,
        ],
        messages=[{"role": "user", "content": question}],
    )
    return runner.until_done().content[-1].text


if __name__ == "__main__":
    print(ask("What does report.txt say?"))
