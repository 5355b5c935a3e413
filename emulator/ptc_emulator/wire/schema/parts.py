"""Shorthand for pydantic's core schemas, and the pieces that recur."""

from pydantic_core import CoreSchema
from pydantic_core import core_schema as core

Fields = dict[str, CoreSchema]

# Labels of union arms that the real API leaves out of an error's path.
HIDDEN_LABELS = ("<string>", "<list>")

STRING = core.str_schema(strict=True)
INTEGER = core.int_schema(strict=True)
NUMBER = core.float_schema(strict=True)
BOOLEAN = core.bool_schema(strict=True)
OBJECT = core.dict_schema(strict=True)
ANYTHING = core.any_schema()
nullable = core.nullable_schema


def array(items: CoreSchema = ANYTHING, most: int | None = None) -> CoreSchema:
    return core.list_schema(items, strict=True, max_length=most, fail_fast=True)


def one_of(*values: str) -> CoreSchema:
    return core.literal_schema(list(values))


def matching(pattern: str) -> CoreSchema:
    return core.str_schema(strict=True, pattern=pattern)


def text(most: int | None = None) -> CoreSchema:
    """A string that is not empty."""
    return core.str_schema(strict=True, min_length=1, max_length=most)


def at_least(least: int) -> CoreSchema:
    return core.int_schema(strict=True, ge=least)


def shape(required: Fields, optional: Fields | None = None, *, closed: bool = True) -> CoreSchema:
    fields = {name: core.typed_dict_field(schema) for name, schema in required.items()}
    for name, schema in (optional or {}).items():
        fields[name] = core.typed_dict_field(schema, required=False)
    return core.typed_dict_schema(fields, extra_behavior="forbid" if closed else "ignore")


def typed(required: Fields | None = None, **optional: CoreSchema) -> CoreSchema:
    """One arm of `by_type`, which has already checked its `type`."""
    return shape(required or {}, {"type": ANYTHING, **optional})


def by_type(**arms: CoreSchema) -> CoreSchema:
    return core.tagged_union_schema(dict(arms), discriminator="type")


def string_or(items: CoreSchema, most: int | None = None) -> CoreSchema:
    arms = zip((STRING, array(items, most)), HIDDEN_LABELS, strict=True)
    return core.union_schema(list(arms), mode="left_to_right")


def worded(schema: CoreSchema, message: str) -> CoreSchema:
    return core.custom_error_schema(schema, "worded", custom_error_message=message)


def record(required: Fields, optional: Fields | None = None, *, closed: bool = True) -> CoreSchema:
    """A `shape` that has the real API's other wording for a value that is no object."""
    is_object = worded(OBJECT, "Input does not match the expected shape.")
    return core.chain_schema([is_object, shape(required, optional, closed=closed)])


CACHE_CONTROL = nullable(by_type(ephemeral=shape({}, {"ttl": one_of("5m", "1h")}, closed=False)))
MAYBE_STRING = nullable(STRING)
MAYBE_INTEGER = nullable(INTEGER)
MAYBE_OBJECT = nullable(OBJECT)
CITATIONS = nullable(shape({}, {"enabled": BOOLEAN}))
STRINGS = array(STRING)
MCP_TOOL = shape({"name": STRING, "input_schema": OBJECT}, {"description": MAYBE_STRING})


def cacheable(required: Fields | None = None, **optional: CoreSchema) -> CoreSchema:
    return typed(required, cache_control=CACHE_CONTROL, **optional)
