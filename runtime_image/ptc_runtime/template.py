"""A template: a process that does nothing but fork interpreters, one at a time.

It imports what they should be born with, and never sees a lease's code or data. Each of the
supervisor's orders holds the descriptors of one interpreter, and is answered with how that ended.
"""

import gc
import io
import os
import select
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import chain
from typing import NoReturn

from ptc_runtime import linux
from ptc_runtime.interpreter import CHANNEL, Interpreter
from ptc_runtime.protocol import WAIT_STATUS
from ptc_runtime.scrub import process_state

_IDLE_SECONDS = 300
_NAP_SECONDS = 1e-5

# Nothing here may hold random state that a fork would repeat. `random` reseeds itself.
_ALWAYS_IMPORTED = ("csv", "dataclasses", "datetime", "random", "statistics")

_MATPLOTLIB_FOLDERS = ("get_configdir", "get_cachedir")


def serve(libraries: list[str], *, confined: bool) -> NoReturn:
    """Take orders on the descriptor that each fork's channel will replace."""
    supervisor, pristine = os.getppid(), process_state()
    if not libraries:
        linux.set_oom_score(0)  # It is small, and every lease needs it.
    linux.set_dumpable(False)
    for name in _ALWAYS_IMPORTED:
        import_module(name)
    if libraries:
        _import(libraries)
    os.dup2(null := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(null)
    orders = socket.socket(fileno=os.dup(CHANNEL))
    interpreter = Interpreter()
    gc.collect()
    gc.freeze()  # A collection in a fork would otherwise copy every page it inherited.
    # Python raises it late, perhaps between learning how a fork ended and saying so.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    while descriptors := socket.recv_fds(orders, 1, 3)[1]:
        if (pid := os.fork()) == 0:
            orders.close()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            _stand_by(interpreter, descriptors, _IDLE_SECONDS if libraries else None)
            _begin(pristine, confined=confined)
            interpreter.serve()
        for descriptor in descriptors:
            os.close(descriptor)
        if linux.AVAILABLE:  # If we are killed while we wait, the supervisor can still collect it.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        orders.send(WAIT_STATUS.pack(os.waitpid(pid, 0)[1]))
        os.kill(supervisor, signal.SIGCHLD)  # As if its own child had ended.
    os._exit(0)


def _import(modules: list[str]) -> None:
    # Matplotlib would otherwise take its settings and fonts from what code has left in $HOME.
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MPLCONFIGDIR"] = folder
        for module in modules:
            package, _, name = module.rpartition(".")
            __import__(package or name, fromlist=[name] if package else [])
        # Libraries import more, and load fonts, when they are first used.
        list(_use_pandas())
        _use_matplotlib()
        del os.environ["MPLCONFIGDIR"]
    if matplotlib := sys.modules.get("matplotlib"):
        for name in _MATPLOTLIB_FOLDERS:  # Each remembers its first answer, which is now gone.
            setattr(matplotlib, name, getattr(matplotlib, name).__wrapped__)
    tempfile.tempdir = None
    sys.stdout.flush()
    if os.fstat(2).st_size:  # A cell that does these imports must print the same.
        sys.exit(1)


def _stand_by(interpreter: Interpreter, descriptors: list[int], patience: float | None) -> None:
    """Get ready, and wait to be taken."""
    # A fork pays for each page that it first touches. Better now than during the cell.
    for _ in chain([None], _use_pandas(), interpreter.rehearse()):
        # Without a nap, a request that wakes on this core would wait for all of this.
        if _is_readable(descriptors[0], _NAP_SECONDS):
            break
    interpreter.connect(*descriptors)
    gc.freeze()
    for name in ("numpy.random", "sympy.core.random"):  # Unlike `random`, they miss a fork.
        if name in sys.modules:
            sys.modules[name].seed()
    if not (_is_readable(CHANNEL, patience) and os.read(CHANNEL, 1)):
        os.killpg(0, signal.SIGKILL)  # The template too, which frees its libraries.


def _is_readable(descriptor: int, within: float | None) -> bool:
    return bool(select.select([descriptor], [], [], within)[0])


def _begin(pristine: dict[str, object], *, confined: bool) -> None:
    """Become one of the lease's processes, and give the supervisor our pid."""
    if process_state() != pristine:
        os._exit(1)
    os.setsid()
    with suppress(OSError):  # Earlier code may have locked it.
        os.chdir(os.environ["HOME"])
    if "matplotlib.pyplot" in sys.modules:  # Importing it makes these folders.
        for name in _MATPLOTLIB_FOLDERS:
            getattr(sys.modules["matplotlib"], name)()
    linux.set_dumpable(True)
    linux.set_oom_score(linux.KILLED_FIRST)
    if not confined:  # A namespace ends with its supervisor anyway.
        linux.die_with_parent()
    os.write(CHANNEL, b"%d" % os.getpid())


def _use_pandas() -> Iterator[object]:
    """Its commonest uses, step by step, if it is imported. They leave no state behind."""
    if pandas := sys.modules.get("pandas"):
        yield (table := pandas.DataFrame([{"site": "a", "units": 1}, {"site": "b", "units": 2}]))
        yield (totals := table.groupby("site")["units"].sum())
        yield totals.idxmax(), totals.to_dict(), table[table["units"] > 1]
        yield str(table.sort_values("units"))
        yield pandas.read_csv(io.StringIO("site,units\na,1.5\n"))


def _use_matplotlib() -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        figure, axes = pyplot.subplots()
        pyplot.close(figure)
        axes.bar(["a", "b"], [1, 2])
        axes.set_title("Units")
        figure.savefig(io.BytesIO())
