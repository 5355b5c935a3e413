"""`bash_code_execution`: a shell command, in the same container as the Python."""

from ptc_emulator.tools.base import ServerTool, ToolContext, ToolFailure, text_argument
from ptc_emulator.tools.execution import finish_execution
from ptc_emulator.wire.blocks import Json
from ptc_emulator.workspace.files import MAX_FILE_BYTES


async def run(call: Json, context: ToolContext) -> Json:
    command = text_argument(call, "command")
    async with context.container.running(context.request.transcript) as sandbox:
        finished = await sandbox.run_bash(command)
        if finished.timed_out:
            raise ToolFailure("execution_time_exceeded")
        if any(output.size > MAX_FILE_BYTES for output in finished.files):
            raise ToolFailure("output_file_too_large")
        content = await finish_execution(
            call, finished, sandbox, context.workspace, context.conversation.id
        )
    return {"content": content}


TOOL = ServerTool("bash_code_execution_tool_result", run, needs_container=True)
