"""The mildest values that are valid for a JSON Schema.

They are plain guesses, of which a validator keeps the good. An example or a default comes first,
an enum gets its first value, and nothing optional is given. Only strings and numbers vary.
"""

import math
import random
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
import orjson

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
_MOST_REPEATS = 10_000  # In all, while a string is made for a pattern.
_LONGEST_STRING = 10_000
# Names and addresses are those reserved for documentation, since a real tool may act on them.
_FORMATS = {
    "date": "2025-01-{:02}",
    "date-time": "2025-01-{:02}T12:00:00Z",
    "time": "12:{:02}:00Z",
    "duration": "PT{}H",
    "email": "user{}@example.com",
    "idn-email": "user{}@example.com",
    "hostname": "host{}.example.com",
    "ipv4": "192.0.2.{}",
    "ipv6": "2001:db8::{}",
    "uri": "https://example.com/{}",
    "iri": "https://example.com/{}",
    "json-pointer": "/{}",
    "url": "https://example.com/{}",
    "uuid": "00000000-0000-4000-8000-{:012}",
}

_validator_for = partial(validator_for, validate_formats=True)


def samples(schema: Json, count: int, *, in_full: bool = False) -> list[Any]:
    """Up to `count` different valid values. None at all if the schema is too hard to guess.

    `in_full` fills in an object whose schema never says which properties are required.
    """
    root = {key: value for key, value in schema.items() if key not in ("$id", "$schema")}
    try:
        return _Sampler(root, in_full).valid(root, count, ())
    except _UNUSABLE:
        return []


class _Sampler:
    """`path` is the `$ref`s being expanded. Meeting one again ends that branch."""

    def __init__(self, root: Json, in_full: bool) -> None:
        self._root = root
        self._in_full = in_full
        self._steps = 0

    def valid(
        self, schema: Json | bool, count: int, path: tuple[str, ...], *, of_any_kind: bool = False
    ) -> list[Any]:
        """The valid values of the first kind that has any."""
        validator = self._validator(schema)
        found: dict[bytes, Any] = {}
        for kind in self._kinds(_as_object(schema), count, path):
            for guess in filter(validator.is_valid, kind):
                found.setdefault(orjson.dumps(guess, option=orjson.OPT_SORT_KEYS), guess)
                if len(found) == count:
                    break
            if len(found) >= (count if of_any_kind else 1):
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

    def _kinds(self, schema: Json, count: int, path: tuple[str, ...]) -> Iterator[Iterable[Any]]:
        """Groups of guesses, the mildest first. Those in a group differ only in free values."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise OverflowError
        if schema.get("default", "") is None and not self._in_full:
            yield [None]  # How a schema that requires every property says that one is optional.
        rest = dict(schema)
        if reference := rest.pop("$ref", None):
            if reference not in path:
                target = self._resolve(reference)
                yield from self._kinds(_merged(rest, target), count, (*path, reference))
        elif parts := rest.pop("allOf", None):
            yield from self._kinds(_merged(rest, *parts), count, path)
        elif "enum" not in rest and (
            branches := rest.pop("anyOf", None) or rest.pop("oneOf", None)
        ):
            for branch in sorted(branches, key=lambda branch: branch == {"type": "null"}):
                # Spare guesses, since `oneOf` refuses those that suit two branches.
                yield from self._kinds(_merged(rest, branch), count + 2, path)
        else:
            examples, choices = schema.get("examples", ()), schema.get("enum")
            choices = [schema["const"]] if "const" in schema else choices
            if choices is None and all(map(is_string_or_number, examples)):
                yield examples
            default = [] if schema.get("default") is None else [schema["default"]]
            yield from ([each] for each in (*examples, *default, *(choices or ())))
            for kind in _types(schema) if choices is None else ():
                yield from self._of_type(kind, schema, count, path)

    def _of_type(
        self, kind: str, schema: Json, count: int, path: tuple[str, ...]
    ) -> Iterable[Iterable[Any]]:
        match kind:
            case "object":
                return self._objects(schema, count, path)
            case "array":
                return self._arrays(schema, count, path), [[]]
            case "string":
                return _strings(schema, count + 1)
            case "integer" | "number":
                return [_numbers(schema, count, whole=kind == "integer")]
            case "boolean":
                return [False], [True]
            case _:
                return [[None]]

    def _objects(self, schema: Json, count: int, path: tuple[str, ...]) -> Iterator[list[Json]]:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        others = schema.get("additionalProperties", True)
        fewest = min(int(schema.get("minProperties", 0)), _MOST_ITEMS)
        spare = [f"key{index + 1}" for index in range(fewest - len(properties))]
        every_name = list(dict.fromkeys([*required, *properties, *spare]))
        attempts = [every_name[: max(fewest, len(required))], every_name]
        for names in attempts[::-1] if self._in_full and "required" not in schema else attempts:
            columns = {
                name: self.valid(properties.get(name, others), count, path) for name in names
            }
            yield [
                {name: column[row % len(column)] for name, column in columns.items() if column}
                for row in range(count)
            ]

    def _arrays(self, schema: Json, count: int, path: tuple[str, ...]) -> Iterator[list[Any]]:
        prefix = [self.valid(part, count, path) for part in schema.get("prefixItems", ())]
        shortest = int(schema.get("minItems", 0))
        size = min(max(shortest, len(prefix), 1), int(schema.get("maxItems", _MOST_ITEMS)))
        size = min(size, _MOST_ITEMS)
        item = _merged({}, schema.get("items", True), schema.get("contains", True))
        items = self.valid(item, min(size + count, _MOST_ITEMS), path)
        if schema.get("uniqueItems") and len(items) < size:
            items, count = self.valid(item, size, path, of_any_kind=True), 1
        columns = prefix + [items] * size
        for row in range(count):
            cells = (each[(row + at) % len(each)] for at, each in enumerate(columns) if each)
            yield list(islice(cells, size))

    def _resolve(self, reference: str) -> Any:
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
        return target


def is_string_or_number(value: object) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool)


def _strings(schema: Json, count: int) -> Iterator[Iterable[str]]:
    shortest = min(int(schema.get("minLength", 0)), _LONGEST_STRING)
    longest = int(schema.get("maxLength", _LONGEST_STRING))
    numbers = range(1, count + 1)
    if template := _FORMATS.get(schema.get("format", "")):
        yield map(template.format, numbers)
    yield (f"example-{n}".ljust(shortest, "x")[-longest:] if longest else "" for n in numbers)
    if "pattern" in schema:
        for repeats in dict.fromkeys((3, 1, 0, shortest, *range(min(shortest, 40)))):
            texts = (_matching(schema["pattern"], _PlainChance(n, repeats)) for n in range(count))
            yield (text.ljust(shortest, "x") for text in texts)


def _matching(pattern: str, chance: random.Random) -> str:
    from rstr.xeger import Xeger

    # JavaScript's spellings of a letter and of a named group, which Python lacks.
    pattern = re.sub(r"\(\?<(?=\w)", "(?P<", pattern.replace(r"\p{L}", r"\w"))
    try:
        with warnings.catch_warnings(action="ignore"):
            return Xeger(chance).xeger(pattern)
    except re.error:
        return ""


class _PlainChance(random.Random):
    """Steers rstr to letters and digits, to a pattern's first alternative, and to a given length.

    Left to chance it would write `*`, `;` and `..` into the input of a real tool.
    """

    def __new__(cls, *_: int) -> "_PlainChance":
        return super().__new__(cls)

    def __init__(self, variant: int, repeats: int) -> None:
        super().__init__(variant)
        self._variant, self._repeats, self._spent = variant, repeats, 0

    def choice(self, options: Sequence[Any]) -> Any:  # type: ignore[override]
        if not isinstance(options[0], str):
            return options[0]
        plain = sorted(filter(str.isalnum, options), key=lambda each: (each.isdigit(), each))
        return plain[self._variant % len(plain)] if plain else min(options)

    def randint(self, a: int, b: int) -> int:
        self._spent += (repeats := max(a, min(self._repeats, b)))
        if self._spent > _MOST_REPEATS:
            raise OverflowError
        return repeats


def _numbers(schema: Json, count: int, *, whole: bool) -> Iterator[float]:
    lows = [_exact(schema[key]) for key in ("minimum", "exclusiveMinimum") if key in schema]
    highs = [_exact(schema[key]) for key in ("maximum", "exclusiveMaximum") if key in schema]
    step = _exact(schema.get("multipleOf", 1))
    step = Fraction(step.numerator) if whole else step
    nearest = math.ceil(min([max([Fraction(1), *lows]), *highs]) / step)
    reach = range(count + 2)
    guesses = [(nearest + sign * distance) * step for sign in (1, -1) for distance in reach]
    if lows and highs:
        guesses += [max(lows) + (min(highs) - max(lows)) / (2 + each) for each in reach]
    for guess in guesses:
        yield int(guess) if guess.denominator == 1 and abs(guess) < 2**63 else float(guess)


def _exact(number: float) -> Fraction:
    return Fraction(str(number))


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
