"""Ends a cell as Python ends a script, in an interpreter that may have more cells to run.

Python waits for threads, runs `atexit` handlers, waits for child processes and closes files. Here
the same work gets done and saved, but a pool or a file in a variable stays fit for the next cell.
"""

import _io
import atexit
import gc
import os
import signal
import stat
import sys
import threading
from collections.abc import Callable, Container, Iterable
from concurrent.futures import wait
from concurrent.futures.thread import _threads_queues as _pool_threads
from contextlib import suppress
from fcntl import F_GETFL, fcntl
from functools import partial
from itertools import compress
from typing import Any

from ptc_runtime import linux, tracebacks

# Unreadable until closed. Tar files and text wrappers write through these.
_ARCHIVES = (
    "gzip.GzipFile",
    "bz2.BZ2File",
    "lzma.LZMAFile",
    "compression.zstd.ZstdFile",
    "zipfile.ZipFile",
)
_JOBLIB_POOL = "joblib.externals.loky.reusable_executor"

_register, _unregister = atexit.register, atexit.unregister


class ExitHandlers:
    """Takes the `atexit` handlers that cells register. A library's wait for `shut_down`."""

    def __init__(self) -> None:
        self._handlers: list[partial[object]] = []
        vars(atexit).update(register=self._register, unregister=self._unregister)

    def run(self) -> None:
        while self._handlers:
            handler = self._handlers.pop()
            try:
                handler()
            except BaseException as error:
                with suppress(Exception):
                    heading = f"Exception ignored in atexit callback: {handler.func!r}\n"
                    sys.stderr.write(heading + tracebacks.describe(error))

    def _register(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
        if sys._getframe(1).f_globals.get("__name__") != "__main__":
            return _register(function, *args, **kwargs)
        self._handlers.append(partial(function, *args, **kwargs))
        return function

    def _unregister(self, function: Callable[..., object], /) -> None:
        self._handlers = [handler for handler in self._handlers if handler.func != function]
        _unregister(function)


def finish_work(handlers: ExitHandlers) -> None:
    """Wait for what Python would wait for. The cell's outcome stands, whatever happens now."""
    with suppress(BaseException):
        _wait_for_threads()
    handlers.run()
    with suppress(BaseException):
        _end_child_processes()
    signal.setitimer(signal.ITIMER_REAL, 0)  # Or an alarm would go off in the next cell.


def save_files(namespace: dict[str, Any], ours: Container[int], output_folder: str | None) -> None:
    """Flush every open file, and close the archives in `output_folder`, or else all of them.

    `ours` are the descriptors of standard output and error.
    """
    archive_types = _loaded(*_ARCHIVES)
    # A large heap is slow to search. With no file open, only a second `sys.stdout` is to be found.
    objects = gc.get_objects() if _has_open_file(ours) else [*namespace.values()]
    streams = among(objects, (_io._IOBase, *archive_types))
    _flush([handler() for handler in getattr(sys.modules.get("logging"), "_handlerList", ())])
    _flush(streams)
    for archive in [stream for stream in streams if issubclass(type(stream), archive_types)]:
        with suppress(Exception):
            if output_folder is None or _is_in(output_folder, getattr(archive, "fp", archive)):
                archive.close()
    _flush(streams if archive_types else ())  # An archive may write through a file of the code's.
    with suppress(OSError):
        linux.call("fflush", None)


def shut_down(namespace: dict[str, Any], ours: Container[int]) -> None:
    """The rest of a script's end, for an interpreter that will run no other cell."""
    with suppress(BaseException):
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
    save_files(namespace, ours, None)
    while namespace:  # Newest first, so that a `__del__` still finds the names that it uses.
        namespace.popitem()
    gc.collect()


def has_workers() -> bool:
    """Whether a pool or a manager has processes, to which a later cell could give work."""
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(multiprocessing and multiprocessing.active_children())


def _wait_for_threads() -> None:
    """A pool's threads never end by themselves, so its jobs are waited for instead."""
    while threading.active_count() > 1:
        others = {*threading.enumerate()} - {threading.current_thread()}
        managers = {*filter(_manages_processes, others)}
        workers = others.intersection(_pool_threads)
        threads = [thread for thread in others - managers - workers if not thread.daemon]
        items = _instances("concurrent.futures.thread._WorkItem") if workers else []
        for manager in managers:
            items += vars(manager)["pending_work_items"].values()
        jobs = [item.future for item in items if not item.future.done()]
        if not (threads or jobs):
            return
        for thread in threads:
            thread.join()
        wait(jobs)


def _manages_processes(thread: threading.Thread) -> bool:
    return type(thread).__name__ == "_ExecutorManagerThread"  # Python's, or joblib's copy of it.


def _end_child_processes() -> None:
    """Stop the daemons and wait for the others, sparing those that serve a pool or a manager."""
    if not (multiprocessing := sys.modules.get("multiprocessing")):
        return
    # Its workers keep what they print until they end. The next cell gets new ones.
    if executor := getattr(sys.modules.get(_JOBLIB_POOL), "_executor", None):
        executor.shutdown()
    if children := multiprocessing.active_children():
        executors = filter(_manages_processes, threading.enumerate())
        spared = [child for thread in executors for child in vars(thread)["processes"].values()]
        for pool in _instances("multiprocessing.pool.Pool"):
            spared += pool._pool
        for manager in _instances("multiprocessing.managers.BaseManager"):
            spared.append(vars(manager).get("_process"))
        for child in sorted({*children} - {*spared}, key=lambda child: not child.daemon):
            if child.daemon:
                child.terminate()
            child.join()
    # A fork server would give the next cell's children this cell's `$OUTPUT_DIR`.
    if (forkserver := sys.modules.get("multiprocessing.forkserver")) and not has_workers():
        forkserver._forkserver._stop()


def _has_open_file(ours: Container[int]) -> bool:
    """Whether any other descriptor writes to a file or a pipe."""
    try:
        descriptors = [*map(int, os.listdir("/dev/fd"))]  # noqa: PTH208 - it is quicker
    except OSError:  # Code has used them all up.
        return True
    for descriptor in descriptors:
        with suppress(OSError):  # The listing's own is closed by now.
            is_file = stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFREG, stat.S_IFIFO)
            if is_file and descriptor not in ours and fcntl(descriptor, F_GETFL) & os.O_ACCMODE:
                return True
    return False


def _flush(streams: Iterable[Any]) -> None:
    for stream in streams:
        with suppress(Exception):
            # Not a reader: a thread that is blocked in it holds the lock that a flush needs.
            if not hasattr(stream, "writable") or stream.writable():
                stream.flush()


def _is_in(folder: str, file: _io._IOBase) -> bool:
    status = os.fstat(file.fileno())
    with os.scandir(folder) as entries:
        return any(os.path.samestat(status, entry.stat(follow_symlinks=False)) for entry in entries)


def _loaded(*names: str) -> tuple[type, ...]:
    """Those of these classes that have been imported. The others can have no instances."""
    paths = (name.rpartition(".") for name in names)
    found = (getattr(sys.modules.get(module), name, None) for module, _, name in paths)
    return tuple(kind for kind in found if isinstance(kind, type))


def _instances(name: str) -> list[Any]:
    """Search the objects made since the fork. Those from before it are frozen, and not listed."""
    return among(gc.get_objects(), kinds) if (kinds := _loaded(name)) else []


def among(objects: list[Any], kinds: tuple[type, ...]) -> list[Any]:
    """The instances of `kinds`, found without running any code of the objects' own."""
    wanted = {kind for kind in set(map(type, objects)) if not set(kinds).isdisjoint(kind.__mro__)}
    return [*compress(objects, map(wanted.__contains__, map(type, objects)))]
