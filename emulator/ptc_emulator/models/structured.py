"""Whether the real API, which holds output to a schema, could have sent a scripted value."""

from collections.abc import Iterator
from typing import Any

import orjson

from ptc_emulator.rules.json_schemas import subschemas
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.json_schema import BAD_SCHEMA, validator_for

_NOT_ENFORCED = ("minLength", "maxLength")


def text_mismatch(text: str, schema: Json) -> str | None:
    """Why the text is not JSON that fits the schema, or None if it is."""
    try:
        return value_mismatch(orjson.loads(text), schema)
    except orjson.JSONDecodeError as error:
        return f"it is not JSON ({error})"


def value_mismatch(value: Any, schema: Json) -> str | None:
    """Why the value does not fit the schema, or None if it does.

    The real API does not guarantee the case of an `enum` or `const` string, so any case fits.
    """
    try:
        validator = validator_for(schema, validate_formats=True)
    except BAD_SCHEMA:
        return None  # Only with a rule turned off.
    if validator.is_valid(value):
        return None
    spellings = {choice.casefold(): choice for choice in _choices(schema)}
    for error in validator.iter_errors(_respelt(value, spellings)):
        if error.schema_path[-1] not in _NOT_ENFORCED:
            place = ".".join(map(str, error.instance_path))
            return f"at `{place}`, {error.message}" if place else error.message
    return None


def _choices(root: Json) -> Iterator[str]:
    for _, schema in subschemas(root):
        choices = (*schema.get("enum", ()), schema.get("const"))
        yield from (choice for choice in choices if isinstance(choice, str))


def _respelt(value: Any, spellings: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _respelt(each, spellings) for key, each in value.items()}
    if isinstance(value, list):
        return [_respelt(each, spellings) for each in value]
    return spellings.get(value.casefold(), value) if isinstance(value, str) else value
