"""One request to the control API. Each has its own connection, so any thread may send one."""

import json
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from ptc_emulator.testkit.process import EmulatorError

_CONNECTIONS = {"http": HTTPConnection, "https": HTTPSConnection}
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
    try:
        parts = urlsplit(url)
        if parts.scheme not in _CONNECTIONS:
            raise NoAnswer("the URL must start with http:// or https://")
        connection = _CONNECTIONS[parts.scheme](parts.netloc, timeout=_TIMEOUT_SECONDS)
        with closing(connection):
            headers = {"x-api-key": api_key, "content-type": "application/json"}
            target = parts._replace(scheme="", netloc="").geturl()
            connection.request(method, target, None if body is None else content, headers)
            response = connection.getresponse()
            answer: dict[str, Any] = json.load(response)
    except (OSError, HTTPException, ValueError) as error:
        raise NoAnswer(error) from None
    if response.status >= HTTPStatus.BAD_REQUEST:
        raise EmulatorError(answer.get("error", {}).get("message", answer))
    return answer
