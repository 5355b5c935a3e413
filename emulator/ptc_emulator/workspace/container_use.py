"""One response's use of a container."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ptc_emulator.conversation.transcript import Transcript
from ptc_emulator.tools.base import ToolFailure
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.workspace.containers import Container, SandboxBudget
from ptc_emulator.workspace.conversations import Conversation
from ptc_emulator.workspace.lifecycle import Event, State
from ptc_emulator.workspace.workspace import Workspace
from ptc_sandbox import FileProblem, Sandbox, SandboxLost


class ContainerLease:
    """Holds a container from the moment a request is accepted, and makes one if code needs it."""

    def __init__(
        self,
        sandboxes: SandboxBudget,
        workspace: Workspace,
        conversation: Conversation,
        named: Container | None,
    ) -> None:
        self._sandboxes = sandboxes
        self._workspace = workspace
        self._conversation = conversation
        self._locked = False
        self.current = named
        self.used = False  # Whether code ran, resumed or is pending.
        if named:
            workspace.containers.hold(named)

    async def open(self) -> Container:
        """The container for code to run in, once no other request is using it."""
        self.used = True
        if self.current and not self._locked:
            await self.current.lock.acquire()
            self._locked = True
        if self.current and self.current.state is not State.GONE:
            return self.current
        self.close()
        containers, conversation = self._workspace.containers, self._conversation
        self.current = containers.create(conversation.opaque_id("container"), conversation)
        containers.hold(self.current)
        return await self.open()

    @asynccontextmanager
    async def running(
        self, transcript: Transcript, *, resuming: bool = False
    ) -> AsyncIterator[Sandbox]:
        """The sandbox, for one execution. A container left with a cell is suspended."""
        container = await self.open()
        if container.cell and not resuming:
            raise UsageError(
                f"{container.id} is suspended until {', '.join(list(container.cell.waiting)[:3])} "
                "is answered, so it can't run other code. Answer it, or leave `container` out."
            )
        container.sandbox = container.sandbox or await self._sandboxes.lease()
        container.on(Event.RUN)
        container.cell = None
        try:
            if not resuming:
                await self._upload(container, container.sandbox, transcript)
            yield container.sandbox
        except (ToolFailure, UsageError):
            raise
        except SandboxLost:
            self._workspace.containers.lose(container)
            raise ToolFailure("unavailable", "The container was lost.") from None
        except BaseException:
            container.on(Event.LOSE)  # Stopped halfway, so nobody knows what state it is in.
            raise
        finally:
            if container.state is State.RUNNING:
                container.on(Event.SUSPEND if container.cell else Event.FINISH)

    def describe(self) -> Json | None:
        if self.current:
            self._workspace.containers.touch(self.current)
        return self.current.describe() if self.current and self.used else None

    def close(self) -> None:
        if self.current:
            if self._locked:
                self.current.lock.release()
            self._workspace.containers.touch(self.current)
            self._workspace.containers.let_go(self.current)
        self.current, self._locked = None, False

    async def _upload(self, container: Container, sandbox: Sandbox, transcript: Transcript) -> None:
        for file_id in uploads_of(transcript):
            stored = self._workspace.files.by_id.get(file_id)
            if stored and file_id not in container.uploads:
                try:
                    await sandbox.put_input(stored.filename, stored.chunks())
                except FileProblem as problem:
                    message = f"{stored.filename} could not be put in the container: {problem}"
                    raise UsageError(message) from None
                container.uploads.add(file_id)


def uploads_of(transcript: Transcript) -> list[str]:
    """As on the real service, only the current turn's uploads reach a container."""
    turn = transcript.seen[transcript.turn_from :]
    return [entry.block["file_id"] for entry in turn if entry.block["type"] == "container_upload"]
