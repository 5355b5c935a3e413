"""An event loop that suspends the sandbox the moment it has nothing to do but wait for tools."""

import asyncio
import selectors
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import partial, wraps
from typing import Any, TypeVar, TypeVarTuple

from ptc_runtime.calls import Switchboard
from ptc_runtime.tracebacks import as_tool_timeout

_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")


class _SuspendingSelector(selectors.DefaultSelector):
    def __init__(self, switchboard: Switchboard) -> None:
        super().__init__()
        self.jobs: set[asyncio.Future[Any]] = set()
        self._switchboard = switchboard

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        # A timeout of 0 means that callbacks are ready, and they or a job in a thread may add to
        # the batch. Timers are not waited for, or `wait_for` would expire before its call is sent.
        if timeout == 0 or self.jobs or not self._switchboard.has_calls:
            return super().select(timeout)
        if (events := super().select(0)) or self._switchboard.suspend():
            return events
        return super().select(timeout)


class Task(asyncio.Task[Any]):
    """Hashed by number and not by address, so that sets of tasks keep one order in every run."""

    count = 0

    def __init__(self, *args: Any, **options: Any) -> None:
        self._number = Task.count = Task.count + 1
        super().__init__(*args, **options)

    def __hash__(self) -> int:
        return self._number


class SuspendingLoop(asyncio.SelectorEventLoop):
    def __init__(self, switchboard: Switchboard) -> None:
        selector = _SuspendingSelector(switchboard)
        self._jobs = selector.jobs
        self._switchboard = switchboard
        super().__init__(selector)
        self.set_task_factory(lambda loop, work, **options: Task(work, loop=loop, **options))

    def time(self) -> float:
        """Stands still during a suspension, so no outcome depends on how quick the client is."""
        return super().time() - self._switchboard.seconds_suspended

    def run_in_executor(
        self, executor: Executor | None, func: Callable[[*_Arguments], _T], *args: *_Arguments
    ) -> asyncio.Future[_T]:
        job = super().run_in_executor(executor, func, *args)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return job

    def run_forever(self) -> None:
        super().run_forever()
        self._switchboard.loop_stopped(self)

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        # When calls time out together, code sees the first. The rest are not worth a warning.
        if not as_tool_timeout(error := context.get("exception")):
            what = "a callback" if "handle" in context else "a task"
            self._switchboard.mistakes.crash(what, error, context.get("future"))
            super().default_exception_handler(context)

    def cancel_tasks(self) -> None:
        if tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_complete(asyncio.wait(tasks))


def install(switchboard: Switchboard) -> None:
    """Make the loops that code starts suspend too, even from a cell with top-level `await`."""
    new_event_loop = partial(SuspendingLoop, switchboard)
    vars(asyncio.events).update(new_event_loop=new_event_loop)
    vars(asyncio).update(new_event_loop=new_event_loop, run=_nestable_run)
    vars(asyncio).update(as_completed=_started_in_order)


_run, _as_completed = asyncio.run, asyncio.as_completed


@wraps(_as_completed)
def _started_in_order(fs: Any, **options: Any) -> Any:
    """The original starts coroutines in the order of their addresses."""
    if isinstance(fs, Iterable) and not asyncio.isfuture(fs):
        fs = [asyncio.ensure_future(each) for each in dict.fromkeys(fs)]
    return _as_completed(fs, **options)


@wraps(_run)
def _nestable_run(*args: Any, **kwargs: Any) -> Any:
    if (outer := asyncio._get_running_loop()) is None:
        return _run(*args, **kwargs)
    if task := asyncio.current_task():
        asyncio._leave_task(outer, task)
    asyncio._set_running_loop(None)
    try:
        return _run(*args, **kwargs)
    finally:
        asyncio._set_running_loop(outer)
        asyncio.set_event_loop(outer)
        if task:
            asyncio._enter_task(outer, task)
