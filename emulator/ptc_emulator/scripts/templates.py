"""The Jinja templates in a script's text and inputs. Jinja is imported at the first one."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

import orjson

from ptc_emulator.wire.blocks import Json

T = TypeVar("T")

_SYNTAX = re.compile(r"\{[{%]")
_LONE_EXPRESSION = re.compile(r"\{\{(?!-)((?:(?!\{\{|\}\}).)*)(?<!-)\}\}", re.DOTALL)


class TemplateProblem(ValueError):
    pass


def check_templates(value: T) -> T:
    _map_templates(value, _compile)
    return value


def render_text(source: str, variables: Callable[[], Json]) -> str:
    return str(_map_templates(source, lambda text: _run(_compile(text), variables())))


def render_input(value: Json, variables: Callable[[], Json]) -> Json:
    """A value that is one expression keeps its type, so a template can give a number."""

    def render(source: str) -> Any:
        lone = _LONE_EXPRESSION.fullmatch(source)
        return _run(_compile(lone[1] if lone else source, is_expression=bool(lone)), variables())

    return dict(_map_templates(value, render))


def check_condition(source: str | bool) -> str | bool:
    if isinstance(source, str):
        _condition(source)
    return source


def holds(condition: str | bool, variables: Callable[[], Json]) -> bool:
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
    """People write it with braces as well as without."""
    lone = _LONE_EXPRESSION.fullmatch(source.strip())
    return _compile(lone[1] if lone else source, is_expression=True)


def _map_templates(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _map_templates(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_templates(item, change) for item in value]
    return change(value) if isinstance(value, str) and _SYNTAX.search(value) else value


def _run(template: Callable[[Json], Any], variables: Json) -> Any:
    from ptc_emulator.scripts.template_environment import as_data, as_json

    try:
        return orjson.loads(as_json(template(as_data(variables))))
    except Exception as error:  # A template can raise whatever Python can.
        raise TemplateProblem(f"the template failed: {error}") from None


@lru_cache(maxsize=4096)
def _compile(source: str, *, is_expression: bool = False) -> Callable[[Json], Any]:
    from jinja2 import TemplateSyntaxError

    from ptc_emulator.scripts.template_environment import ENVIRONMENT

    try:
        if is_expression:
            return ENVIRONMENT.compile_expression(source, undefined_to_none=False)
        return ENVIRONMENT.from_string(source).render
    except (TemplateSyntaxError, RecursionError) as error:
        if is_expression:
            raise TemplateProblem(f"not a valid expression: {error}") from None
        raise TemplateProblem(
            f"not a valid template: {error}. For literal braces, use {{% raw %}}"
        ) from None
