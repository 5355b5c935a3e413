"""Values that are valid for a JSON Schema: plain guesses, of which a validator keeps the good."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
import orjson

from ptc_emulator.models.improviser import scalars
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.json_schema import BAD_SCHEMA, never_fetch, validator_for

_MOST_ITEMS = 100
_MOST_STEPS = 2000  # A few lines of `$ref` can describe a value of any size.
_ROOT = "urn:ptc-emulator:schema"
_TYPE_HINTS = {
    "object": {"properties", "required", "additionalProperties"},
    "array": {"items", "prefixItems", "minItems"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
# Only a request's own tools are held to the metaschema, so other schemas can be anything.
_UNUSABLE = (*BAD_SCHEMA, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError)

_validator_for = partial(validator_for, validate_formats=True)


def samples(schema: Json, count: int) -> list[Any]:
    """Up to `count` different valid values. None at all if the schema is too hard to guess."""
    root = {key: value for key, value in schema.items() if key not in ("$id", "$schema")}
    try:
        return _Sampler(root).valid(root, count, ())
    except _UNUSABLE:
        return []


class _Sampler:
    """`path` is the `$ref`s being expanded. Meeting one again ends that branch."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._steps = 0

    def valid(self, schema: Json | bool, count: int, path: tuple[str, ...]) -> list[Any]:
        validator = self._validator(schema)
        found: dict[bytes, Any] = {}
        for guess in self._guesses(_as_object(schema), count, path):
            if validator.is_valid(guess):
                found.setdefault(orjson.dumps(guess, option=orjson.OPT_SORT_KEYS), guess)
                if len(found) == count:
                    break
        return list(found.values())

    def _validator(self, part: Json | bool) -> jsonschema_rs.Draft202012Validator:
        """For a part of the schema, whose `$ref`s still mean what they do in the whole."""
        if b'"$ref"' not in orjson.dumps(part):
            return _validator_for(part)
        definitions = {**self._root.get("$defs", {}), "ptc-part": part}
        registry = jsonschema_rs.Registry(
            [(_ROOT, {**self._root, "$defs": definitions})], retriever=never_fetch
        )
        pointer = {"$ref": f"{_ROOT}#/$defs/ptc-part"}
        return _validator_for(pointer, registry=registry)

    def _guesses(self, schema: Json, count: int, path: tuple[str, ...]) -> Iterator[Any]:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise OverflowError
        rest = dict(schema)
        if "const" in schema or "enum" in schema:
            yield from schema.get("enum") or [schema.get("const")]
            return
        yield from rest.pop("examples", ())
        if (default := rest.pop("default", None)) is not None:
            yield default
        if reference := rest.pop("$ref", None):
            if reference not in path:
                target = self._resolve(reference)
                yield from self._guesses(_merged(rest, target), count, (*path, reference))
        elif parts := rest.pop("allOf", None):
            yield from self._guesses(_merged(rest, *parts), count, path)
        elif branches := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            for branch in sorted(branches, key=lambda branch: branch == {"type": "null"}):
                # Spare guesses, since `oneOf` refuses those that suit two branches.
                yield from self._guesses(_merged(rest, branch), count + 2, path)
        else:
            for kind in _types(schema):
                yield from self._of_type(kind, schema, count, path)

    def _of_type(self, kind: str, schema: Json, count: int, path: tuple[str, ...]) -> Iterator[Any]:
        match kind:
            case "object":
                yield from self._objects(schema, count, path)
            case "array":
                yield from self._arrays(schema, count, path)
            case "string":
                yield from scalars.strings(schema, count + 1)
            case "integer" | "number":
                yield from scalars.numbers(schema, count, whole=kind == "integer")
            case "boolean":
                yield from (False, True)
            case _:
                yield None

    def _objects(self, schema: Json, count: int, path: tuple[str, ...]) -> Iterator[Json]:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        others = schema.get("additionalProperties", True)
        missing = min(int(schema.get("minProperties", 0)) - len(properties), _MOST_ITEMS)
        every_name = [*properties, *required, *(f"key{index + 1}" for index in range(missing))]
        # Optional arguments are left out, unless the schema never says which are required.
        for names in (required, every_name) if "required" in schema else (every_name, []):
            columns = {
                name: self.valid(properties.get(name, others), count, path) for name in names
            }
            for row in range(count):
                yield {
                    name: column[row % len(column)] for name, column in columns.items() if column
                }

    def _arrays(self, schema: Json, count: int, path: tuple[str, ...]) -> Iterator[list[Any]]:
        prefix = [self.valid(part, count, path) for part in schema.get("prefixItems", ())]
        shortest = int(schema.get("minItems", 0))
        size = min(max(shortest, len(prefix), 1), int(schema.get("maxItems", _MOST_ITEMS)))
        size = min(size, _MOST_ITEMS)
        item = _merged({}, schema.get("items", True), schema.get("contains", True))
        columns = prefix + [self.valid(item, min(size + count, _MOST_ITEMS), path)] * size
        for row in range(count):
            cells = (each[(row + at) % len(each)] for at, each in enumerate(columns) if each)
            yield list(islice(cells, size))
        yield []

    def _resolve(self, reference: str) -> Any:
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
        return target


def _as_object(schema: Json | bool) -> Json:
    return schema if isinstance(schema, dict) else {} if schema else {"enum": []}


def _types(schema: Json) -> list[str]:
    hinted = [kind for kind, keywords in _TYPE_HINTS.items() if keywords & schema.keys()]
    named = schema.get("type") or [*hinted, "string", "integer"]
    return [named] if isinstance(named, str) else sorted(named, key=lambda kind: kind == "null")


def _merged(base: Json, *parts: Json | bool) -> Json:
    """One schema that asks about as much as all of these do."""
    merged = dict(base)
    for part in parts:
        for keyword, value in _as_object(part).items():
            if keyword not in merged:
                merged[keyword] = value
            elif keyword in ("required", "allOf"):
                merged[keyword] = merged[keyword] + [v for v in value if v not in merged[keyword]]
            elif keyword == "properties":
                earlier = merged[keyword]
                shared = earlier.keys() & value.keys()
                both = {name: {"allOf": [earlier[name], value[name]]} for name in shared}
                merged[keyword] = earlier | value | both
            elif keyword in _LOWER_BOUNDS + _UPPER_BOUNDS:
                merged[keyword] = (max if keyword in _LOWER_BOUNDS else min)(merged[keyword], value)
    return merged
