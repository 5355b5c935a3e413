"""Holds an execution to its step's `expect`."""

from difflib import unified_diff
from itertools import islice

from ptc_emulator.journal.events import ExecutionFinished
from ptc_emulator.journal.records import Problem
from ptc_emulator.scripts.format import Expectation, Script
from ptc_emulator.wire.blocks import Json

_MAX_DIFF_LINES, _MAX_LINE_LENGTH = 40, 300
_CONTEXT_LINES, _MAX_COMPARED_LINES = 2, 200


def output_drift(run: ExecutionFinished, script: Script, step: int, index: int) -> Problem | None:
    """`index` says which of the step's executions this is."""
    expected: Expectation = script.steps[step].expect[index]
    actual: Json = {}
    details = []
    if expected.return_code not in (None, run.return_code):
        actual["return_code"] = run.return_code
        details.append(f"It exited with {run.return_code}, not {expected.return_code}.")
        details += run.stderr.strip().splitlines()[-1:]
    if expected.stdout is not None and _lines(expected.stdout) != _lines(run.stdout):
        actual["stdout"] = run.stdout.rstrip() + "\n" if run.stdout.strip() else ""
        details += _diff(_lines(expected.stdout), _lines(run.stdout))
    if not actual:
        return None
    lines = [
        f"The output of {script.step_name(step)} is not what it expects, so later steps may say "
        "what is no longer true.",
        *(line[:_MAX_LINE_LENGTH] for line in details),
    ]
    if not script.is_function:
        lines.append(
            "If it is right, accept it into the script's file with `pytest --ptc-accept-output` "
            "or `ptc-emulator run --accept-output`."
        )
    drift = {"script": script.content_digest, "step": step, "execution": index, "actual": actual}
    return Problem("output_drift", "\n".join(lines), run.conversation, tool=run.tool, drift=drift)


def _lines(text: str) -> list[str]:
    """Without the white space that ends each line and the whole, which editors strip."""
    return [line.rstrip() for line in text.rstrip().split("\n")]


def _diff(expected: list[str], actual: list[str]) -> list[str]:
    """From the first difference, and only so far: diffing takes quadratic time."""
    pairs = zip(expected, actual, strict=False)
    same = next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(expected), len(actual)))
    start = max(same - _CONTEXT_LINES, 0)
    window = slice(start, start + _MAX_COMPARED_LINES)
    diff = unified_diff(expected[window], actual[window], n=_CONTEXT_LINES, lineterm="")
    changes = [
        "..." if line.startswith("@@") else line for line in islice(diff, 3, _MAX_DIFF_LINES)
    ]
    return ["--- expected", f"+++ actual, from line {start + 1}", *changes]
