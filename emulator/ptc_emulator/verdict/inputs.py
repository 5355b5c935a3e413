"""Whether the input that a script gives a tool fits the tool's schema."""

from collections.abc import Iterator
from itertools import chain

from ptc_emulator.journal.lines import excerpt
from ptc_emulator.journal.records import Problem
from ptc_emulator.verdict.events import InputWritten
from ptc_emulator.wire.blocks import Json

_OPENING_KEYWORDS = {
    *("additionalProperties", "patternProperties", "unevaluatedProperties", "dependentSchemas"),
    *("$ref", "allOf", "anyOf", "oneOf", "if"),
}


def input_mismatch(call: InputWritten, step_name: str) -> Problem | None:
    tool = call.tool
    if tool.validator is None:
        return None
    unlisted = _unlisted_arguments(call.input, tool.schema, tool.schema)
    errors = (error.message for error in tool.validator.iter_errors(call.input))
    if not (reason := next(chain(unlisted, errors), None)):
        return None
    message = (
        f"In {step_name}, {tool.name} gets {excerpt(call.input)}, which does not fit its "
        f"schema: {reason[:300]}. Claude would follow the schema, so update the script."
    )
    return Problem("input_mismatch", message, call.conversation, tool=tool.wire_name)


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
