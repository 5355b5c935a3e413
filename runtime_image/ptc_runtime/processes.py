"""Starting, freezing and killing the processes of a sandbox."""

import os
import resource
import signal
import socket
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

from ptc_runtime import linux
from ptc_runtime.protocol import WAIT_STATUS


@dataclass(eq=False)
class Child:
    pid: int
    exit_code: int | None = None  # Negative for a signal.
    template: "Template | None" = None  # Its parent, if the supervisor is not.


class Template(NamedTuple):
    """A child that forks on the supervisor's orders, and answers each when that fork has ended."""

    process: Child
    orders: socket.socket


class Processes(ABC):
    """Every process of the sandbox but the supervisor."""

    def __init__(self, rlimits: Mapping[str, int]) -> None:
        self._rlimits = [_permitted(name, value) for name, value in rlimits.items()]
        self._children: dict[int, Child] = {}
        self._spared: list[Child] = []

    def fork(self, main: Callable[[], NoReturn], descriptors: Sequence[int]) -> Child:
        """Run `main` in a child whose only descriptors are these, numbered from 0."""
        if (pid := os.fork()) == 0:
            try:
                self._detach()
                _renumber(descriptors)
                self._restrict()
                main()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        return self.adopt(pid)

    def adopt(self, pid: int, template: Template | None = None) -> Child:
        """Keep track of a process that leads a group, or is about to."""
        child = self._children[pid] = Child(pid, template=template)
        return child

    def spare(self, leader: Child) -> None:
        """Have `kill_all` leave a child's process group alone, for as long as that child lives."""
        self._spared.append(leader)

    def thaw_spared(self, leader: Child) -> None:
        self._signal_spared(leader, signal.SIGCONT)

    def kill_spared(self, leader: Child) -> None:
        self._signal_spared(leader, signal.SIGKILL)
        self.kill(leader)
        self._spared.remove(leader)

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def reap(self) -> None:
        """Collect the dead, orphans included: they count against the process limit."""
        while self._wait(-1, os.WNOHANG):
            pass
        for child in [child for child in self._children.values() if child.template]:
            self._wait(child.pid, os.WNOHANG)

    def kill(self, child: Child) -> None:
        if child.exit_code is None:
            _kill(child.pid)
            self._wait(child.pid)

    @abstractmethod
    def kill_all(self, but: Child | None = None) -> None: ...

    @abstractmethod
    def _signal(self, number: int) -> None: ...

    @abstractmethod
    def _detach(self) -> None:
        """Leave the supervisor's process group, so that `kill 0` does not reach it."""

    def _signal_spared(self, leader: Child, number: int) -> None:
        if leader.exit_code is None:  # Otherwise its number may have been given to a stranger.
            with suppress(ProcessLookupError):  # It is so new that it has no group yet.
                os.killpg(leader.pid, number)

    def _without_spared(self, pids: set[int]) -> set[int]:
        if not (groups := {leader.pid for leader in self._spared if leader.exit_code is None}):
            return pids
        return {pid for pid in pids - groups if _group_of(pid) not in groups}

    def _wait(self, pid: int, options: int = 0) -> bool:
        """As `os.waitpid`, for the forks of templates too. Return whether one had ended."""
        child = self._children.get(pid)
        try:
            status = self._ask(child.template, options) if child and child.template else None
            if status is None:
                pid, status = os.waitpid(pid, options)
        except BlockingIOError:
            return False
        except ChildProcessError:
            if child is None:
                return False
            status = signal.SIGKILL  # Its template has died, and what it knew is lost.
        if child := self._children.pop(pid, None):
            child.exit_code = os.waitstatus_to_exitcode(status)
        return pid != 0

    def _ask(self, template: Template, options: int) -> int | None:
        """How its fork ended. None if it has died itself, which leaves the fork to us."""
        self.thaw_spared(template.process)
        if template.process.exit_code is None:
            with suppress(ConnectionError):
                flags = socket.MSG_DONTWAIT if options & os.WNOHANG else 0
                if answer := template.orders.recv(WAIT_STATUS.size, flags):
                    return int(*WAIT_STATUS.unpack(answer))
            self._wait(template.process.pid)
        return None

    def _restrict(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for limit, value in self._rlimits:
            resource.setrlimit(limit, (value, value))
        linux.set_dumpable(True)
        linux.set_oom_score(linux.KILLED_FIRST)  # Before the supervisor.
        linux.die_with_parent()


class Namespace(Processes):
    """The processes of a pid namespace, as its pid 1 sees them. None can slip away."""

    def __init__(self, rlimits: Mapping[str, int]) -> None:
        if os.getpid() != 1:  # Anywhere else, kill(-1) would reach all that the user runs.
            sys.exit("a confined supervisor must be pid 1")
        super().__init__(rlimits)

    def kill_all(self, but: Child | None = None) -> None:
        self.freeze()
        while doomed := self._unspared() - {but.pid if but else 0}:
            for pid in doomed:
                _kill(pid)
            for pid in doomed:
                self._wait(pid)
            if but:  # Its dead children stay listed until it runs again.
                return

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(-1, number)

    def _unspared(self) -> set[int]:
        names = os.listdir("/proc")  # noqa: PTH208 - it is quicker
        return self._without_spared({*map(int, filter(str.isdigit, names))} - {1})

    def _detach(self) -> None:
        os.setsid()


class Groups(Processes):
    """Without a namespace, the best that is portable: one process group for each child."""

    def __init__(self, rlimits: Mapping[str, int]) -> None:
        super().__init__(rlimits)
        self._groups: set[int] = set()
        if linux.AVAILABLE:
            linux.prctl(linux.Option.SET_CHILD_SUBREAPER, 1)

    def adopt(self, pid: int, template: Template | None = None) -> Child:
        with suppress(OSError):  # Both sides do it, so that it holds whichever runs first.
            os.setpgid(pid, pid)
        self._groups.add(pid)
        return super().adopt(pid, template)

    def spare(self, leader: Child) -> None:
        self._groups.remove(leader.pid)
        super().spare(leader)

    def kill_all(self, but: Child | None = None) -> None:
        spared = {but.pid} if but else set()
        for group in self._groups - spared:
            self._signal_group(group, signal.SIGKILL)
            if leader := self._children.get(group):  # It may be a template's child, and not ours.
                self.kill(leader)
            while self._wait(-group):
                pass
        self._groups &= spared
        while strays := self._without_spared({*self._children, *self._adopted()} - spared):
            for pid in strays:
                _kill(pid)
                self._wait(pid)

    def _adopted(self) -> list[int]:
        """On Linux, a process that left its group becomes our child once its parent is dead."""
        try:
            return [*map(int, Path("/proc/thread-self/children").read_text().split())]
        except OSError:
            return []

    def _signal(self, number: int) -> None:
        for group in [*self._groups]:
            self._signal_group(group, number)

    def _signal_group(self, group: int, number: int) -> None:
        try:
            os.killpg(group, number)
        except (ProcessLookupError, PermissionError):  # macOS gives the latter for zombies.
            self._groups.discard(group)  # Its number may be given to a stranger.

    def _detach(self) -> None:
        os.setpgid(0, 0)


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return None


def _permitted(name: str, value: int) -> tuple[int, int]:
    limit: int = getattr(resource, name)
    _, ceiling = resource.getrlimit(limit)
    return limit, value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)


def _renumber(descriptors: Sequence[int]) -> None:
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number, inheritable=number < 3)
    os.closerange(len(descriptors), 1024)  # All that the supervisor's `select` can watch.
