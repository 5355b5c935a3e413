"""What Python and bash have in common: an execution, its live output, and how it ends."""

from dataclasses import dataclass
from typing import Literal

from ptc_emulator.journal.events import (
    Emit,
    ExecutionFinished,
    ExecutionStarted,
    Notice,
    OutputPrinted,
)
from ptc_emulator.tools.base import ToolContext
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.server_tools import SOLE_ARGUMENTS
from ptc_emulator.workspace.files import Files
from ptc_sandbox import FileProblem, Finished, Sandbox


@dataclass(slots=True)
class Execution:
    """It may outlive the request that began it, so it keeps little of the context."""

    call: Json
    sandbox: Sandbox
    conversation: str
    files: Files
    emit: Emit
    in_new_container: bool

    @classmethod
    def start(cls, call: Json, sandbox: Sandbox, context: ToolContext) -> "Execution":
        conversation, is_new = context.conversation.id, context.container.is_new
        context.emit(ExecutionStarted(conversation, call["id"]))
        return cls(call, sandbox, conversation, context.files, context.emit, is_new)

    def on_output(self, stream: Literal["stdout", "stderr"], text: str) -> None:
        self.emit(OutputPrinted(self.conversation, self.call["id"], stream, text))

    async def finish(self, finished: Finished) -> Json:
        """Store the output files, emit the execution, and give the result's content."""
        name, saved = self.call["name"], []
        for output in finished.files:
            try:
                chunks = self.sandbox.read_file(output.path)
                saved.append(await self.files.add(output.name, chunks, downloadable=True))
            except FileProblem as problem:
                message = f"the output file {output.name!r} was not saved: {problem}"
                self.emit(Notice(self.conversation, message))
        self.emit(
            ExecutionFinished(
                self.conversation,
                id=self.call["id"],
                tool=name,
                code=self.call["input"][SOLE_ARGUMENTS[name]],
                stdout=finished.stdout,
                stderr=finished.stderr,
                return_code=finished.return_code,
                files=[stored.describe(old_shape=True) for stored in saved],
                stray_files=list(finished.stray_files),
                in_new_container=self.in_new_container,
                unawaited=list(finished.unawaited),
                crashes=list(finished.crashes),
                loose_calls=list(finished.loose_calls),
            )
        )
        return {
            "type": f"{name}_result",
            "stdout": finished.stdout,
            "stderr": finished.stderr,
            "return_code": finished.return_code,
            "content": [{"type": f"{name}_output", "file_id": stored.id} for stored in saved],
        }
