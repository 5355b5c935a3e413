"""The functions through which code calls tools."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ptc_runtime.calls import Switchboard
from ptc_runtime.protocol import check_input

_encode = json.JSONEncoder(allow_nan=False, ensure_ascii=False).encode


class Stubs:
    """Keeps a namespace supplied with the tools of the current cell, and with no others."""

    def __init__(self, namespace: dict[str, Any], switchboard: Switchboard) -> None:
        self._namespace = namespace
        self._switchboard = switchboard
        self._defined: dict[str, object] = {}
        self._tools: set[str] = set()

    def define(self, stubs: Mapping[str, tuple[str, Sequence[str]]]) -> None:
        for identifier, stub in self._defined.items():
            if self._namespace.get(identifier) is stub:
                del self._namespace[identifier]
        self._tools = {tool for tool, _ in stubs.values()}
        self._switchboard.mistakes.tools = {name: tool for name, (tool, _) in stubs.items()}
        self._defined = {name: self._stub(name, *spec) for name, spec in stubs.items()}
        self._namespace.update(self._defined)

    def _stub(
        self, identifier: str, tool: str, parameters: Sequence[str]
    ) -> Callable[..., Awaitable[object]]:
        async def stub(*args: object, **kwargs: object) -> object:
            if tool not in self._tools:  # Code kept it under another name.
                raise NameError(f"name {identifier!r} is not defined")
            if len(args) == 1 and isinstance(args[0], dict) and not kwargs:
                return await self._switchboard.call(tool, _to_json(args[0]))
            self._switchboard.mistakes.loose_call(tool)
            arguments = _bind(identifier, parameters, args, kwargs)
            return _decoded(await self._switchboard.call(tool, _to_json(arguments)))

        stub.__name__ = stub.__qualname__ = identifier
        return stub


def _bind(
    identifier: str, parameters: Sequence[str], args: Sequence[object], kwargs: dict[str, object]
) -> dict[str, object]:
    if len(args) > len(parameters):
        raise TypeError(
            f"{identifier}() takes one dict, or at most {len(parameters)} positional "
            f"argument(s), but got {len(args)}"
        )
    positional = dict(zip(parameters, args, strict=False))
    if repeated := positional.keys() & kwargs.keys():
        raise TypeError(f"{identifier}() got multiple values for argument {min(repeated)!r}")
    return positional | kwargs


def _to_json(arguments: dict[Any, Any]) -> str:
    try:
        text = _encode(arguments)
    except (TypeError, ValueError) as error:
        vars(error).pop("__notes__", None)  # Python 3.14 adds some. The real container's does not.
        raise
    check_input(json.loads(text))  # The same check as the host's, where code can still catch it.
    return text


def _decoded(text: str) -> object:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
