"""The test's side of `ptc.model`: a thread that hears the server's questions and answers them."""

import asyncio
import inspect
import json
import socket
import threading
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any

from ptc_emulator.testkit.control import NoAnswer, listen, send
from ptc_emulator.testkit.process import EmulatorError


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
