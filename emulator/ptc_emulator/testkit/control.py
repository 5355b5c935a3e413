"""One request to the control API. Each has its own connection, so any thread may send one."""

import json
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from ptc_emulator.testkit.process import EmulatorError

_CONNECTIONS: dict[str, type[HTTPConnection]] = {"http": HTTPConnection, "https": HTTPSConnection}
_TIMEOUT_SECONDS = 120


class NoAnswer(Exception):
    """Nothing is at the URL, or something that is not an emulator."""


def send(method: str, url: str, api_key: str, body: object = None) -> dict[str, Any]:
    """The answer's JSON. Raises `NoAnswer`, or `EmulatorError` if the request is refused."""
    __tracebackhide__ = True
    try:
        content = json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise EmulatorError(f"this can't be sent as JSON: {error}") from None
    with _as_no_answer(), closing(_connection_to(url)) as connection:
        return _answer(
            _request(connection, method, url, api_key, None if body is None else content)
        )


def listen(url: str, api_key: str) -> tuple[socket.socket, HTTPResponse]:
    """Post to a route that answers with an endless stream. Shutting the socket down ends it."""
    with _as_no_answer(), ExitStack() as on_failure:
        connection = on_failure.enter_context(closing(_connection_to(url)))
        connection.connect()
        line = connection.sock
        response = _request(connection, "POST", url, api_key, None)
        if response.status != HTTPStatus.OK:
            raise NoAnswer(_answer(response))
        line.settimeout(None)
        on_failure.pop_all()
    return line, response


@contextmanager
def _as_no_answer() -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException, ValueError) as error:
        raise NoAnswer(error) from None


def _connection_to(url: str) -> HTTPConnection:
    parts = urlsplit(url)
    if parts.scheme not in _CONNECTIONS:
        raise NoAnswer("the URL must start with http:// or https://")
    return _CONNECTIONS[parts.scheme](parts.netloc, timeout=_TIMEOUT_SECONDS)


def _request(
    connection: HTTPConnection, method: str, url: str, api_key: str, content: bytes | None
) -> HTTPResponse:
    headers = {"x-api-key": api_key, "content-type": "application/json"}
    connection.request(
        method, urlsplit(url)._replace(scheme="", netloc="").geturl(), content, headers
    )
    return connection.getresponse()


def _answer(response: HTTPResponse) -> dict[str, Any]:
    __tracebackhide__ = True
    answer: dict[str, Any] = json.load(response)
    if response.status >= HTTPStatus.BAD_REQUEST:
        raise EmulatorError(answer.get("error", {}).get("message", answer))
    return answer
