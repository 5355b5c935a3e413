"""Notes a cell's mistakes that its return code does not show. What the cell prints is unchanged."""

import asyncio
import gc
import inspect
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from types import CoroutineType, TracebackType
from typing import Any, TypeAlias

from ptc_runtime.ending import among
from ptc_runtime.protocol import Mistakes
from ptc_runtime.tracebacks import as_tool_timeout

_MAX_NOTED = 20
_MAX_LINE = 300

_Coroutine: TypeAlias = "CoroutineType[Any, Any, Any]"


class MistakeLog:
    """Hooks into Python's own reports of lost exceptions and of coroutines that never ran."""

    def __init__(self) -> None:
        self.tools: dict[str, str] = {}  # By the name of the stub.
        self._noted = Mistakes(unawaited=[], crashes=[], loose_calls=[])
        self._known: set[int] = set()  # The ids of coroutines and tasks that were already noted.
        self._failed_jobs: list[tuple[BaseException, TracebackType | None]] = []
        self._looked_at_a_job = False
        _call_first(threading, "excepthook", self._thread_crashed)
        vars(warnings)["_warn_unawaited_coroutine"] = self._warn_unawaited
        _call_first(Future, "set_exception", lambda _, exception: self._job_failed(exception))
        _call_first(Future, "exception", lambda job, timeout=None: self._job_read(job))

    def begin(self) -> None:
        self._noted = Mistakes(unawaited=[], crashes=[], loose_calls=[])
        self._failed_jobs, self._looked_at_a_job = [], False

    def unawaited(self, name: str) -> None:
        _add(self._noted["unawaited"], name)

    def loose_call(self, tool: str) -> None:
        _add(self._noted["loose_calls"], tool)

    def crash(self, what: str, error: BaseException | None, source: object = None) -> None:
        if error and not as_tool_timeout(error) and id(source) not in self._known:
            _add(self._noted["crashes"], f"{what}: {type(error).__name__}: {_first_line(error)}")

    def collect(self, *, is_async: bool) -> Mistakes:
        """End the cell's log. Python is silent on what a variable still holds, so look for it."""
        if is_async:
            found = among(gc.get_objects(), (CoroutineType, asyncio.Future))
            forgotten = [each for each in found if _is_forgotten(each)]
            for each in forgotten:
                if isinstance(each, asyncio.Future):
                    self.crash("a task", each._exception, each)
                else:
                    self._never_ran(each)
            self._known = {*map(id, forgotten)}
        # Code that handles the first failure among its jobs need not look at the others.
        # `result()` raises the exception again, which lengthens its traceback.
        raised = any(error.__traceback__ is not first for error, first in self._failed_jobs)
        for error, _ in () if raised or self._looked_at_a_job else self._failed_jobs:
            self.crash("an executor's job", error)
        noted = self._noted
        self.begin()
        return noted

    def _warn_unawaited(self, coroutine: _Coroutine) -> None:
        self._never_ran(coroutine)
        message = f"coroutine '{coroutine.__qualname__}' was never awaited"
        warnings.warn(message, RuntimeWarning, stacklevel=2, source=coroutine)

    def _never_ran(self, coroutine: _Coroutine) -> None:
        name, code = coroutine.__name__, coroutine.cr_code
        if id(coroutine) in self._known:
            self._known.remove(id(coroutine))
        elif code.co_filename == "<ptc_runtime.stubs>":
            self.unawaited(self.tools.get(name, name))
        elif code.co_filename.endswith("/cell.py"):
            self.unawaited(name)

    def _thread_crashed(self, crash: threading.ExceptHookArgs) -> None:
        if crash.exc_type is not SystemExit:
            self.crash("a thread", crash.exc_value)

    def _job_failed(self, error: BaseException) -> None:
        if len(self._failed_jobs) < _MAX_NOTED:
            self._failed_jobs.append((error, error.__traceback__))

    def _job_read(self, job: Future[Any]) -> None:
        self._looked_at_a_job |= not job.done() or vars(job)["_exception"] is not None


def _is_forgotten(each: "_Coroutine | asyncio.Future[Any]") -> bool:
    if isinstance(each, asyncio.Future):
        return each._log_traceback  # It failed, and nothing has asked how.
    return inspect.getcoroutinestate(each) == inspect.CORO_CREATED


def _call_first(owner: object, name: str, hook: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        hook(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, hooked)


def _add(entries: list[str], entry: str) -> None:
    if len(entries) < _MAX_NOTED and (entry := entry[:_MAX_LINE]) not in entries:
        entries.append(entry)


def _first_line(error: BaseException) -> str:
    try:
        return str(error).partition("\n")[0]
    except Exception:  # Its class is the code's own.
        return ""
