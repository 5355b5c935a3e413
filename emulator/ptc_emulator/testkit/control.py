"""The wire to the control API: single requests, and the stream of questions for `ptc.model`.

Each request has its own connection, so any thread may send one.
"""

import asyncio
import inspect
import json
import socket
import threading
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from ptc_emulator.testkit.process import EmulatorError

_CONNECTIONS: dict[str, type[HTTPConnection]] = {"http": HTTPConnection, "https": HTTPSConnection}
_TIMEOUT_SECONDS = 120
_UNBLOCK = (
    "A plugin blocks the network in this test. Allow the emulator's host, as with pytest-socket's "
    "`--allow-hosts=127.0.0.1` in place of its `disable_socket` mark or fixture, or with "
    "pytest-recording's `--allowed-hosts=127.0.0.1`."
)
_BUSY_LOOP_SECONDS = 1
_BLOCKED_LOOP_SECONDS = 5
_BLOCKED_LOOP = (
    "the async function did not finish, and the test's event loop, which it may be waiting for, is "
    "blocked. A sync client in an async test does that: use an async client, or a plain function."
)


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
    except RuntimeError as error:  # What pytest-socket and pytest-recording raise.
        raise NoAnswer(f"{error} {_UNBLOCK}") from None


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
    if response.status == HTTPStatus.OK and response.headers.get_content_type() == "text/html":
        return {"html": response.read()}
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
        value = super().__getattribute__(name)
        # Code that failed is no surprise to a function that looked. A status of 0 shows nothing.
        if name == "stderr" or (name == "return_code" and value):
            self._read_failure = True
        return value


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
        self._loop_has_turned = threading.Event()
        self._loop_has_turned.set()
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
        from ptc_emulator.scripts.variables import watched_results

        variables["results"] = watched_results(variables["results"], read := set[int]())
        seen, answer = ModelInput(**variables), dict[str, Any]()
        try:
            step = self._function(seen)
            answer["step"] = self._awaited(step) if inspect.isawaitable(step) else step
            answer |= {"read_failure": seen._read_failure, "read_results": sorted(read)}
        except BaseException as error:  # Also pytest's `fail`, which is no `Exception`.
            own_frames = error.__traceback__ and error.__traceback__.tb_next
            answer["error"] = "".join(traceback.format_exception(type(error), error, own_frames))
        try:
            send("POST", f"{self._url}/{question}", self._api_key, answer)
        except EmulatorError as error:
            with suppress(EmulatorError):
                send("POST", f"{self._url}/{question}", self._api_key, {"error": str(error)})

    def _awaited(self, step: Awaitable[Any]) -> Any:
        """Await in the test's event loop, whose objects the function may share, if that is free.

        A sync client blocks it until the answer comes. Then a loop of our own takes its place.
        """

        async def result() -> Any:
            return await step

        async def in_own_loop() -> Any:
            task = asyncio.ensure_future(step)
            await asyncio.wait([task], timeout=_BLOCKED_LOOP_SECONDS)
            if not (task.done() or self._loop_has_turned.is_set()):
                raise EmulatorError(_BLOCKED_LOOP)
            return await task

        if not (self._loop and self._loop.is_running()):
            return asyncio.run(result())
        if self._loop_has_turned.is_set():  # Else it has been blocked since an earlier question.
            self._loop_has_turned.clear()
            self._loop.call_soon_threadsafe(self._loop_has_turned.set)
            if self._loop_has_turned.wait(_BUSY_LOOP_SECONDS):
                return self._in_loop(self._loop, result())
        return asyncio.run(in_own_loop())

    def _in_loop(self, loop: asyncio.AbstractEventLoop, step: Coroutine[Any, Any, Any]) -> Any:
        """The step's result, unless the loop becomes blocked on the way to it."""
        future = asyncio.run_coroutine_threadsafe(step, loop)
        while not wait([future], _BUSY_LOOP_SECONDS).done:
            self._loop_has_turned.clear()
            loop.call_soon_threadsafe(self._loop_has_turned.set)
            if not self._loop_has_turned.wait(_BLOCKED_LOOP_SECONDS):
                future.cancel()
                raise EmulatorError(_BLOCKED_LOOP)
        return future.result()
