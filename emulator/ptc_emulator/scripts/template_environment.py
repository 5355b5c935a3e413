"""Jinja, set up for JSON: data comes before methods, nothing is lazy, and no repr is printed."""

import json
from collections.abc import Callable, Iterator, MappingView
from functools import wraps
from typing import Any, NoReturn

import orjson
from jinja2 import StrictUndefined, Undefined, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_refuse)


def as_data(value: Any) -> Any:
    """The value with its lazy parts listed, in containers that print as JSON."""
    if type(value) is dict:
        return _Object({key: as_data(item) for key, item in value.items()})
    if type(value) in (list, tuple) or isinstance(value, Iterator | MappingView | range):
        return _Array(map(as_data, value))
    return value


class _Object(dict[Any, Any]):
    def __repr__(self) -> str:
        return as_json(self)


class _Array(list[Any]):
    def __repr__(self) -> str:
        return as_json(self)


def _refuse(value: Any) -> NoReturn:
    str(value)  # An undefined value says what is missing only when it is used.
    raise TypeError(f"a {type(value).__name__} is not data")


def _printed(value: Any) -> Any:
    return value if isinstance(value, str | int | float | None) else as_json(value)


def _eager(function: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(function)(lambda *args, **kwargs: as_data(function(*map(as_data, args), **kwargs)))


class _Compiler(CodeGenerator):
    """`order.items` is `order["items"]`. Only `order.items()` is the method.

    `~` writes its operands as `{{ }}` would.
    """

    _callee: nodes.Node | None = None

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:  # noqa: N802
        self._callee = node.node
        super().visit_Call(node, frame, forward_caller=forward_caller)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:  # noqa: N802
        self.write("str_join(map(environment.finalize, ")
        self.visit(nodes.List(node.nodes), frame)
        self.write("))")

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:  # noqa: N802
        if node is self._callee:
            super().visit_Getattr(node, frame)
        else:
            self.visit(nodes.Getitem(node.node, nodes.Const(node.attr), node.ctx), frame)


class _Environment(ImmutableSandboxedEnvironment):
    code_generator_class = _Compiler

    def getitem(self, obj: Any, argument: Any) -> Any:
        value = super().getitem(obj, argument)
        if not callable(value) or isinstance(value, Undefined):
            return value
        if isinstance(obj, dict):
            return self.undefined(obj=obj, name=argument)
        return self.undefined(f"`{argument}` is a method; call it as `{argument}()`")

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return as_data(super().call(context, function, *args, **kwargs))


# An error names the type of the value that lacks something.
_Object.__name__, _Array.__name__ = "dict", "list"
_Object.__module__ = _Array.__module__ = "builtins"

ENVIRONMENT = _Environment(
    undefined=StrictUndefined,
    finalize=_printed,
    optimized=False,
    keep_trailing_newline=True,
    # Claude's Markdown may hold `{#`, and a script has YAML's comments.
    comment_start_string="\0{#",
)
ENVIRONMENT.filters["fromjson"] = orjson.loads
ENVIRONMENT.filters["string"] = lambda value: str(_printed(value))
ENVIRONMENT.filters |= {name: _eager(each) for name, each in ENVIRONMENT.filters.items()}
