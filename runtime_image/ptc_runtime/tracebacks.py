"""How a cell's end is reported: as Python would, had the cell been a script."""

import linecache
import sys
import traceback
from contextlib import suppress
from types import TracebackType

_DEFAULT_HOOK = sys.excepthook


def register_source(filename: str, code: str) -> None:
    """Let tracebacks, warnings and `inspect` quote a cell, even if its file was not written."""
    # Not `splitlines`, which also breaks at characters that the compiler does not count.
    lines = code.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    linecache.cache[filename] = (len(code), None, [f"{line}\n" for line in lines], filename)


def tool_timeout(tool: str, seconds: float) -> TimeoutError:
    # Marked rather than subclassed, since code may print the name of the type.
    error = TimeoutError(f"Calling tool {[tool]} timed out (no response after {seconds:g}s).")
    vars(error)["_from_tool"] = True
    return error


def as_tool_timeout(error: BaseException | None) -> TimeoutError | None:
    """The timeout that `error` comes down to, if it is one or a group of nothing else."""
    if isinstance(error, BaseExceptionGroup):
        timeouts = [as_tool_timeout(member) for member in error.exceptions]
        return timeouts[0] if all(timeouts) else None
    return error if isinstance(error, TimeoutError) and "_from_tool" in vars(error) else None


def report(error: BaseException) -> tuple[int, str]:
    """The return code and the text on standard error that an uncaught exception gives."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return int(error.code or 0) % 256, ""
        return 1, f"{error.code}\n"
    if timeout := as_tool_timeout(error):
        return 0, f"TimeoutError: {timeout}"
    if isinstance(error, SyntaxError) and error.text is None and error.filename and error.lineno:
        error.text = linecache.getline(error.filename, error.lineno) or None
    text = describe(error)
    if sys.excepthook is not _DEFAULT_HOOK:
        with suppress(BaseException):
            sys.excepthook(type(error), error, error.__traceback__)
            return 1, ""
    return 1, text


def describe(error: BaseException) -> str:
    """An exception's traceback, without the runtime's frames."""
    _hide_runtime(error)
    limit = getattr(sys, "tracebacklimit", 1000)
    return "".join(traceback.format_exception(error, limit=-limit))


def _hide_runtime(error: BaseException) -> None:
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        if (current := pending.pop()) is None or id(current) in seen:
            continue
        seen.add(id(current))
        current.__traceback__ = _without_runtime(current.__traceback__)
        pending += (current.__cause__, current.__context__)
        if isinstance(current, BaseExceptionGroup):
            pending += current.exceptions


def _without_runtime(entry: TracebackType | None) -> TracebackType | None:
    kept = []
    while entry:
        if entry.tb_frame.f_globals.get("__package__") != __package__:
            kept.append(entry)
        entry = entry.tb_next
    rebuilt = None
    for entry in reversed(kept):
        rebuilt = TracebackType(rebuilt, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return rebuilt
