"""The wire to the control API: single requests, and the stream of questions for `ptc.model`.

Each request has its own connection, so any thread may send one.
"""

import asyncio
import inspect
import json
import socket
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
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


@dataclass
class ModelInput:
    """What a script's templates would see. The last three are None until code has run."""

    step: int  # Which pass of the conversation this is, from 1.
    user: str
    attempt: int
    results: list[Any]
    stdout: str | None = None
    stderr: str | None = None
    return_code: int | None = None

    _read_failure = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("stderr", "return_code"):  # Then code that failed is no surprise to it.
            self._read_failure = True
        return super().__getattribute__(name)


ModelFunction = Callable[[ModelInput], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]


class FunctionRunner:
    """Calls the function for one question at a time, until the workspace is reset or `stop`."""

    def __init__(self, function: ModelFunction, url: str, api_key: str) -> None:
        self._function = function
        self._url = url
        self._api_key = api_key
        self._loop: asyncio.AbstractEventLoop | None = None
        with suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()
        self._socket, self._questions = listen(url, api_key)
        threading.Thread(target=self._serve, name="ptc.model", daemon=True).start()

    def stop(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _serve(self) -> None:
        with self._questions, self._socket, suppress(OSError, HTTPException, NoAnswer):
            for line in self._questions:
                self._answer(**json.loads(line))

    def _answer(self, question: str, variables: dict[str, Any]) -> None:
        seen, answer = ModelInput(**variables), dict[str, Any]()
        try:
            step = self._function(seen)
            answer["step"] = self._awaited(step) if inspect.isawaitable(step) else step
            answer["read_failure"] = seen._read_failure
        except BaseException as error:  # Also pytest's `fail`, which is no `Exception`.
            own_frames = error.__traceback__ and error.__traceback__.tb_next
            answer["error"] = "".join(traceback.format_exception(type(error), error, own_frames))
        try:
            send("POST", f"{self._url}/{question}", self._api_key, answer)
        except EmulatorError as error:
            with suppress(EmulatorError):
                send("POST", f"{self._url}/{question}", self._api_key, {"error": str(error)})

    def _awaited(self, step: Awaitable[Any]) -> Any:
        """In the test's own event loop, if it has one, since the function may share its objects."""

        async def result() -> Any:
            return await step

        if self._loop and self._loop.is_running():
            return asyncio.run_coroutine_threadsafe(result(), self._loop).result()
        return asyncio.run(result())
