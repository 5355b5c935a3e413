"""`bash_code_execution`: a shell command, in the same container as the Python."""

from ptc_emulator.tools.base import Done, ToolContext, text_argument
from ptc_emulator.tools.execution import Execution
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.server_tools import ToolFailure
from ptc_emulator.workspace.files import MAX_FILE_BYTES


async def run(call: Json, context: ToolContext) -> Done:
    command = text_argument(call, "command")
    async with context.container.running() as sandbox:
        execution = Execution.start(call, sandbox, context)
        finished = await sandbox.run_bash(command, on_output=execution.on_output)
        if finished.timed_out:
            raise ToolFailure("execution_time_exceeded")
        if any(output.size > MAX_FILE_BYTES for output in finished.files):
            raise ToolFailure("output_file_too_large")
        return Done({"content": await execution.finish(finished)})
