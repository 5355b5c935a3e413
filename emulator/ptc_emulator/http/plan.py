"""`/_emulator/plan`: how an audit records a run's points, and asks for faults at some of them."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ptc_emulator.http.bodies import read_body
from ptc_emulator.http.context import control_workspace
from ptc_emulator.http.responses import json_response
from ptc_emulator.rules.shape import parse_json
from ptc_emulator.scripts.loading import describe
from ptc_emulator.variations.plans import (
    MAX_QUEUED_FAULTS,
    ArmedFault,
    Plan,
    PlannedFault,
    may_call_line,
)
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import UsageError

M = TypeVar("M", bound=BaseModel)


class _PlanPart(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class _NewPlan(_PlanPart):
    """`Plan` explains the fields."""

    faults: list[PlannedFault] = Field([], max_length=MAX_QUEUED_FAULTS)
    may_call: list[str] = []
    made_up: bool = False
    ask: bool = False
    declined: frozenset[str] = frozenset()
    repeat_calls: bool = False
    allow: frozenset[str] = frozenset()


class _NextTurn(_PlanPart):
    passes: int | None = Field(None, ge=0)


class _Amendment(_PlanPart):
    may_call: list[str] = []
    turn: _NextTurn | None = None


async def post_plan(request: Request) -> Response:
    workspace = await control_workspace(request)
    fields = dict(await _parse(_NewPlan, request))
    workspace.decisions.admit(fields.pop("may_call"))
    faults = [ArmedFault(each, start=each.start) for each in fields.pop("faults")]
    workspace.decisions.follow(plan := Plan(faults, **fields))
    workspace.files.makes_up_missing = workspace.skills.makes_up_missing = plan.made_up
    return json_response(request, {"status": "ok"})


async def amend_plan(request: Request) -> Response:
    """Admit more tools, or announce a chat's next turn. Either releases a held response."""
    decisions = (await control_workspace(request)).decisions
    amendment = await _parse(_Amendment, request)
    if amendment.turn:
        if (plan := decisions.plan) is None:
            raise UsageError("a turn needs a plan. Post one first.")
        plan.turn, plan.passes, plan.last_outcome = plan.turn + 1, amendment.turn.passes, None
        decisions.follow(plan)
    decisions.releases += 1
    decisions.admit(amendment.may_call)
    return await get_plan(request)


async def get_plan(request: Request) -> Response:
    workspace = await control_workspace(request)
    plan, unadmitted = workspace.decisions.plan or Plan(), workspace.decisions.unadmitted
    state: Json = {
        "fired": [each.fired for each in plan.faults],
        "unadmitted": list(unadmitted.values()),
        "may_call_line": may_call_line(unadmitted),
        "requests": workspace.verifier.found.requests,
        "open": len(workspace.replies.readers),
        "last": plan.last_outcome,
        "seq": workspace.journal.sequence,
    }
    if request.query_params.get("points") == "true":
        state["points"] = [point.as_json() for point in plan.points]
    return json_response(request, state)


async def _parse(model: type[M], request: Request) -> M:
    try:
        return model.model_validate(parse_json(await read_body(request)))
    except ValidationError as invalid:
        raise UsageError("; ".join(map(describe, invalid.errors()))) from None


ROUTES = [
    Route("/_emulator/plan", post_plan, methods=["POST"]),
    Route("/_emulator/plan", amend_plan, methods=["PATCH"]),
    Route("/_emulator/plan", get_plan, methods=["GET"]),
]
