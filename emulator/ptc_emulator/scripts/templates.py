"""The Jinja templates in a script's text and inputs.

Jinja is set up for JSON: data comes before methods, nothing is lazy, and no repr is printed.

A template runs on the server's one thread, so its time and the size of its values are limited.
Each loop, call and filter checks the time. Each value is measured as it is made, and an operation
that can multiply a size is measured before it runs.
"""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, MappingView
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from itertools import islice, permutations
from typing import Any, NoReturn, TypeVar, cast

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, nodes, pass_eval_context
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter
from jinja2.utils import Namespace, generate_lorem_ipsum

from ptc_emulator.wire.blocks import Json

T = TypeVar("T")
Variables = Callable[[], Json]  # Called only if there is a template to render.

# Both limits grow with what the conversation has brought, so that a large result can be read.
_MAX_SECONDS = 1  # Of processor time, which a busy machine does not use up.
_MAX_SIZE = 10_000_000  # In characters.
_ITEM_SIZE = 16  # What an item of a list or an object adds to its size.
_MAX_NUMBER_BITS = 14_000  # Python prints no more than 4,300 digits.
# Filters that go through a text in Python, a character or a word at a time.
_BY_CHARACTER = {
    *("groupby", "list", "map", "max", "min", "pprint", "reject", "rejectattr", "select"),
    *("selectattr", "slice", "sort", "title", "unique", "urlencode", "wordcount"),
}
_PERCENT_SPEC = re.compile(r"%(?:\([^)]*\))?([-+ #\d.*]*)")
_SYNTAX = re.compile(r"\{[{%]")
_LONE_EXPRESSION = re.compile(r"\{\{(?!-)((?:(?!\{\{|\}\}).)*)(?<!-)\}\}", re.DOTALL)


class TemplateProblem(ValueError):
    pass


@dataclass(frozen=True)
class WatchedValue:
    """A variable that says when a template reads it."""

    value: Any
    on_read: Callable[[], None]


def check_templates(value: T) -> T:
    _map_templates(value, _compile)
    return value


def render_text(source: str, variables: Variables) -> str:
    return str(_map_templates(source, lambda text: _run(_compile(text), variables())))


def render_input(value: Json, variables: Variables) -> Json:
    """A value that is one expression keeps its type, so a template can give a number."""

    def render(source: str) -> Any:
        lone = _LONE_EXPRESSION.fullmatch(source)
        return _run(_compile(lone[1] if lone else source, is_expression=bool(lone)), variables())

    return dict(_map_templates(value, render))


def check_condition(source: str | bool) -> str | bool:
    if isinstance(source, str):
        _condition(source)
    return source


def holds(condition: str | bool, variables: Variables) -> bool:
    """Whether a step's `when` is true."""
    if isinstance(condition, bool):
        return condition
    expression = _condition(condition)
    return bool(_run(lambda values: bool(expression(values)), variables()))


def literal(text: str) -> str:
    """A template that renders as exactly `text`."""
    if not _SYNTAX.search(text):
        return text
    return re.sub(r"\{+|\r", lambda match: f"{{{{ {match[0]!r} }}}}", text)


def literal_input(value: T) -> T:
    """A copy in which every string renders as itself."""
    return cast(T, _map_templates(value, literal))


def _condition(source: str) -> Callable[[Json], Any]:
    """Compile a `when`, which people write with braces as well as without."""
    lone = _LONE_EXPRESSION.fullmatch(source.strip())
    return _compile(lone[1] if lone else source, is_expression=True)


def _map_templates(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _map_templates(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_templates(item, change) for item in value]
    return change(value) if isinstance(value, str) and _SYNTAX.search(value) else value


@lru_cache(maxsize=4096)
def _compile(source: str, *, is_expression: bool = False) -> Callable[[Json], Any]:
    try:
        if is_expression:
            return _ENVIRONMENT.compile_expression(source, undefined_to_none=False)
        return _ENVIRONMENT.from_string(source).render
    except TemplateSyntaxError as error:
        advice = "" if is_expression else ". For literal braces, use {% raw %}"
        reason = f"{error}{advice}"
    except SyntaxError as error:  # Jinja leaves some mistakes for Python's compiler to find.
        reason = error.msg
    except (RecursionError, MemoryError):
        reason = "it is nested too deeply"
    except Exception as error:  # Such as a number with too many digits.
        reason = str(error)
    raise TemplateProblem(f"not a valid {'expression' if is_expression else 'template'}: {reason}")


def _run(template: Callable[[Json], Any], variables: Json) -> Any:
    """The template's result, as plain JSON values."""
    variables = as_data(variables)
    given = _size(variables)
    token = _BUDGET.set(_Budget(_MAX_SECONDS + given // 1_000_000, _MAX_SIZE + 10 * given))
    try:
        return json.loads(_as_json(as_data(template(variables))).encode())
    except RecursionError:
        raise TemplateProblem("the template failed: it calls or nests too deeply") from None
    except Exception as error:  # A template can raise whatever Python can.
        raise TemplateProblem(f"the template failed: {error}") from None
    finally:
        _BUDGET.reset(token)


# Values


class _Object(dict[Any, Any]):
    _size = 0

    def __repr__(self) -> str:
        return _as_json(self)


class _Array(list[Any]):
    _size = 0

    def __repr__(self) -> str:
        return _as_json(self)


# An error names the type of the value that lacks something.
_Object.__name__, _Array.__name__ = "dict", "list"
_Object.__module__ = _Array.__module__ = "builtins"


def as_data(value: Any) -> Any:
    """The value with its lazy parts listed, in containers that print as JSON and have a size."""
    if type(value) is dict:
        fields = _Object({key: as_data(item) for key, item in value.items()})
        fields._size = sum(map(_size, [*fields, *fields.values()])) + _ITEM_SIZE * len(fields)
        value = fields
    elif type(value) in (list, tuple) or isinstance(value, Iterator | MappingView | range):
        items = _Array()
        for item in value:
            items.append(as_data(item))
            items._size += _size(items[-1]) + _ITEM_SIZE
            _check_limits(items._size)
        value = items
    _check_limits(_size(value))
    return value


def _size(value: Any) -> int:
    """About how many characters it prints as. A part that it holds twice counts twice."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, WatchedValue):
        return _size(value.value)
    if isinstance(value, int):
        return value.bit_length() // 3
    return getattr(value, "_size", 0) if isinstance(value, dict | list) else 0


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_refuse)


def _refuse(value: Any) -> NoReturn:
    if isinstance(value, Undefined):
        str(value)  # Using it raises the error that says what is missing.
    what = value if isinstance(value, float) else f"a {type(value).__name__}"
    raise TypeError(f"{what} is not data")


def _printed(value: Any) -> str:
    if isinstance(value, str):
        return value
    return str(value) if isinstance(value, int | float | None) else _as_json(as_data(value))


def _from_json(text: str) -> Any:
    """Unlike orjson, the standard library keeps an integer of any length."""
    if isinstance(text, Undefined):
        _refuse(text)
    return json.loads(text, parse_constant=lambda name: _refuse(float(name)))


# Limits


@dataclass(slots=True)
class _Budget:
    max_seconds: int
    max_size: int
    printed: int = 0
    started: float = field(default_factory=time.monotonic)
    started_working: float = field(default_factory=time.thread_time)


_BUDGET = ContextVar[_Budget | None]("template_budget", default=None)


def _check_limits(size: float = 0) -> None:
    """Stop a template that is out of time, or that has or is about to make a value of this size."""
    if not (budget := _BUDGET.get()):
        return
    if size > budget.max_size:
        raise TemplateProblem(
            f"a value is too large. The limit is {_MAX_SIZE:,} characters, and less for a list"
        )
    seconds = budget.max_seconds
    may_be_late = time.monotonic() - budget.started > seconds  # This clock is the cheap one.
    if may_be_late and time.thread_time() - budget.started_working > seconds:
        raise TemplateProblem(f"it ran for more than {seconds} s, which is the limit")


def _check_bits(bits: int) -> None:
    if bits > _MAX_NUMBER_BITS:
        raise TemplateProblem("a number is too large. The limit is about 4,000 digits")


def _width_in(spec: str) -> int:
    return sum(int(digits) for digits in re.findall(r"\d{1,20}", spec))


def _percent_size(pattern: str, values: list[Any]) -> int:
    """The most that `pattern % values` could give."""
    size, remaining = 0, iter(values)
    for spec in _PERCENT_SPEC.findall(pattern.replace("%%", "")):
        given_widths = islice(remaining, spec.count("*"))
        size += _width_in(spec) + sum(abs(each) for each in given_widths if isinstance(each, int))
        size += _size(next(remaining, values[-1] if values else ""))  # A dict serves them all.
    return size


class _Formatter(SandboxedFormatter):
    """`str.format`, which measures each field before it writes it."""

    _written = 0

    def format_field(self, value: Any, format_spec: str) -> Any:
        self._written += _size(as_data(value)) + _width_in(format_spec)
        _check_limits(self._written)
        return super().format_field(value, format_spec)


class _Namespace(Namespace):
    def __repr__(self) -> NoReturn:  # Nothing has measured what it holds.
        raise TypeError("a namespace is not data")


def _size_after(name: str, subject: Any, arguments: list[Any]) -> int:  # noqa: C901 - a table
    """The most that a filter or a method could give. Slow ones count as larger than they are."""
    size = _size(subject)
    number = max((abs(each) for each in arguments if isinstance(each, int)), default=0)
    longest = max(map(_size, arguments), default=0)
    text = subject if isinstance(subject, str) else ""
    if isinstance(subject, bytes):
        text = subject.decode("latin-1")
    match name:
        case "center" | "ljust" | "rjust" | "zfill" | "to_bytes":
            return number
        case "batch":  # It pads the last batch only if it is given something to pad with.
            return size + (number * (_ITEM_SIZE + longest) if len(arguments) > 1 else 0)
        case "round":
            return number * _MAX_SIZE // _MAX_NUMBER_BITS
        case "format":
            return _percent_size(text or str(subject), arguments)
        case "expandtabs":
            return text.count("\t") * number
        case "indent":
            return (len(str(subject).splitlines()) + 1) * (number + longest)
        case "tojson":
            return size * max(number, longest) // 4
        case "replace" if not isinstance(subject, bytes):
            pairs = permutations(arguments[:3], 2)  # Keywords may come in any order.
            return max((str(subject).count(str(a)) * _size(b) for a, b in pairs), default=0)
        case "replace" | "translate":
            return size * longest
        case "join":  # The filter's subject is the list, and the method's is the separator.
            return max((_count(subject) * _size(each) for each in arguments), default=0) + (
                len(text) * max(map(_count, arguments), default=0)
            )
        case "wordwrap" | "urlize" | "striptags":  # These take quadratic time.
            return size * (100 + longest)
        case "sum" if any(isinstance(each, list) for each in arguments):
            return size * _count(subject) // 1000
        case _ if name in _BY_CHARACTER:
            return len(text) * _ITEM_SIZE
        case _:
            return 0


def _count(value: Any) -> int:
    return len(value) if isinstance(value, str | bytes | list | dict) else 0


def _limited(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """The filter, with data in and out, and within the limits."""
    start = 1 if hasattr(function, "jinja_pass_arg") else 0  # Jinja may pass its own state first.

    @wraps(function)
    def limited(*args: Any, **kwargs: Any) -> Any:
        values = list(map(as_data, args))
        named = {key: as_data(value) for key, value in kwargs.items()}
        _check_limits(_size_after(name, values[start], [*values[start + 1 :], *named.values()]))
        return as_data(function(*values, **named))

    return limited


def _lipsum(n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:  # noqa: A002
    _check_limits(n * (abs(max) + 1) * 100)  # It is slow.
    return generate_lorem_ipsum(n, html, min, max)


# Jinja


class _Compiler(CodeGenerator):
    """Writes the calls of `_Environment` that Jinja has no hook for."""

    _callee: nodes.Node | None = None
    _only_named: nodes.Node | None = None

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:  # noqa: N802
        self._callee = node.node
        super().visit_Call(node, frame, forward_caller=forward_caller)

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:  # noqa: N802
        """`order.items` is `order["items"]`. Only `order.items()` is the method."""
        if node is self._callee:
            super().visit_Getattr(node, frame)
        else:
            self.visit(nodes.Getitem(node.node, nodes.Const(node.attr), node.ctx), frame)

    def visit_Test(self, node: nodes.Test, frame: Frame) -> None:  # noqa: N802
        """`stderr is defined` does not read `stderr`."""
        if node.name in ("defined", "undefined"):
            self._only_named = node.node
        super().visit_Test(node, frame)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:  # noqa: N802
        self.write("environment.joined(")
        self.visit(nodes.List(node.nodes), frame)
        self.write(")")

    def visit_For(self, node: nodes.For, frame: Frame) -> None:  # noqa: N802
        """Begin each round with a literal, since loading one checks the time."""
        node.body.insert(0, nodes.ExprStmt(nodes.List([])))
        super().visit_For(node, frame)

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        """Pass each variable that is read, and each literal container, through `loaded`."""
        is_loaded = isinstance(node, nodes.List | nodes.Dict) or (
            isinstance(node, nodes.Name | nodes.Tuple)
            and node.ctx == "load"
            and node is not self._only_named
        )
        if is_loaded:
            self.write("environment.loaded(")
        super().visit(node, *args, **kwargs)
        if is_loaded:
            self.write(")")


class _Environment(ImmutableSandboxedEnvironment):
    code_generator_class = _Compiler
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def loaded(self, value: Any) -> Any:
        _check_limits()
        if isinstance(value, WatchedValue):
            value.on_read()
            return value.value
        measured = as_data(value) if type(value) in (dict, list, tuple) else value
        return value if isinstance(value, tuple) else measured  # `%` and keys need a tuple.

    def joined(self, operands: list[Any]) -> str:
        """`~`, which writes its operands as `{{ }}` would."""
        return "".join(map(_printed, operands))

    def concat(self, pieces: Iterable[str]) -> str:
        """Put together the output of a template, a macro or a block."""
        kept, size = [], 0
        for piece in pieces:
            size += len(piece)
            _check_limits(size)
            kept.append(piece)
        return "".join(kept)

    def getitem(self, obj: Any, argument: Any) -> Any:
        value = super().getitem(obj, argument)
        if not callable(value) or isinstance(value, Undefined):
            return value
        if isinstance(obj, dict):
            return self.undefined(obj=obj, name=argument)
        return self.undefined(f"`{argument}` is a method; call it as `{argument}()`")

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if super().wrap_str_format(value) is None:
            return None
        if value.__name__ == "format_map":
            return lambda fields: _Formatter(self).vformat(value.__self__, (), fields)
        return lambda *args, **kwargs: _Formatter(self).vformat(value.__self__, args, kwargs)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(subject := getattr(function, "__self__", None), str | bytes | int):
            _check_limits(
                _size_after(function.__name__, subject, as_data([*args, *kwargs.values()]))
            )
        return as_data(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        match operator, left, right:
            case "**", int(), int():
                _check_bits((abs(left).bit_length() - 1) * right)
            case "*", int(), int():
                _check_bits(left.bit_length() + right.bit_length())
            case ("*", int() as times, repeated) | ("*", repeated, int() as times):
                _check_limits(times * _size(as_data(repeated)))
            case "%", str() | bytes(), _:
                values = as_data(right if isinstance(right, tuple) else [right])
                _check_limits(_size_after("format", left, values))
            case "+", _Array(), _Array():  # A loop may add to a list, so don't measure it again.
                total = _Array([*left, *right])
                total._size = left._size + right._size
                return as_data(total)
        result = super().call_binop(context, operator, left, right)
        _check_limits(_size(result))
        return self.loaded(result)


@pass_eval_context  # This also keeps Jinja from working out `{{ }}` as it compiles, with no limit.
def _finalize(_: object, value: Any) -> str:
    text = _printed(value)
    if budget := _BUDGET.get():  # A macro keeps all of its pieces until it ends.
        budget.printed += len(text)
        _check_limits(budget.printed / 4)
    return text


_ENVIRONMENT = _Environment(
    undefined=StrictUndefined,
    finalize=_finalize,
    optimized=False,
    keep_trailing_newline=True,
    # Claude's Markdown may hold `{#`, and a script has YAML's comments.
    comment_start_string="\0{#",
)
_ENVIRONMENT.filters |= {"fromjson": _from_json, "string": _printed}
_ENVIRONMENT.filters = {name: _limited(name, each) for name, each in _ENVIRONMENT.filters.items()}
_ENVIRONMENT.globals |= {"lipsum": _lipsum, "namespace": _Namespace}
