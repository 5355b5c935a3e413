"""Whether the input that a script gives a tool fits the tool's schema."""

from collections.abc import Callable, Iterator
from itertools import chain
from weakref import WeakKeyDictionary

import jsonschema_rs

from ptc_emulator.conversation.toolbox import Tool
from ptc_emulator.journal.lines import excerpt
from ptc_emulator.journal.records import Problem
from ptc_emulator.verdict.events import InputWritten
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.json_schema import validator_for

_OPENING_KEYWORDS = {
    *("additionalProperties", "patternProperties", "unevaluatedProperties", "dependentSchemas"),
    *("$ref", "allOf", "anyOf", "oneOf", "if"),
}


class InputChecks:
    def __init__(self) -> None:
        self._by_tool = WeakKeyDictionary[Tool, Callable[[Json], str | None]]()

    def mismatch(self, call: InputWritten, step_name: str) -> Problem | None:
        tool = call.tool
        if tool not in self._by_tool:
            self._by_tool[tool] = _checker(tool.schema)
        if not (reason := self._by_tool[tool](call.input)):
            return None
        message = (
            f"In {step_name}, {tool.name} gets {excerpt(call.input)}, which does not fit its "
            f"schema: {reason[:300]}. Claude would follow the schema, so update the script."
        )
        return Problem("input_mismatch", message, call.conversation, tool=tool.wire_name)


def _checker(schema: Json) -> Callable[[Json], str | None]:
    """A function that says what is wrong with an input, if anything is."""
    try:
        validator = validator_for(schema)
    except (ValueError, jsonschema_rs.ReferencingError):
        return lambda _: None

    def check(value: Json) -> str | None:
        errors = (error.message for error in validator.iter_errors(value))
        return next(chain(_unlisted_arguments(value, schema, schema), errors), None)

    return check


def _unlisted_arguments(value: object, schema: object, root: Json) -> Iterator[str]:
    """JSON Schema lets an old name for an optional argument pass, but no tool would read it."""
    if not isinstance(value, dict | list):
        return
    plain = _plain(schema, root)
    if isinstance(value, list):
        for item in value:
            yield from _unlisted_arguments(item, plain.get("items"), root)
        return
    listed = plain.get("properties") or {}
    for name, item in value.items():
        if name in listed:
            yield from _unlisted_arguments(item, listed[name], root)
        elif listed and _OPENING_KEYWORDS.isdisjoint(plain):
            yield f"it has no argument `{name}`, only {', '.join(listed)}"


def _plain(schema: object, root: Json) -> Json:
    """The schema behind a nullable one and a reference, which is how pydantic nests a model."""
    if not isinstance(schema, dict):
        return {}
    choices = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    if len(choices) == 1 and isinstance(choices[0], dict) and "properties" not in schema:
        schema = choices[0]
    target = root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"))
    return target if isinstance(target, dict) and "properties" not in schema else schema
