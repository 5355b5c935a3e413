"""Interpreters that are born with slow libraries imported, from the supervisor's side.

A template is a process that has imported some modules and does nothing but fork. It and its next
fork, the standby, outlive a scrub. That is safe because a template is a new program, with none of
the supervisor's memory; code can read neither process; and a standby checks what code could have
changed from outside before it takes a cell.
"""

import os
import select
import socket
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, NoReturn

from ptc_runtime import bootstrap, linux
from ptc_runtime.output import Output
from ptc_runtime.processes import Child, Processes
from ptc_runtime.protocol import Settings

_MAX_TEMPLATES = 3  # Each holds about 100 MB.
_PATIENCE_SECONDS = 20  # Less than the host's.
_ORDERS = 3


class Standby(NamedTuple):
    channel: socket.socket
    output: Output


@dataclass
class _Template:
    process: Child
    orders: socket.socket
    standby: Standby | None = None


class Templates:
    def __init__(self, settings: Settings, processes: Processes, home: Path, host: int) -> None:
        self._settings = settings
        self._processes = processes
        self._home = home
        self._host = host
        self._templates: dict[tuple[str, ...], _Template] = {}  # The least recently used first.
        self._recent_leases = deque([False, False], maxlen=2)  # Whether each took an interpreter.
        self._taken = False

    @property
    def in_demand(self) -> bool:
        """Whether the next lease is so likely to take one that it needs no plain interpreter."""
        return all(self._recent_leases)

    def take(self, modules: Sequence[str], needs: int) -> tuple[Child, Standby] | None:
        """A fresh interpreter that has imported `modules`, if one can be had.

        Call this only while no code runs. It blocks, but gives up if the host speaks, or a
        library is asked for on the pipe `needs`.
        """
        if not linux.AVAILABLE or self._is_overridden(modules):
            return None
        template = self._templates.pop(key := tuple(modules), None)
        if template and template.process.exit_code is not None:
            self._discard(template)
            template = None
        while len(self._templates) >= _MAX_TEMPLATES:
            self._discard(self._templates.pop(next(iter(self._templates))))
        try:
            template = template or self._start(key)
            taken = self._take_standby(template, needs)
        except (OSError, ValueError):  # A plain interpreter will show the code what is wrong.
            if template:
                self._discard(template)
            return None
        self._templates[key], self._taken = template, True
        return taken

    def replenish(self) -> None:
        """Between leases, have each template fork its next standby."""
        self._recent_leases.append(self._taken)
        self._taken = False
        for template in self._templates.values():
            with suppress(OSError):  # It has gone, which `take` deals with.
                self._order_standby(template)

    def close(self) -> None:
        while self._templates:
            self._discard(self._templates.popitem()[1])

    def _is_overridden(self, modules: Sequence[str]) -> bool:
        """Whether code has made files that would change what these imports do."""
        packages = {module.partition(".")[0] for module in modules}
        names = {"matplotlibrc", ".config", *packages, *(f"{name}.py" for name in packages)}
        return any(os.path.lexists(self._home / name) for name in names)

    def _start(self, modules: tuple[str, ...]) -> _Template:
        sources = bootstrap.own_sources()

        def become_template() -> NoReturn:
            os.chdir("/")
            os.set_inheritable(_ORDERS, True)
            program = sources[bootstrap.__name__]
            os.execl(sys.executable, sys.executable, "-s", "-c", program, *modules)

        ours, theirs = socket.socketpair()
        with theirs, _memory_file() as payload, _memory_file() as log:
            payload.write(bootstrap.encode(sources, self._settings, "template"))
            payload.seek(0)
            descriptors = [file.fileno() for file in (payload, log, log, theirs)]
            process = self._processes.fork(become_template, descriptors)
        self._processes.spare(process)
        return _Template(process, ours)

    def _order_standby(self, template: _Template) -> Standby:
        if not template.standby:
            ours, theirs = socket.socketpair()
            template.standby = Standby(ours, output := Output(self._settings["output_bytes"]))
            with theirs:
                socket.send_fds(template.orders, [b"!"], [*output.writers, theirs.fileno()])
        self._processes.thaw_spared(template.process)
        return template.standby

    def _take_standby(self, template: _Template, needs: int) -> tuple[Child, Standby]:
        standby = self._order_standby(template)
        standby.channel.send(b"!")
        answer = standby.channel.fileno()
        if answer not in select.select([answer, self._host, needs], [], [], _PATIENCE_SECONDS)[0]:
            raise TimeoutError
        process = self._processes.adopt(int(standby.channel.recv(32)))
        template.standby = None
        return process, standby

    def _discard(self, template: _Template) -> None:
        self._processes.kill_spared(template.process)
        template.orders.close()
        if template.standby:
            template.standby.channel.close()
            for descriptor in template.standby.output.readers + template.standby.output.writers:
                os.close(descriptor)


def _memory_file() -> BinaryIO:
    # A Python built for old systems, such as conda's, has no `os.memfd_create`.
    return os.fdopen(linux.call("memfd_create", "template", linux.MFD_CLOEXEC), "w+b")
