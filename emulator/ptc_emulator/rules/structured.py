"""Rules about the schemas that the API compiles, and the questions that they ask of a schema."""

import re
from collections.abc import Iterator
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import jsonschema_rs

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.toolbox import Toolbox
from ptc_emulator.rules.catalog import Violation
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.json_schema import validator_for

_MAX_TOOLS, _MAX_OPTIONALS, _MAX_UNIONS = 20, 24, 16

_UNSUPPORTED_REGEX = re.compile(r"\(\?<?[=!]|\\[1-9bB]")
_PLAIN_POINTER = re.compile(r"#/[^~%]+")  # Without escapes.
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_UNSUPPORTED_KEYWORDS = {
    "integer": _BOUNDS,
    "number": _BOUNDS,
    "array": {"maxItems", "uniqueItems", "contains", "minContains", "maxContains"},
    "object": {"minProperties", "maxProperties", "patternProperties", "propertyNames"},
}
_FORMATS = {
    "date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid",
}  # fmt: skip
_SAY_THE_TYPE = {"type", "$ref", "anyOf", "allOf", "oneOf", "enum", "const"}


def output_format_violations(request: Request) -> Iterator[Violation]:
    if not request.output_format:
        return
    schema = request.output_format["schema"]
    field = "output_format" if request.body.get("output_format") else "output_config.format"
    if not is_valid_schema(schema):
        yield Violation("format-schema-invalid", path=f"{field}.schema")
        return
    yield from complexity_violations(request.toolbox, schema)
    yield from grammar_violations(f"{field}.schema", schema)
    if request.transcript.is_prefilled:
        yield Violation("format-with-prefill")


def complexity_violations(toolbox: Toolbox, *more: Json) -> Iterator[Violation]:
    """The limits on the strict tools' schemas and `more`, all counted together."""
    counts = [
        _count_parameters(pointer, schema)
        for root in (*filter(is_valid_schema, (tool.schema for tool in toolbox.strict)), *more)
        for pointer, schema in subschemas(root)
    ]
    optionals, unions = sum(each[0] for each in counts), sum(each[1] for each in counts)
    if len(toolbox.strict) > _MAX_TOOLS:
        yield Violation("strict-too-complex", count=len(toolbox.strict))
    if unions > _MAX_UNIONS:
        yield Violation("strict-too-complex/unions", count=unions)
    if optionals > _MAX_OPTIONALS:
        yield Violation("strict-too-complex/optionals", count=optionals)
    # The compiler gives up before these limits are passed, if one object reaches either.
    if any(each[0] == _MAX_OPTIONALS or each[1] == _MAX_UNIONS for each in counts):
        yield Violation("strict-too-complex/one-object")


def _count_parameters(pointer: str, schema: Json) -> tuple[int, int]:
    """An object's optional properties, and its unions, which don't count inside definitions."""
    properties = schema.get("properties", {})
    optionals = len(properties.keys() - schema.get("required", ()))
    if pointer.startswith(("#/$defs/", "#/definitions/")):
        return optionals, 0
    members = (member for member in properties.values() if isinstance(member, dict))
    return optionals, sum("anyOf" in each or isinstance(each.get("type"), list) for each in members)


def grammar_violations(path: str, root: Json) -> Iterator[Violation]:
    """What a valid schema may not use, if the model's output is to be held to it."""
    if cycle := reference_cycle(root):
        yield Violation("strict-recursive", path=path, cycle=" -> ".join(cycle))
    schemas = dict(subschemas(root))
    for schema in schemas.values():
        types = schema.get("type", [])
        for kind in [types] if isinstance(types, str) else types:
            yield from _keyword_violations(path, kind, schema)
    for schema in schemas.values():
        reference = schema.get("$ref", "#")
        if not reference.startswith("#"):
            yield Violation("strict-keyword/remote", path=path, reference=reference)
        elif _PLAIN_POINTER.fullmatch(reference) and reference not in schemas:
            yield Violation("strict-keyword/dangling", path=path, reference=reference)
        yield from _form_violations(path, schema)


def _keyword_violations(path: str, kind: str, schema: Json) -> Iterator[Violation]:
    if kind == "object" and (extra := schema.get("additionalProperties")) is not False:
        cause = "" if extra is None else "/value"
        value = "true" if extra is True else "object"
        yield Violation(f"strict-open-object{cause}", path=path, value=value)
    if names := sorted(schema.keys() & _UNSUPPORTED_KEYWORDS.get(kind, ())):
        cause = "/several" if names[1:] else ""
        yield Violation(f"strict-keyword{cause}", path=path, type=kind, names=", ".join(names))
    if kind == "array" and schema.get("minItems", 0) > 1:
        yield Violation("strict-keyword/min-items", path=path)
    if kind == "string" and schema.get("format", "date") not in _FORMATS:
        yield Violation("strict-keyword/format", path=path, format=schema["format"])
    if _UNSUPPORTED_REGEX.search(schema.get("pattern", "").replace("\\\\", "")):
        yield Violation("strict-regex", pattern=schema["pattern"])


def _form_violations(path: str, schema: Json) -> Iterator[Violation]:
    values, types = schema.get("enum", ()), schema.get("type")
    if "oneOf" in schema:
        yield Violation("strict-keyword/one-of", path=path)
    elif "not" in schema:
        yield Violation("strict-keyword/not", path=path)
    elif True in schema.get("properties", {}).values():
        yield Violation("strict-untyped/boolean", path=path)
    elif not schema:
        yield Violation("strict-untyped/empty", path=path)
    elif _SAY_THE_TYPE.isdisjoint(schema):
        yield Violation("strict-untyped", path=path, schema=schema)
    elif any(isinstance(value, dict | list) for value in values):
        yield Violation("strict-enum/complex", path=path)
    elif values and isinstance(types, list) and len(types) > 1:
        yield Violation("strict-enum", path=path, value=values[0], types=types)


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
