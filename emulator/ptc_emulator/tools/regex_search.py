"""Searches by regular expression in `regex_worker` processes, which are kept for reuse."""

import asyncio
import marshal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

from ptc_emulator.tools import regex_worker
from ptc_emulator.wire.server_tools import ToolFailure

REGEX_SECONDS = 2
_MAX_WORKERS = 8

Texts = Callable[[], list[list[str]]]


class RegexSearch:
    """Each thread has a process, started on first use. It ends when the server's end closes."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_MAX_WORKERS, thread_name_prefix="ptc-regex")
        self._own = threading.local()

    async def search(self, pattern: str, texts: Texts) -> list[int]:
        """The positions of the tools that match. `texts` is called off the event loop."""
        loop = asyncio.get_running_loop()
        hits = await loop.run_in_executor(self._threads, self._ask_worker, pattern, texts)
        if isinstance(hits, str):
            raise ToolFailure("invalid_tool_input", f"Invalid regular expression pattern: {hits}")
        return hits

    def _ask_worker(self, pattern: str, texts: Texts) -> list[int] | str:
        worker: Popen[bytes] | None = getattr(self._own, "worker", None)
        if worker is None or worker.poll() is not None:
            command = [sys.executable, "-I", "-S", regex_worker.__file__]
            worker = self._own.worker = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        assert worker.stdin
        assert worker.stdout
        with suppress(EOFError, OSError):
            marshal.dump(marshal.dumps((pattern, texts(), REGEX_SECONDS)), worker.stdin)
            worker.stdin.flush()
            hits: list[int] | str = marshal.load(worker.stdout)
            return hits
        worker.wait()
        raise ToolFailure("execution_time_exceeded", f"The search took over {REGEX_SECONDS} s")
