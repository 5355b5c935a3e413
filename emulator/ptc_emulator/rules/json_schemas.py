"""Questions about a JSON Schema that several rules ask."""

from collections.abc import Iterator
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import jsonschema_rs

from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.json_schema import validator_for

_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS_OR_LISTS = (
    "items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not",
)  # fmt: skip


def is_valid_schema(schema: Json) -> bool:
    """By draft 2020-12, whatever the schema's own `$schema` says."""
    return _metaschema().is_valid(schema)


def subschemas(schema: Json, pointer: str = "#") -> Iterator[tuple[str, Json]]:
    """The schema and every schema in it, each with its JSON pointer. `$ref`s are not followed."""
    yield pointer, schema
    for step, child in _children(schema):
        yield from subschemas(child, f"{pointer}/{step}")


def reference_cycle(root: Json) -> list[str]:
    """The names of definitions that lead back to themselves, starting and ending with the same."""
    leads_to: dict[str, list[str]] = {}
    schemas = dict(subschemas(root))
    waiting = ["#"]
    while waiting:
        pointer = waiting.pop()
        if pointer in leads_to or pointer not in schemas:
            continue
        leads_to[pointer] = [
            f"{pointer}/{step}"
            for step, _ in _children(schemas[pointer])
            if not step.startswith(("$defs/", "definitions/"))
        ]
        if "$ref" in schemas[pointer]:
            leads_to[pointer].append(str(schemas[pointer]["$ref"]))
        waiting += leads_to[pointer]
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError as error:
        cycle = error.args[1][:0:-1]
        targets = {schemas[pointer].get("$ref") for pointer in cycle}
        names = [pointer.rpartition("/")[2] for pointer in cycle if pointer in targets]
        return names + names[:1]
    return []


def _children(schema: Json) -> list[tuple[str, Json]]:
    children: list[tuple[str, Any]] = []
    for keyword, value in schema.items():
        if keyword in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            children += [(f"{keyword}/{name}", child) for name, child in value.items()]
        elif keyword in _SCHEMAS_OR_LISTS and isinstance(value, list):
            children += [(f"{keyword}/{index}", child) for index, child in enumerate(value)]
        elif keyword in _SCHEMAS_OR_LISTS:
            children.append((keyword, value))
    return [(step, child) for step, child in children if isinstance(child, dict)]


@cache
def _metaschema() -> jsonschema_rs.Draft202012Validator:
    return validator_for({"$ref": "https://json-schema.org/draft/2020-12/schema"})
