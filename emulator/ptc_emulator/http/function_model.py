"""The control routes behind `ptc.model`."""

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from ptc_emulator.http.bodies import read_body
from ptc_emulator.http.context import control_workspace
from ptc_emulator.http.responses import json_response
from ptc_emulator.models.function import NAME, FunctionScript
from ptc_emulator.rules.shape import parse_json
from ptc_emulator.wire.errors import UsageError


async def play_the_model(request: Request) -> Response:
    """Streams questions until the caller hangs up, is replaced, or the workspace is reset."""
    workspace, script = await control_workspace(request), FunctionScript.new()
    if isinstance(earlier := workspace.library.posted.get(NAME), FunctionScript):
        earlier.questions.close()
    workspace.library.post([script])

    async def until_disconnected() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    workspace.spawn(until_disconnected()).add_done_callback(lambda _: script.questions.close())
    return StreamingResponse(script.questions.lines(), media_type="application/x-ndjson")


async def answer_question(request: Request) -> Response:
    workspace = await control_workspace(request)
    answer = parse_json(await read_body(request))
    if not isinstance(answer, dict):
        raise UsageError("an answer is an object with `step` or `error`.")
    if isinstance(script := workspace.library.posted.get(NAME), FunctionScript):
        script.questions.answer(request.path_params["question"], answer)
    return json_response(request, {"status": "ok"})


ROUTES = [
    Route("/_emulator/model", play_the_model, methods=["POST"]),
    Route("/_emulator/model/{question}", answer_question, methods=["POST"]),
]
