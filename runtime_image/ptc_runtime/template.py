"""A template: a process that imports slow libraries once, and forks interpreters that have them.

Descriptor 3 brings the supervisor's orders. Each holds the descriptors of one new interpreter.
"""

import gc
import io
import os
import select
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NoReturn

from ptc_runtime import interpreter, linux
from ptc_runtime.scrub import process_state

_IDLE_SECONDS = 300
_ORDERS = _CHANNEL = 3


def serve(modules: list[str]) -> NoReturn:
    linux.prctl(linux.Option.SET_DUMPABLE, 0)
    pristine = process_state()
    _import(modules)
    if os.fstat(2).st_size:  # A cell that does these imports must print the same.
        sys.exit(1)
    os.dup2(null := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(null)
    gc.collect()
    gc.freeze()
    orders = socket.socket(fileno=os.dup(_ORDERS))
    orders.settimeout(_IDLE_SECONDS)
    while descriptors := socket.recv_fds(orders, 1, 3)[1]:
        if (go_between := os.fork()) == 0:
            # Its child becomes the supervisor's, which must learn how each interpreter ends.
            go_between = os.getpid()
            if os.fork() == 0:
                orders.close()
                _stand_by(descriptors, partial(_await_cell, go_between, pristine))
            os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
        os.waitpid(go_between, 0)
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
    tempfile.tempdir = None
    sys.stdout.flush()


def _stand_by(descriptors: list[int], await_cell: Callable[[], None]) -> NoReturn:
    for number, descriptor in enumerate(descriptors, start=1):
        os.dup2(descriptor, number, inheritable=number != _CHANNEL)
        os.close(descriptor)
    # A fork pays for each page that it first touches. Better now than during the cell.
    for _ in _use_pandas():
        if select.select([_CHANNEL], [], [], 0)[0]:
            break
    gc.freeze()
    for name in ("numpy.random", "sympy.core.random"):  # Unlike `random`, they miss a fork.
        if name in sys.modules:
            sys.modules[name].seed()
    interpreter.serve(await_cell)


def _await_cell(go_between: int, pristine: dict[str, object]) -> None:
    """Wait to be taken, then become like any other interpreter and give the supervisor our pid."""
    if not (select.select([_CHANNEL], [], [], _IDLE_SECONDS)[0] and os.read(_CHANNEL, 1)):
        os._exit(0)
    while os.getppid() == go_between:
        time.sleep(0.0001)
    if process_state() != pristine:
        os._exit(1)
    os.setsid()
    os.chdir(os.environ["HOME"])
    linux.prctl(linux.Option.SET_DUMPABLE, 1)
    linux.prctl(linux.Option.SET_PDEATHSIG, signal.SIGKILL)
    os.write(_CHANNEL, b"%d" % os.getpid())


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
