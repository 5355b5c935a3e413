"""Whether the input that a script gives a tool fits the tool's schema."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import jsonschema_rs

from ptc_emulator.conversation.toolbox import Tool
from ptc_emulator.journal.lines import excerpt
from ptc_emulator.journal.records import Problem
from ptc_emulator.verdict.events import InputWritten
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.json_schema import validator_for

_OPENING_KEYWORDS = {"additionalProperties", "patternProperties", "unevaluatedProperties", "$ref"}


class InputChecks:
    def __init__(self) -> None:
        self._by_tool = WeakKeyDictionary[Tool, Callable[[Json], str | None]]()

    def mismatch(self, call: InputWritten, step_name: str) -> Problem | None:
        tool = call.tool
        if tool not in self._by_tool:
            self._by_tool[tool] = _checker(tool.schema, list(tool.properties))
        if not (reason := self._by_tool[tool](call.input)):
            return None
        message = (
            f"In {step_name}, {tool.name} gets {excerpt(call.input)}, which does not fit its "
            f"schema: {reason[:300]}. Claude would follow the schema, so update the script."
        )
        return Problem("input_mismatch", message, call.conversation, tool=tool.wire_name)


def _checker(schema: Json, arguments: list[str]) -> Callable[[Json], str | None]:
    """A function that says what is wrong with an input, if anything is."""
    try:
        validator = validator_for(schema)
    except (ValueError, jsonschema_rs.ReferencingError):
        return lambda _: None
    # JSON Schema lets an old name for an optional argument pass, but no tool would read it.
    lists_every_argument = arguments and _OPENING_KEYWORDS.isdisjoint(schema)

    def check(value: Json) -> str | None:
        if lists_every_argument and (unknown := [name for name in value if name not in arguments]):
            return f"it has no argument `{unknown[0]}`, only {', '.join(arguments)}"
        error = next(validator.iter_errors(value), None)
        return error.message if error else None

    return check
