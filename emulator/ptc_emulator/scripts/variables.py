"""What a step can read of its conversation, and how its code gets such values."""

import shlex

import orjson

from ptc_emulator.conversation.results import newest_execution, newest_results, readable_result
from ptc_emulator.conversation.transcript import Transcript
from ptc_emulator.scripts.templates import TemplateProblem
from ptc_emulator.wire.blocks import Json

_MAX_EXPORTED_BYTES = 100_000  # Linux starts no program if a variable holds 128 KiB.


def template_variables(transcript: Transcript, attempt: int) -> Json:
    return {
        "user": latest_prompt(transcript),
        "attempt": attempt,
        "results": [readable_result(block) for block in newest_results(transcript)],
        **(newest_execution(transcript) or {}),
    }


def latest_prompt(transcript: Transcript, before: int | None = None) -> str:
    """The text of the latest user message that has any. `before` is an index in `seen`."""
    seen, texts, message = transcript.seen, [], -1
    for index in reversed(range(len(seen) if before is None else before)):
        entry = seen[index]
        if entry.message < message:
            break
        if entry.role == "user" and entry.block["type"] == "text":
            texts.append(entry.block["text"])
            message = entry.message
    return "\n".join(reversed(texts))


def _python_assignments(values: Json) -> str:
    """The `repr` of a JSON value is a literal on one line, whatever the value holds."""
    return "".join(f"{name} = {value!r}\n" for name, value in values.items())


def _bash_assignments(values: Json) -> str:
    lines = []
    for name, value in values.items():
        text = value if isinstance(value, str) else orjson.dumps(value).decode()
        if "\0" in text:
            raise TemplateProblem(f"`{name}` holds a NUL character, which no shell variable can")
        export = "export " if len(text.encode()) <= _MAX_EXPORTED_BYTES else ""
        lines.append(f"{export}{name}={shlex.quote(text)}\n")
    return "".join(lines)


ASSIGNMENTS = {"code": _python_assignments, "bash": _bash_assignments}
