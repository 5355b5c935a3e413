"""Python that calls tools: one after another, then all at once.

A request reaches the code only as a `repr` or as a function's name, so its text is never run.
"""

from collections.abc import Mapping
from pprint import pformat
from textwrap import indent

from ptc_emulator.wire.blocks import Json

_WIDTH = 88
_PRINTED_LENGTH = 200


def program(inputs: Mapping[str, list[Json]], taken: set[str]) -> str:
    """`inputs` has three for each function. `taken` is every function's name, called or not."""
    gather, show, result, results = (
        _unused(name, taken) for name in ("gather", "print", "result", "results")
    )
    lines = ["from asyncio import gather" + ("" if gather == "gather" else f" as {gather}")]
    if show != "print":
        lines.append(f"from builtins import print as {show}")

    lines += ["", "# One at a time: the code is suspended until the agent answers each call."]
    for function, (first, *_) in inputs.items():
        lines.append(f"{result} = await {_call(function, first)}")
        lines.append(f"{show}({function + ':'!r}, {result}[:{_PRINTED_LENGTH}])")

    together = slice(1, 3 if len(inputs) == 1 else 2)
    calls = [_call(function, each) for function, some in inputs.items() for each in some[together]]
    lines += ["", "# All at once: the agent gets these calls in one response."]
    lines += [f"{results} = await {gather}(", *(indent(f"{call},", "    ") for call in calls), ")"]
    lines.append(f"for {result} in {results}:")
    lines.append(f"    {show}('gathered:', {result}[:{_PRINTED_LENGTH}])")
    return "\n".join(lines) + "\n"


def _call(function: str, arguments: Json) -> str:
    literal = pformat(arguments, width=_WIDTH - len(function), sort_dicts=False)
    return (
        f"{function}(\n{indent(literal, '    ')}\n)"
        if "\n" in literal
        else f"{function}({literal})"
    )


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name
