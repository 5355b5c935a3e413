"""Where interpreters come from, from the supervisor's side.

Each is the fork of a template: the plain one, or one that has imported slow libraries. A template
and its next fork, the standby, outlive a scrub. That is safe because neither has any of the
supervisor's memory of a lease; code can read neither; and a standby checks what code could have
changed from outside before it takes a cell.
"""

import os
import select
import socket
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, NoReturn

from ptc_runtime import bootstrap, linux
from ptc_runtime.interpreter import CHANNEL
from ptc_runtime.output import Output
from ptc_runtime.processes import Child, Processes, Template
from ptc_runtime.protocol import RuntimeSettings
from ptc_runtime.template import serve

_MAX_WITH_LIBRARIES = 3  # Each holds about 100 MB.
_PATIENCE_SECONDS = 20  # Less than the host's.
_MATPLOTLIB_SETTINGS = (
    "matplotlibrc",
    ".config/matplotlib/matplotlibrc",
    ".config/matplotlib/stylelib",
    ".fonts",
    ".local/share/fonts",
)

_Libraries = tuple[str, ...]
_PLAIN: _Libraries = ()


class Standby(NamedTuple):
    channel: socket.socket
    output: Output


class Templates:
    def __init__(
        self, settings: RuntimeSettings, processes: Processes, home: Path, host: int
    ) -> None:
        """Make this before the first lease: the plain template is a fork of this process."""
        self._settings = settings
        self._processes = processes
        self._home = home
        self._host = host
        self._standbys: dict[Template, Standby] = {}
        with Path(os.devnull).open("r+b") as null:
            main = partial(serve, [], confined=settings["confined"])
            self._templates = {_PLAIN: self._start(main, null, null)}  # The least recent first.

    def take_plain(self) -> tuple[Child, Standby]:
        """A fresh interpreter. Call this only while no code runs, and the last one is dead."""
        for _ in range(2):  # Code may have killed the template, or used up the process limit.
            if taken := self._take(_PLAIN, []):
                return taken
        self._processes.kill_all()
        return self._take(_PLAIN, []) or sys.exit("no interpreter could be started")

    def take_preloaded(self, modules: Sequence[str], needs: int) -> tuple[Child, Standby] | None:
        """Likewise one that has imported `modules`, if it can be had.

        This gives up if the host speaks, or a library is asked for on the pipe `needs`.
        """
        if not linux.AVAILABLE or self._is_overridden(modules):
            return None
        others = [each for each in self._templates if each not in (_PLAIN, tuple(modules))]
        if len(others) >= _MAX_WITH_LIBRARIES:
            self._discard(self._templates.pop(others[0]))
        return self._take(tuple(modules), [self._host, needs])

    def replenish(self) -> None:
        """Between leases, have each template fork its next standby."""
        for template in self._templates.values():
            with suppress(OSError):  # It has gone, which `_take` deals with.
                self._order_standby(template)

    def close(self) -> None:
        while self._templates:
            self._discard(self._templates.popitem()[1])

    def _is_overridden(self, modules: Sequence[str]) -> bool:
        """Whether code has made files that would change what these imports do."""
        packages = {module.partition(".")[0] for module in modules}
        names = {*_MATPLOTLIB_SETTINGS, *packages, *(f"{name}.py" for name in packages)}
        return any(os.path.lexists(self._home / name) for name in names)

    def _take(self, libraries: _Libraries, interrupts: list[int]) -> tuple[Child, Standby] | None:
        template = self._templates.pop(libraries, None)
        if template and template.process.exit_code is not None:
            self._discard(template)
            template = None
        try:
            template = template or self._start_afresh(libraries)
            channel = self._order_standby(template).channel
            channel.send(b"!")
            answer = channel.fileno()
            if answer not in select.select([answer, *interrupts], [], [], _PATIENCE_SECONDS)[0]:
                raise TimeoutError
            process = self._processes.adopt(int(channel.recv(32)), template)
        except (OSError, ValueError):
            if template:
                self._discard(template)
            return None
        self._templates[libraries] = template
        return process, self._standbys.pop(template)

    def _start_afresh(self, libraries: _Libraries) -> Template:
        """As a new program, which has none of this one's memory."""
        sources = bootstrap.own_sources()

        def main() -> NoReturn:
            os.set_inheritable(CHANNEL, True)
            program = sources[bootstrap.__name__]
            os.execl(sys.executable, sys.executable, "-s", "-c", program, *libraries)

        with _memory_file() as payload, _memory_file() as log:
            payload.write(bootstrap.encode(sources, self._settings, "template"))
            payload.seek(0)
            return self._start(main, payload, log)

    def _start(self, main: Callable[[], NoReturn], stdin: BinaryIO, log: BinaryIO) -> Template:
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = [file.fileno() for file in (stdin, log, log, theirs)]
            process = self._processes.fork(main, descriptors)
        self._processes.spare(process)
        return Template(process, ours)

    def _order_standby(self, template: Template) -> Standby:
        if template not in self._standbys:
            ours, theirs = socket.socketpair()
            output = Output(self._settings["output_bytes"])
            self._standbys[template] = Standby(ours, output)
            with theirs:
                socket.send_fds(template.orders, [b"!"], [theirs.fileno(), *output.writers])
        self._processes.thaw_spared(template.process)
        return self._standbys[template]

    def _discard(self, template: Template) -> None:
        self._processes.kill_spared(template.process)
        template.orders.close()
        if standby := self._standbys.pop(template, None):
            standby.channel.close()
            for descriptor in standby.output.readers + standby.output.writers:
                os.close(descriptor)


def _memory_file() -> BinaryIO:
    if not linux.AVAILABLE:
        return tempfile.TemporaryFile()
    # It needs no room on a disk. A Python built for old systems has no `os.memfd_create`.
    return os.fdopen(linux.call("memfd_create", "template", linux.MFD_CLOEXEC), "w+b")
