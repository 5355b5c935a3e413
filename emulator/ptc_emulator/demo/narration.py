"""A conversation's messages, told for a terminal."""

import json
from itertools import groupby
from textwrap import indent
from typing import Any

import click
from pygments import highlight
from pygments.formatters import TerminalFormatter
from pygments.lexers import PythonLexer

Json = dict[str, Any]


def show(message: Json) -> None:
    for kind, blocks in groupby(message["content"], lambda block: block["type"]):
        heading, colour, lines = _describe(message["role"], kind, list(blocks))
        click.secho(f"\n{heading}", fg=colour, bold=True)
        click.echo(indent("\n".join(lines).rstrip(), "    "))


def _describe(role: str, kind: str, blocks: list[Json]) -> tuple[str, str, list[str]]:
    match kind:
        case "server_tool_use":
            code = "".join(block["input"]["code"] for block in blocks)
            coloured = highlight(code, PythonLexer(), TerminalFormatter())
            return "Claude's code", "magenta", [coloured]
        case "tool_use":
            calls = [f"{block['name']}({json.dumps(block['input'])})" for block in blocks]
            return "The code is suspended, waiting for", "yellow", calls
        case "tool_result":
            results = [block["content"] for block in blocks]
            return "The agent resumes it with", "cyan", results
        case "code_execution_tool_result":
            output = [block["content"]["stdout"] + block["content"]["stderr"] for block in blocks]
            return "The code has finished. Claude sees only what it printed", "green", output
        case _:
            speaker = ("User", "cyan") if role == "user" else ("Claude", "magenta")
            return *speaker, [block["text"] for block in blocks]
