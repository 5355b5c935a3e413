"""The control API, under `/_emulator`. Bodies are JSON, whatever their content type says."""

import base64
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ptc_emulator.http.bodies import read_body
from ptc_emulator.http.context import control_key, control_workspace, emulation_of
from ptc_emulator.http.responses import json_response
from ptc_emulator.journal.events import Notice
from ptc_emulator.journal.lines import printable
from ptc_emulator.journal.records import Problem, checked_expectation
from ptc_emulator.loop.effects import inject
from ptc_emulator.models.function import NAME, FunctionScript
from ptc_emulator.rules.shape import parse_json
from ptc_emulator.scripts.loading import ScriptError, describe, load_text, parse_scripts
from ptc_emulator.text_files import UnreadableText, decode
from ptc_emulator.variations.faults import Fault
from ptc_emulator.verdict.findings import Findings
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.workspace.clock import timestamp
from ptc_emulator.workspace.model_saw import model_saw
from ptc_emulator.workspace.workspace import Workspace

M = TypeVar("M", bound=BaseModel)

_MAX_SKIPPED_SECONDS = 100 * 365 * 86_400
_OK = {"status": "ok"}
_EXECUTION_FIELDS = ("id", "tool", "code", "stdout", "stderr", "return_code")


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class _Advance(_Body):
    advance_seconds: float = Field(ge=0)


class _Seed(_Body):
    seed: int


class _ScriptFile(_Body):
    name: str
    content: str  # In base64, since the file may be in any of the UTF encodings.


class _ScriptFiles(_Body):
    files: list[_ScriptFile] = Field(min_length=1)


class _Answer(_Body):
    step: Any = None
    error: str | None = None
    read_failure: bool = False
    read_results: list[int] = []


class _Escape(_Body):
    url: str
    detail: str = ""


class _Accepted(_Body):
    drifts: list[Json]


async def health(request: Request) -> Response:
    return json_response(request, {"status": "ok", "sandbox": emulation_of(request).sandbox_name})


# Arranging


async def post_scripts(request: Request) -> Response:
    workspace = await _workspace(request)
    try:
        scripts = parse_scripts(await json_body(request))
    except ScriptError as error:
        raise UsageError(str(error)) from None
    workspace.library.post(scripts, optional=flag(request, "optional"))
    return json_response(request, {"scripts": [script.name for script in scripts]})


async def post_script_files(request: Request) -> Response:
    workspace = await _workspace(request)
    scripts = []
    for file in parse_body(_ScriptFiles, await json_body(request)).files:
        try:
            text = decode(base64.b64decode(file.content, validate=True), file.name)
            scripts += load_text(Path(file.name), text, workspace.script_files)
        except (ScriptError, UnreadableText) as error:
            raise UsageError(str(error)) from None
        except ValueError as error:
            raise UsageError(f"{printable(file.name)}: {error}") from None
    workspace.library.post(scripts, optional=flag(request, "optional"))
    for message in dict.fromkeys(each for script in scripts for each in script.notices):
        workspace.emit(Notice(None, message, "script"))
    return json_response(request, {"scripts": [script.name for script in scripts]})


async def play_the_model(request: Request) -> Response:
    """Streams questions until the caller hangs up, is replaced, or the workspace is reset."""
    workspace, script = await _workspace(request), FunctionScript.new()
    if isinstance(earlier := workspace.library.posted.get(NAME), FunctionScript):
        earlier.questions.close()
    workspace.library.post([script])

    async def until_disconnected() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    workspace.spawn(until_disconnected()).add_done_callback(lambda _: script.questions.close())
    return StreamingResponse(script.questions.lines(), media_type="application/x-ndjson")


async def answer_question(request: Request) -> Response:
    workspace = await _workspace(request)
    answer = parse_body(_Answer, await json_body(request))
    if isinstance(script := workspace.library.posted.get(NAME), FunctionScript):
        script.questions.answer(request.path_params["question"], dict(answer))
    return json_response(request, _OK)


async def advance_clock(request: Request) -> Response:
    return await advance_clock_of(await _workspace(request), request)


async def advance_clock_of(workspace: Workspace, request: Request) -> Response:
    seconds = parse_body(_Advance, await json_body(request)).advance_seconds
    if workspace.clock.skipped + seconds > _MAX_SKIPPED_SECONDS:
        raise UsageError("the clock can be moved by at most 100 years.")
    workspace.clock.skipped += seconds
    await workspace.containers.settle()
    await workspace.batches.run_due(list(workspace.batches.by_id.values()))
    return json_response(request, {"now": timestamp(workspace.clock.now())})


async def post_faults(request: Request) -> Response:
    workspace = await _workspace(request)
    faults = await faults_in(request)
    inject(workspace, faults)
    return json_response(request, {"faults": [fault.type for fault in faults]})


async def faults_in(request: Request) -> list[Fault]:
    body = await json_body(request)
    return [parse_body(Fault, each) for each in (body if isinstance(body, list) else [body])]


async def post_seed(request: Request) -> Response:
    workspace = await _workspace(request)
    seed = parse_body(_Seed, await json_body(request)).seed
    workspace.seed(seed)
    return json_response(request, {"seed": seed})


async def reset(request: Request) -> Response:
    key = await control_key(request)
    emulation_of(request).workspaces.reset(key, is_final=flag(request, "final"))
    return json_response(request, _OK)


# What happened


async def journal(request: Request) -> Response:
    workspace = await _workspace(request)
    raw = flag(request, "raw")
    workspace.expire_due()
    entries, dropped = workspace.journal.entries(raw=raw), workspace.journal.dropped
    limits_hit = workspace.journal.limits_hit
    return json_response(
        request, {"entries": entries, "dropped": dropped, "limits_hit": limits_hit}
    )


async def requests(request: Request) -> Response:
    workspace = await _workspace(request)
    kept = workspace.journal.requests()
    dropped = workspace.verifier.found.requests - len(kept)
    return json_response(request, {"requests": kept, "dropped": dropped})


async def what_the_model_saw(request: Request) -> Response:
    workspace = await _workspace(request)
    return json_response(request, {"texts": model_saw(workspace.journal, workspace.files)})


async def calls(request: Request) -> Response:
    entries = _asserted_entries(await _workspace(request))
    results = {entry["id"]: entry for entry in entries if entry["kind"] == "result"}
    made = [
        {
            "id": entry["id"],
            "name": entry["name"],
            "input": entry["input"],
            "from_code": entry["execution"] is not None,
            "result": results.get(entry["id"], {}).get("content"),
            "is_error": results.get(entry["id"], {}).get("is_error", False),
        }
        for entry in entries
        if entry["kind"] == "call" and entry["runs_on"] == "client"
    ]
    return JSONResponse({"calls": made})  # Unlike orjson, it writes an integer of any length.


async def executions(request: Request) -> Response:
    runs: list[Json] = [
        {name: entry[name] for name in _EXECUTION_FIELDS}
        | {"files": {file["filename"]: file["id"] for file in entry["files"]}}
        for entry in _asserted_entries(await _workspace(request))
        if entry["kind"] == "execution"
    ]
    stdout = "".join(run["stdout"] for run in runs)
    return json_response(request, {"executions": runs, "stdout": stdout})


def _asserted_entries(workspace: Workspace) -> list[Json]:
    """The entries that a test asserts on, without the calls that an audit has added.

    It refuses if entries were dropped, since an assertion could then pass for the wrong reason.
    """
    workspace.expire_due()
    if workspace.journal.dropped:
        raise UsageError(f"the journal is incomplete: {'; '.join(workspace.journal.limits_hit)}")
    added = workspace.decisions.hidden_calls
    entries = workspace.journal.entries(exact=True)
    return [each for each in entries if added.isdisjoint((each.get("id"), each.get("execution")))]


# The verdict


async def verify(request: Request) -> Response:
    workspace, workspaces = await _workspace(request), emulation_of(request).workspaces
    try:
        expected = set(map(checked_expectation, request.query_params.getlist("expect")))
    except ValueError as error:
        raise UsageError(f"expect: {error}") from None
    findings = _findings(request, workspace)
    stray = 0 if findings.requests else workspaces.count_stray_keys(workspace.controlled_since or 0)
    verdict = findings.verdict(expected, stray)
    if not flag(request, "everywhere"):
        workspace.read_problems = set(verdict.problems)
    return json_response(request, {"ok": verdict.ok, **asdict(verdict)})


async def usage(request: Request) -> Response:
    findings = _findings(request, await _workspace(request))
    return json_response(request, asdict(findings.verdict().usage))


async def outputs(request: Request) -> Response:
    findings = _findings(request, await _workspace(request))
    return json_response(request, {"outputs": list(findings.outputs.values())})


async def post_accepted(request: Request) -> Response:
    workspace = await _workspace(request)
    drifts = parse_body(_Accepted, await json_body(request)).drifts
    if flag(request, "everywhere"):
        emulation_of(request).workspaces.accept(drifts)
    else:
        workspace.verifier.found.accept(drifts)
    return json_response(request, _OK)


async def post_escaped(request: Request) -> Response:
    workspace = await _workspace(request)
    escape = parse_body(_Escape, await json_body(request))
    # A URL's credentials and query may be secrets.
    address = escape.url.split("://")[-1].split("?")[0].split("#")[0].rpartition("@")[2]
    message = (
        f"A request to {address[:200]} was stopped before it was sent. Have that client take its "
        f"address from ANTHROPIC_BASE_URL. {escape.detail[:1000]}"
    )
    workspace.verifier.found.add_problem(Problem("escaped_request", printable(message).strip()))
    return json_response(request, _OK)


def _findings(request: Request, workspace: Workspace) -> Findings:
    owner = emulation_of(request).workspaces if flag(request, "everywhere") else workspace
    return owner.findings()


ROUTES = [
    Route("/_emulator/health", health, methods=["GET"]),
    Route("/_emulator/scripts", post_scripts, methods=["POST"]),
    Route("/_emulator/script_files", post_script_files, methods=["POST"]),
    Route("/_emulator/model", play_the_model, methods=["POST"]),
    Route("/_emulator/model/{question}", answer_question, methods=["POST"]),
    Route("/_emulator/clock", advance_clock, methods=["POST"]),
    Route("/_emulator/faults", post_faults, methods=["POST"]),
    Route("/_emulator/seed", post_seed, methods=["POST"]),
    Route("/_emulator/journal", journal, methods=["GET"]),
    Route("/_emulator/requests", requests, methods=["GET"]),
    Route("/_emulator/model_saw", what_the_model_saw, methods=["GET"]),
    Route("/_emulator/verify", verify, methods=["GET"]),
    Route("/_emulator/calls", calls, methods=["GET"]),
    Route("/_emulator/executions", executions, methods=["GET"]),
    Route("/_emulator/usage", usage, methods=["GET"]),
    Route("/_emulator/outputs", outputs, methods=["GET"]),
    Route("/_emulator/accepted", post_accepted, methods=["POST"]),
    Route("/_emulator/escaped", post_escaped, methods=["POST"]),
    Route("/_emulator/reset", reset, methods=["POST"]),
]


async def _workspace(request: Request) -> Workspace:
    workspace = await control_workspace(request)
    workspace.controlled_since = workspace.controlled_since or time.monotonic()
    return workspace


def flag(request: Request, name: str) -> bool:
    value = request.query_params.get(name, "false").lower()
    if value not in ("true", "false"):
        raise UsageError(f"{name}: should be true or false")
    return value == "true"


async def json_body(request: Request) -> Any:
    return parse_json(await read_body(request))


def parse_body(model: type[M], data: Any) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        raise UsageError("; ".join(map(describe, invalid.errors()))) from None
