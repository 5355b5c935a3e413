"""The page's own routes, under `/_emulator/inspector`, and the control API's for traces."""

import glob
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from typing import Annotated

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ptc_emulator.emulation import Emulation
from ptc_emulator.http.bodies import read_body
from ptc_emulator.http.context import control_workspace, key_of
from ptc_emulator.http.control import advance_clock_of, faults_in, flag, parse_body
from ptc_emulator.http.responses import file_response
from ptc_emulator.inspector.entries import (
    abridge,
    attachments,
    read_entry,
    whole_text,
    with_unread_prompt,
)
from ptc_emulator.inspector.live import (
    NEXT,
    Activities,
    FaultQueues,
    can_expire,
    describe_conversation,
    described,
    fault_types,
    list_containers,
    unadmitted_tools,
)
from ptc_emulator.inspector.page import FOLDER, HEADERS, MEDIA_TYPES, standalone
from ptc_emulator.inspector.rows import Row, RowIndex
from ptc_emulator.inspector.trace import Captures, Mask, build_trace
from ptc_emulator.journal.lines import timeline
from ptc_emulator.journal.records import checked_expectation
from ptc_emulator.loop.effects import inject
from ptc_emulator.rules.shape import parse_json
from ptc_emulator.scripts.loading import ScriptError
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.workspace.workspace import Workspace

Endpoint = Callable[[Request], Awaitable[Response]]

_PREFIX = "/_emulator/inspector"
_ENTRIES_PER_ANSWER = 1000
_DROPPED = "the journal does not hold this. Old traffic is dropped."


def inspector_routes(emulation: Emulation) -> list[Route]:
    inspector = _Inspector(emulation)
    endpoints = [
        ("GET", "/overview", inspector.overview),
        ("GET", "/search", inspector.search),
        ("GET", "/fault-types", inspector.fault_types),
        ("POST", "/faults/{id}/cancel", inspector.cancel),
        ("GET", "/containers", inspector.containers),
        ("GET", "/{workspace}/conversations/{id}/after/{seq:int}", inspector.conversation),
        ("GET", "/{workspace}/conversations/{id}/script", inspector.script),
        ("GET", "/{workspace}/conversations/{id}/attachments/{seq:int}", inspector.attachments),
        ("GET", "/{workspace}/entries/{seq:int}/{path}", inspector.text),
        ("GET", "/{workspace}/files/{id}", inspector.file),
        ("POST", "/{workspace}/containers/{id}/expire", inspector.expire),
        ("GET", "/unadmitted", inspector.unadmitted),
        ("POST", "/{workspace}/admit", inspector.admit),
        ("POST", "/{workspace}/faults", inspector.inject),
        ("POST", "/{workspace}/clock", inspector.advance_clock),
    ]
    return [
        Route("/", _serve_file),
        Route(_PREFIX + "/page/{name}", _serve_file),
        Route("/_emulator/trace", _guarded(inspector.trace), methods=["GET", "POST"]),
        Route("/_emulator/trace/keep", _guarded(inspector.keep_traces), methods=["POST"]),
        Route("/_emulator/timeline", _guarded(inspector.timeline)),
        *(Route(_PREFIX + path, _guarded(run), methods=[verb]) for verb, path, run in endpoints),
    ]


def _guarded(endpoint: Endpoint) -> Endpoint:
    async def guarded(request: Request) -> Response:
        key_of(request)  # Refuses the request if the server has a client key and this is not it.
        response = await endpoint(request)
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return guarded


class _Expectations(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    expect: list[Annotated[str, AfterValidator(checked_expectation)]] = []


class _TraceOptions(_Expectations):
    title: str = ""
    failure: str = ""
    hide: list[str] = []


class _Admission(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    name: str


class _Inspector:
    def __init__(self, emulation: Emulation) -> None:
        self._emulation = emulation
        self._workspaces = emulation.workspaces.by_label
        self._index = RowIndex(emulation.workspaces)
        self._activities = Activities()
        self._faults = FaultQueues(emulation.workspaces)
        emulation.shared.observers += [self._activities.observe, self._faults.observe]
        self._captures = Captures(self._activities)
        emulation.shared.before_close.append(self._captures.keep)

    async def overview(self, request: Request) -> Response:
        fallback = self._emulation.fallback
        return _json(
            self._index.changes_since(request.query_params.get("cursor", ""))
            | {
                "sandbox": self._emulation.sandbox_name,
                "fallback": fallback and fallback.description,
                "faults": self._faults.describe(),
                "unadmitted": sum(
                    len(each.decisions.unadmitted) for each in self._workspaces.values()
                ),
                "needs_key": bool(self._emulation.settings.client_key),
                "limits_hit": sorted(self._emulation.shared.journals.limits_hit),
                "containers": sum(len(each.containers.all()) for each in self._workspaces.values()),
            }
        )

    async def search(self, request: Request) -> Response:
        return _json({"keys": self._index.search(request.query_params.get("words", ""))})

    async def fault_types(self, _: Request) -> Response:
        return _json({"types": fault_types()})

    async def cancel(self, request: Request) -> Response:
        self._faults.cancel(request.path_params["id"])
        return _json({})

    async def containers(self, _: Request) -> Response:
        return _json({"containers": list_containers(self._workspaces.values())})

    async def conversation(self, request: Request) -> Response:
        workspace, row = self._conversation(request)
        start = bisect_right(row.seqs, max(request.path_params["seq"], workspace.journal.dropped))
        end, verdict = start + _ENTRIES_PER_ANSWER, workspace.verdict()
        unused = [
            each
            for each in verdict.problems
            if each.kind in ("unreached_steps", "fault_not_fired") and not each.conversation
        ]
        return _json(
            describe_conversation(workspace, row, self._activities)
            | {
                "entries": [abridge(read_entry(workspace, seq)) for seq in row.seqs[start:end]],
                "more": end < len(row.seqs),
                "other_problems": described(unused),
                "notices": described(
                    [each for each in verdict.notices if each.conversation == row.id]
                ),
            }
        )

    async def trace(self, request: Request) -> Response:
        """`/_emulator/trace`: one HTML file, or the same data for embedding in another page."""
        body = await read_body(request)
        options = parse_body(_TraceOptions, parse_json(body) if body else {})
        form = request.query_params.get("format", "html")
        if form not in ("html", "json"):
            raise UsageError("format: should be html or json")
        raw = flag(request, "raw") if "raw" in request.query_params else True
        workspaces = await self._asked_for(request)
        captures = [self._captures.of(each, options.expect, raw=raw) for each in workspaces]
        limits = []
        if flag(request, "everywhere"):
            captures += self._captures.kept()
            if forgotten := self._captures.forgotten:
                limits.append(f"a trace has no room for {forgotten:,} workspaces that were reset")
        heading = {
            "title": options.title,
            "failure": options.failure,
            "sandbox": self._emulation.sandbox_name,
            "limits_hit": limits,
        }
        trace, text = build_trace(captures, heading, [*self._secrets(request), *options.hide])
        if form == "json":
            return _json(trace)
        # The file has a policy of its own, which the server's would contradict.
        headers = {"content-security-policy": "frame-ancestors 'none'"}
        return Response(standalone(trace, text), headers=headers, media_type="text/html")

    async def keep_traces(self, request: Request) -> Response:
        body = await read_body(request)
        self._captures.expected = parse_body(_Expectations, parse_json(body) if body else {}).expect
        self._captures.keeps = True
        return _json({"status": "ok"})

    async def timeline(self, request: Request) -> Response:
        workspaces = await self._asked_for(request)
        tokens = (secret for each in workspaces for secret in each.journal.mcp_secrets())
        mask = Mask([*self._secrets(request), *tokens])
        entries = [
            with_unread_prompt(each.journal, entry)
            for each in workspaces
            for entry in each.journal.entries()
        ]
        return _json({"timeline": timeline(mask(entries))})

    async def script(self, request: Request) -> Response:
        from ptc_emulator.recording.export import from_journal, to_yaml

        workspace, row = self._conversation(request)
        if row.is_incomplete(workspace.journal.dropped):
            raise UsageError("a script needs the whole conversation, and its start was dropped.")
        try:
            script = from_journal(workspace.journal.entries(row.id, raw=True))
        except ScriptError as error:
            raise UsageError(str(error)) from None
        return Response(to_yaml(script), media_type="application/yaml")

    async def attachments(self, request: Request) -> Response:
        workspace, row = self._conversation(request)
        try:
            return _json({"attachments": attachments(workspace, row, request.path_params["seq"])})
        except LookupError:
            raise UsageError(_DROPPED, 404) from None

    async def text(self, request: Request) -> Response:
        workspace, path = self._workspace(request), request.path_params["path"]
        try:
            text = whole_text(
                read_entry(workspace, request.path_params["seq"], raw=path == "raw"), path
            )
        except LookupError:
            raise UsageError(_DROPPED, 404) from None
        return Response(text, media_type="text/plain")

    async def file(self, request: Request) -> Response:
        stored = self._workspace(request).files.readable(request.path_params["id"])
        if not stored.downloadable:
            raise UsageError("only files that code wrote can be downloaded.", 403)
        return file_response(stored)

    async def expire(self, request: Request) -> Response:
        containers = self._workspace(request).containers
        container = containers.find(request.path_params["id"])
        if container is None or not can_expire(container):
            raise UsageError("this container is in use, or has already expired.", 409)
        containers.expire(container)
        return _json({})

    async def unadmitted(self, _: Request) -> Response:
        return _json({"tools": unadmitted_tools(self._workspaces.values())})

    async def admit(self, request: Request) -> Response:
        name = parse_body(_Admission, parse_json(await read_body(request))).name
        self._workspace(request).decisions.admit([glob.escape(name)])
        return _json({})

    async def inject(self, request: Request) -> Response:
        faults = await faults_in(request)
        if request.path_params["workspace"] == NEXT:
            self._faults.for_next.add(faults)
        else:
            inject(self._workspace(request), faults)
        return _json({})

    async def advance_clock(self, request: Request) -> Response:
        return await advance_clock_of(self._workspace(request), request)

    async def _asked_for(self, request: Request) -> list[Workspace]:
        own = await control_workspace(request)
        return list(self._workspaces.values()) if flag(request, "everywhere") else [own]

    def _secrets(self, request: Request) -> list[str | None]:
        settings = self._emulation.settings
        return [key_of(request), settings.client_key, *settings.upstream_secrets]

    def _workspace(self, request: Request) -> Workspace:
        if workspace := self._workspaces.get(request.path_params["workspace"]):
            return workspace
        raise UsageError("this workspace is gone.", 404)

    def _conversation(self, request: Request) -> tuple[Workspace, Row]:
        workspace = self._workspace(request)
        if row := self._index.find(workspace, request.path_params["id"]):
            return workspace, row
        raise UsageError("this conversation is gone.", 404)


def _serve_file(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    for path in FOLDER.iterdir():
        if path.name == name and path.suffix in MEDIA_TYPES:
            return Response(path.read_bytes(), headers=HEADERS, media_type=MEDIA_TYPES[path.suffix])
    raise UsageError("the inspector has no such file.", 404)


def _json(body: Json) -> Response:
    return Response(orjson.dumps(body), media_type="application/json")
