"""`/_emulator/plan`: how an audit records a run's decision points, and changes one."""

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ptc_emulator.http.bodies import read_body
from ptc_emulator.http.context import control_workspace
from ptc_emulator.http.responses import json_response
from ptc_emulator.scripts.loading import describe
from ptc_emulator.variations.faults import AnyFault
from ptc_emulator.variations.points import Point
from ptc_emulator.variations.replay import Replay
from ptc_emulator.wire.errors import UsageError


class _Plan(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    made_up: bool = False
    fault: AnyFault | None = None
    start: Point | None = None


async def post_plan(request: Request) -> Response:
    workspace = await control_workspace(request)
    try:
        plan = _Plan.model_validate_json(await read_body(request))
    except ValidationError as invalid:
        raise UsageError("; ".join(map(describe, invalid.errors()))) from None
    workspace.decisions.replay = Replay(plan.made_up, plan.fault, plan.start)
    return json_response(request, {"status": "ok"})


async def get_plan(request: Request) -> Response:
    replay = (await control_workspace(request)).decisions.replay or Replay()
    points = [point.as_json() for point in replay.points]
    return json_response(request, {"points": points, "fired": replay.fired})


ROUTES = [
    Route("/_emulator/plan", post_plan, methods=["POST"]),
    Route("/_emulator/plan", get_plan, methods=["GET"]),
]
