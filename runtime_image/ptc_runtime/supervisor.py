"""The process that the host talks to. It has one thread, and runs none of the code it is given.

It reads its input at all times and exits at the end of it, which takes the sandbox along. So a
sandbox outlives its owner by milliseconds, however the owner dies.
"""

import os
import select
import signal
from contextlib import suppress
from pathlib import Path

from ptc_runtime import bytecode, linux, localhost
from ptc_runtime.files import WorkFolders, describe_problem, write_all
from ptc_runtime.lease import Lease
from ptc_runtime.processes import Groups, Namespace
from ptc_runtime.protocol import Frame, FrameParser, Op, ProtocolError, RuntimeSettings
from ptc_runtime.scrub import Scrubber, wipe
from ptc_runtime.templates import Templates
from ptc_runtime.virtualenv import Virtualenv

_FROM_HOST, _TO_HOST = 0, 1


class Supervisor:
    _lease: Lease

    def __init__(self, settings: RuntimeSettings) -> None:
        self._settings = settings
        self._processes = (Namespace if settings["confined"] else Groups)(settings["rlimits"])
        self._files = files = WorkFolders(settings["root"], settings["disk_bytes"])
        self._virtualenv = Virtualenv(settings)
        fixtures = self._virtualenv.create()
        self._virtualenv.enter()
        self._scrubber = Scrubber(files.work_folders, fixtures, confined=settings["confined"])
        self._parser = FrameParser()
        os.environ.update(HOME=str(files.home), TMPDIR=str(files.temporary))
        self._templates = Templates(settings, self._processes, files.home, _FROM_HOST)

        # From inside its namespace, pid 1 gets only the signals that it has a handler for.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        linux.set_dumpable(False)
        self._child_changed = _watch_children()
        self._name_server = localhost.listen() if settings["confined"] else None

    def serve(self) -> None:
        try:
            with suppress(ConnectionError):
                self._begin_lease(0, wants_bytecode=bytecode.is_wanted(self._settings["cache"]))
                while self._step():
                    pass
        finally:
            self._templates.close()
            self._processes.kill_all()
            if not self._settings["confined"]:
                wipe(root := Path(self._settings["root"]))
                root.rmdir()

    def _step(self) -> bool:
        """Wait for something to happen and deal with it. Return whether the host is still there."""
        readers, writers, timeout = self._lease.interests()
        readers += (_FROM_HOST, self._child_changed)
        if self._name_server:
            readers.append(self._name_server.fileno())
        readable, _, _ = select.select(readers, writers, (), timeout)
        if self._name_server and self._name_server.fileno() in readable:
            localhost.answer(self._name_server)
        if self._child_changed in readable:
            os.read(self._child_changed, 4096)
            self._processes.reap()
        if _FROM_HOST in readable:
            if not (data := os.read(_FROM_HOST, 1 << 16)):
                return False
            for request in self._parser.feed(data):
                self._handle(request)
            readable = []  # It may describe a lease or an interpreter that is no more.
        self._lease.advance(readable)
        return True

    def _handle(self, request: Frame) -> None:
        match request.op:
            case Op.RESUME | Op.TIME_OUT | Op.CONTINUE:
                self._lease.resume(request)
            case Op.RUN_PYTHON:
                self._lease.run_python(request)
            case Op.RUN_BASH:
                self._lease.run_bash(request)
            case Op.ABORT:
                self._lease.abort(request)
            case Op.READ | Op.WRITE:
                _send(self._transfer(request))
            case Op.MISSING:
                names = [*filter(self._virtualenv.lacks, request.fields()["names"])]
                _send(Frame.of(Op.READY, request.request_id, names=names))
            case Op.PING:
                _send(Frame(Op.READY, request.request_id))
            case Op.SCRUB:
                self._lease.close()
                self._scrubber.scrub()
                self._begin_lease(request.request_id)
            case _:
                raise ProtocolError(f"{request.op.name} is not a request")

    def _begin_lease(self, request_id: int, **fields: object) -> None:
        self._files.lay_out()
        _send(Frame.of(Op.READY, request_id, **fields))
        self._templates.replenish()
        self._lease = Lease(
            self._settings, self._processes, self._files, self._virtualenv, self._templates, _send
        )

    def _transfer(self, request: Frame) -> Frame:
        fields = request.fields()
        path = fields["path"]
        try:
            if request.op is Op.READ:
                return Frame.of(
                    Op.FILE, request.request_id, self._files.read(path, fields["offset"])
                )
            existed = self._files.write(path, request.body, append=fields["append"])
            return Frame.of(Op.FILE, request.request_id, existed=existed)
        except (OSError, ValueError) as error:
            return Frame.of(Op.FILE_PROBLEM, request.request_id, **describe_problem(error, path))


def _send(*frames: Frame) -> None:
    write_all(_TO_HOST, b"".join(map(Frame.encode, frames)))


def _watch_children() -> int:
    """A descriptor that becomes readable when a child dies.

    The end of a child's socket would not do, since the child's own children may hold it open.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    return reader
