"""The control API, under `/_emulator`. Bodies are JSON, whatever their content type says."""

from dataclasses import asdict
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ptc_emulator.http.bodies import read_body
from ptc_emulator.http.context import control_key, control_workspace, emulation_of
from ptc_emulator.http.responses import json_response
from ptc_emulator.rules.shape import parse_json
from ptc_emulator.scripts.loading import ScriptError, describe, parse_scripts
from ptc_emulator.variations.faults import Fault
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.workspace.clock import timestamp
from ptc_emulator.workspace.model_saw import model_saw
from ptc_emulator.workspace.workspace import Workspace

M = TypeVar("M", bound=BaseModel)

_MAX_SKIPPED_SECONDS = 100 * 365 * 86_400


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class _Advance(_Body):
    advance_seconds: float = Field(ge=0)


class _Seed(_Body):
    seed: int


async def health(request: Request) -> Response:
    return json_response(request, {"status": "ok", "sandbox": emulation_of(request).sandbox_name})


async def post_scripts(request: Request) -> Response:
    workspace = await control_workspace(request)
    try:
        scripts = parse_scripts(await _json(request))
    except ScriptError as error:
        raise UsageError(str(error)) from None
    workspace.library.post(scripts, optional=_flag(request, "optional"))
    return json_response(request, {"scripts": [script.name for script in scripts]})


async def advance_clock(request: Request) -> Response:
    return await advance_clock_of(await control_workspace(request), request)


async def advance_clock_of(workspace: Workspace, request: Request) -> Response:
    seconds = _parse(_Advance, await _json(request)).advance_seconds
    if workspace.clock.skipped + seconds > _MAX_SKIPPED_SECONDS:
        raise UsageError("the clock can be moved by at most 100 years.")
    workspace.clock.skipped += seconds
    await workspace.containers.settle()
    await workspace.batches.run_due(list(workspace.batches.by_id.values()))
    return json_response(request, {"now": timestamp(workspace.clock.now())})


async def post_faults(request: Request) -> Response:
    workspace = await control_workspace(request)
    faults = await faults_in(request)
    workspace.inject(faults)
    return json_response(request, {"faults": [fault.type for fault in faults]})


async def faults_in(request: Request) -> list[Fault]:
    body = await _json(request)
    return [_parse(Fault, each) for each in (body if isinstance(body, list) else [body])]


async def post_seed(request: Request) -> Response:
    workspace = await control_workspace(request)
    seed = _parse(_Seed, await _json(request)).seed
    workspace.seed(seed)
    return json_response(request, {"seed": seed})


async def journal(request: Request) -> Response:
    workspace = await control_workspace(request)
    raw = _flag(request, "raw")
    workspace.expire_due()
    entries, dropped = workspace.journal.entries(raw=raw), workspace.journal.dropped
    limits_hit = workspace.journal.limits_hit
    return json_response(
        request, {"entries": entries, "dropped": dropped, "limits_hit": limits_hit}
    )


async def requests(request: Request) -> Response:
    workspace = await control_workspace(request)
    kept = workspace.journal.requests()
    dropped = workspace.verifier.requests - len(kept)
    return json_response(request, {"requests": kept, "dropped": dropped})


async def what_the_model_saw(request: Request) -> Response:
    workspace = await control_workspace(request)
    return json_response(request, {"texts": model_saw(workspace.journal, workspace.files)})


async def verify(request: Request) -> Response:
    workspace = await control_workspace(request)
    everywhere = _flag(request, "everywhere")
    workspaces = emulation_of(request).workspaces
    problems = workspaces.problems() if everywhere else workspace.problems()
    count = workspaces.requests() if everywhere else workspace.verifier.requests
    verdict = {"ok": not problems, "problems": list(map(asdict, problems)), "requests": count}
    return json_response(request, verdict)


async def reset(request: Request) -> Response:
    emulation_of(request).workspaces.reset(await control_key(request))
    return json_response(request, {"status": "ok"})


ROUTES = [
    Route("/_emulator/health", health, methods=["GET"]),
    Route("/_emulator/scripts", post_scripts, methods=["POST"]),
    Route("/_emulator/clock", advance_clock, methods=["POST"]),
    Route("/_emulator/faults", post_faults, methods=["POST"]),
    Route("/_emulator/seed", post_seed, methods=["POST"]),
    Route("/_emulator/journal", journal, methods=["GET"]),
    Route("/_emulator/requests", requests, methods=["GET"]),
    Route("/_emulator/model_saw", what_the_model_saw, methods=["GET"]),
    Route("/_emulator/verify", verify, methods=["GET"]),
    Route("/_emulator/reset", reset, methods=["POST"]),
]


def _flag(request: Request, name: str) -> bool:
    value = request.query_params.get(name, "false").lower()
    if value not in ("true", "false"):
        raise UsageError(f"{name}: should be true or false")
    return value == "true"


async def _json(request: Request) -> Any:
    return parse_json(await read_body(request))


def _parse(model: type[M], data: Any) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        raise UsageError("; ".join(map(describe, invalid.errors()))) from None
