"""Request bodies made from the SDK's types: together they hold every field and every variant."""

import collections.abc
import os
import types
import typing

import pydantic
import typing_extensions

# The types say `str` for these, but the API asks for more.
_TEXT_BY_FIELD = {"id": "srvtoolu_1", "tool_use_id": "srvtoolu_1", "inference_geo": "us"}
_PLAIN = {int: 50_000, float: 1.0, bool: True, object: "anything", type(None): None}


def samples(annotation, field=""):
    """Values of a type. The first is the simplest, and each other one varies a single thing."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return [value for arm in arguments for value in samples(arm, field)]
    if origin is typing.Annotated:
        return samples(arguments[0], field)
    if origin is typing.Literal:
        return list(arguments)
    if origin is typing.IO or annotation is os.PathLike:
        return []  # The SDK sends a file as a string, which is among the other arms.
    if origin is dict:
        return [{"type": "object"} if field == "input_schema" else {}] + [
            {"type": "object", "key": value} if field == "input_schema" else {"key": value}
            for value in samples(arguments[1], field)
        ]
    if origin is not None and issubclass(origin, collections.abc.Iterable):
        return [[value] for value in samples(arguments[0], field)]
    if annotation is str:
        return [_TEXT_BY_FIELD.get(field, "text")]
    return [_PLAIN[annotation]] if annotation in _PLAIN else _objects(annotation)


def _objects(cls):
    hints, required = _fields(cls)
    values = {name: samples(hint, name) for name, hint in hints.items()}
    simplest = {name: values[name][0] for name in required}
    return [simplest] + [simplest | {name: value} for name in values for value in values[name]]


def _fields(cls):
    if issubclass(cls, pydantic.BaseModel):  # A response's block, which agents send back as it is.
        fields = {info.alias or name: info for name, info in cls.model_fields.items()}
        hints = {name: info.annotation for name, info in fields.items()}
        return hints, [name for name, info in fields.items() if info.is_required()]
    marked = typing_extensions.get_type_hints(cls, include_extras=True)
    required = [name for name, hint in marked.items() if typing.get_origin(hint) is typing.Required]
    return typing_extensions.get_type_hints(cls), required
