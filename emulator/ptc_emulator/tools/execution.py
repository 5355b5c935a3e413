"""What Python and bash have in common once they finish."""

from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.server_tools import SOLE_ARGUMENTS
from ptc_emulator.workspace.workspace import Workspace
from ptc_sandbox import FileProblem, Finished, Sandbox


async def finish_execution(
    call: Json, finished: Finished, sandbox: Sandbox, workspace: Workspace, conversation: str
) -> Json:
    """Store the output files, note the execution, and give the result's content."""
    files = []
    for output in finished.files:
        try:
            chunks = sandbox.read_file(output.path)
            files.append(await workspace.files.add(output.name, chunks, downloadable=True))
        except FileProblem as problem:
            message = f"the output file {output.name!r} was not saved: {problem}"
            workspace.journal.record("notice", conversation, message=message)
    outcome = {
        "stdout": finished.stdout,
        "stderr": finished.stderr,
        "return_code": finished.return_code,
    }
    workspace.journal.record(
        "execution",
        conversation,
        None,
        id=call["id"],
        tool=call["name"],
        code=call["input"][SOLE_ARGUMENTS[call["name"]]],
        **outcome,
        files=[stored.describe(old_shape=True) for stored in files],
    )
    return {
        "type": f"{call['name']}_result",
        **outcome,
        "content": [{"type": f"{call['name']}_output", "file_id": stored.id} for stored in files],
    }
