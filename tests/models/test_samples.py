"""Arguments that the improviser makes up are valid, and found whenever a schema is a usual one."""

import datetime
import enum
import uuid
from typing import Annotated, Literal

import jsonschema_rs
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptc_emulator.models.improviser.samples import samples

PATTERNS = [
    r"^[A-Z]{2}-\d{4}$",
    r"^(red|green)(,(red|green))*$",
    r"^\+?[1-9]\d{1,14}$",
    r"^[^\s@]+@[^\s@]+\.[a-z]{2,}$",
    r"^#(?:[0-9a-f]{3}){1,2}$",
    r"^(?<year>\d{4})/[^/].$",
    r"^[а-я]+$",  # noqa: RUF001
]
FORMATS = [
    "date",
    "date-time",
    "time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uri",
    "uuid",
]
small, names = st.integers(0, 4), st.text(max_size=5)


# Each strategy builds only schemas that some value satisfies.
@st.composite
def numbers(draw):
    kind, low = draw(st.sampled_from(["integer", "number"])), draw(st.integers(-(10**6), 10**6))
    step = draw(st.sampled_from([None, 3, 10, 0.5, 0.25]))
    width = draw(st.integers(21, 99) if step or kind == "integer" else st.floats(0.01, 9))
    keywords = {
        draw(st.sampled_from(["minimum", "exclusiveMinimum"])): low,
        draw(st.sampled_from(["maximum", "exclusiveMaximum"])): low + width,
        "multipleOf": step,
    }
    kept = {key: value for key, value in keywords.items() if value and draw(st.booleans())}
    return {"type": kind, **kept}


@st.composite
def objects(draw, members):
    properties = draw(st.dictionaries(names, members, max_size=4))
    required = [name for name in properties if draw(st.booleans())]
    extras = {"required": required, "additionalProperties": False, "minProperties": len(properties)}
    kept = {key: value for key, value in extras.items() if draw(st.booleans())}
    return {"type": "object", "properties": properties, **kept}


def arrays(items, least, spare):
    return {"type": "array", "items": items, "minItems": least, "maxItems": least + spare}


def lengths(least, spare):
    return {"type": "string", "minLength": least, "maxLength": least + spare}


leaves = st.one_of(
    numbers(),
    st.builds(lengths, st.integers(0, 40), small),
    st.sampled_from([{"type": "string", "pattern": each} for each in PATTERNS]),
    st.sampled_from([{"type": "string", "format": each} for each in FORMATS]),
    st.lists(names | small | st.none(), min_size=1, max_size=3).map(lambda some: {"enum": some}),
    names.map(lambda value: {"const": value}),
    st.sampled_from([True, {}, {"type": "boolean"}, {"type": ["null", "integer"]}]),
    st.just({"type": "integer", "default": "not a number"}),
    st.just({"$ref": "#/$defs/tree"}),
    small.map(lambda n: arrays({"type": "integer"}, n, 0) | {"uniqueItems": True}),
)
schemas = st.recursive(
    leaves,
    lambda inner: st.one_of(
        objects(inner),
        st.builds(arrays, inner, small, small),
        st.lists(inner, min_size=1, max_size=3).map(lambda some: {"anyOf": some}),
        st.lists(inner, min_size=1, max_size=3).map(
            lambda some: {"type": "array", "prefixItems": some, "minItems": len(some)}
        ),
        inner.map(lambda one: {"allOf": [one, {"description": "Wrapped."}]}),
    ),
    max_leaves=8,
)
TREE = {
    "type": "object",
    "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/tree"}}},
    "required": ["children"],
}


def assert_solved(schema):
    validator = jsonschema_rs.Draft202012Validator(schema, validate_formats=True)
    found = samples(schema, 3)
    assert found
    for value in found:
        validator.validate(value)
    return found


@settings(max_examples=300)
@given(objects(schemas))
def test_every_satisfiable_schema_gets_valid_arguments(schema):
    assert_solved(schema | {"$defs": {"tree": TREE}})


def shape(value):
    """The value, with each string and number blanked."""
    if isinstance(value, dict):
        return {name: shape(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(shape, value))
    return value if value is None or isinstance(value, bool) else "free"


@settings(max_examples=100)
@given(objects(schemas))
def test_the_arguments_for_one_schema_differ_only_in_strings_and_numbers(schema):
    first, *others = map(shape, samples(schema | {"$defs": {"tree": TREE}}, 3))
    assert all(each == first for each in others)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"^.{3}$", ["AAA", "BBB"]),
        (r"^[^/]{2}\.(log|db)$", ["AA.log", "BB.log"]),
        (r"^(list|delete)$", ["list"]),
        (r"^[a-z0-9-]+$", ["example-1", "example-2"]),
    ],
)
def test_a_pattern_gets_plain_letters_and_its_first_alternative(pattern, expected):
    assert samples({"type": "string", "pattern": pattern}, 2) == expected


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    born: datetime.date


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friend: "Dog | None"


class Booking(pydantic.BaseModel):
    id: uuid.UUID
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    dog: Dog
    size: enum.Enum("Size", {"S": "s", "L": "l"})
    nights: Annotated[int, pydantic.Field(gt=2, le=30)]
    tags: Annotated[set[str], pydantic.Field(min_length=2)]
    where: tuple[float, float]
    prices: dict[str, int]


def test_what_pydantic_describes_it_accepts():
    found = assert_solved(Booking.model_json_schema())
    assert len({Booking.model_validate(value).id for value in found}) == 3


def test_examples_and_defaults_come_first_and_optional_arguments_are_left_out():
    properties = {"city": {"examples": ["Oslo"]}, "days": {"default": 7}, "force": {}}
    schema = {"properties": properties, "required": ["city", "days"]}
    assert samples(schema, 1) == [{"city": "Oslo", "days": 7}]


def test_a_default_of_null_is_used_where_it_is_valid():
    properties = {
        "delete_id": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
        "site": {"type": "string", "default": None},
    }
    schema = {"properties": properties, "required": list(properties)}
    assert samples(schema, 1) == [{"delete_id": None, "site": "example-1"}]


def doubling(levels):
    def level(n):
        below = {"$ref": f"#/$defs/{n + 1}"}
        return {"properties": {"a": below, "b": below}, "required": ["a", "b"]}

    return {"$ref": "#/$defs/0", "$defs": {str(n): level(n) for n in range(levels)} | {"40": {}}}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 5, "maximum": 4},
        {"type": "string", "minLength": 10**9},
        {"type": "array", "minItems": 10**9},
        {"type": "string", "pattern": "^(a{9999}){9999}$"},
        {"$ref": "#/$defs/missing"},
        {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]},
        {"type": "object", "properties": 5},
        doubling(40),
    ],
)
def test_an_impossible_or_enormous_schema_gets_nothing(schema):
    assert samples(schema, 3) == []
