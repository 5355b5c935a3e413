"""Python that calls tools: one after another, or all at once.

A request reaches the code only as a `repr` or as a function's name, so its text is never run.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pprint import pformat
from textwrap import indent

from ptc_emulator.wire.blocks import Json

_WIDTH = 88
_PRINTED_LENGTH = 200
_IN_TURN = "# One at a time: the code is suspended until the agent answers each call."
_AT_ONCE = "# All at once: the agent gets these calls in one response."

FunctionCall = tuple[str, Json]  # A function's name, and its argument.


def program(rounds: Iterable[Sequence[FunctionCall]], taken: set[str]) -> str:
    """Makes the calls of each round at once. `taken` is every function's name, called or not."""
    gather, show, result, results = (
        _unused(name, taken) for name in ("gather", "print", "result", "results")
    )
    lines = ["from asyncio import gather" + ("" if gather == "gather" else f" as {gather}")]
    if show != "print":
        lines.append(f"from builtins import print as {show}")
    for alone, group in groupby(rounds, key=lambda calls: len(calls) == 1):
        lines += ["", _IN_TURN if alone else _AT_ONCE]
        for calls in group:
            written = [_call(*call) for call in calls]
            if alone:
                lines.append(f"{result} = await {written[0]}")
                lines.append(f"{show}({calls[0][0] + ':'!r}, {result}[:{_PRINTED_LENGTH}])")
            else:
                arguments = (indent(f"{call},", "    ") for call in written)
                lines += [f"{results} = await {gather}(", *arguments, ")"]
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
