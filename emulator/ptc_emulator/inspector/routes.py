"""What the page reads and does, under `/_emulator/inspector`. Only the page relies on these."""

from bisect import bisect_right
from collections.abc import Awaitable, Callable

import orjson
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ptc_emulator.emulation import Emulation
from ptc_emulator.http.context import key_of
from ptc_emulator.http.control import advance_clock_of, faults_in
from ptc_emulator.http.responses import file_response
from ptc_emulator.inspector.entries import abridge, attachments, whole_text
from ptc_emulator.inspector.live import (
    NEXT,
    Activities,
    FaultQueues,
    can_expire,
    describe_container,
    fault_types,
    list_containers,
)
from ptc_emulator.inspector.page import HEADERS, serve_asset
from ptc_emulator.inspector.rows import Row, RowIndex
from ptc_emulator.journal.records import Problem
from ptc_emulator.loop.effects import inject
from ptc_emulator.scripts.loading import ScriptError
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.workspace.workspace import Workspace

Endpoint = Callable[[Request], Awaitable[Response]]

_PREFIX = "/_emulator/inspector"
_ENTRIES_PER_ANSWER = 1000
_MAX_PROBLEMS = 20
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
        ("POST", "/{workspace}/faults", inspector.inject),
        ("POST", "/{workspace}/clock", inspector.advance_clock),
    ]
    return [
        Route("/", serve_asset),
        Route(_PREFIX + "/page/{name}", serve_asset),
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


class _Inspector:
    def __init__(self, emulation: Emulation) -> None:
        self._emulation = emulation
        self._workspaces = emulation.workspaces.by_label
        self._index = RowIndex(emulation.workspaces)
        self._activities = Activities()
        self._faults = FaultQueues(emulation.workspaces)
        emulation.shared.observers += [self._activities.observe, self._faults.observe]

    async def overview(self, request: Request) -> Response:
        fallback = self._emulation.fallback
        return _json(
            self._index.changes_since(request.query_params.get("cursor", ""))
            | {
                "sandbox": self._emulation.sandbox_name,
                "fallback": fallback and fallback.description,
                "faults": self._faults.describe(),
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
        workspace, summary = self._conversation(request)
        journal, seqs = workspace.journal, summary.seqs
        start = bisect_right(seqs, max(request.path_params["seq"], journal.dropped))
        end = start + _ENTRIES_PER_ANSWER
        return _json(
            {
                "summary": summary.describe(),
                "entries": [abridge(journal.entry(seq)) for seq in seqs[start:end]],
                "more": end < len(seqs),
                "incomplete": summary.is_incomplete(journal.dropped),
                "savings": summary.savings.describe(),
                "activity": self._activities.describe(workspace.label, summary.id),
                "problems": _described(summary.problems),
                "other_problems": _described(_unused(workspace)),
                "now": workspace.clock.now(),
                "skipped": workspace.clock.skipped,
                "containers": [
                    describe_container(workspace, container)
                    for container in workspace.containers.all()
                    if container.used_by.id == summary.id or container.id == summary.container
                ],
            }
        )

    async def script(self, request: Request) -> Response:
        from ptc_emulator.recording.export import from_journal, to_yaml

        workspace, summary = self._conversation(request)
        if summary.is_incomplete(workspace.journal.dropped):
            raise UsageError("a script needs the whole conversation, and its start was dropped.")
        try:
            script = from_journal(workspace.journal.entries(summary.id, raw=True))
        except ScriptError as error:
            raise UsageError(str(error)) from None
        return Response(to_yaml(script), media_type="application/yaml")

    async def attachments(self, request: Request) -> Response:
        workspace, summary = self._conversation(request)
        journal, seq = workspace.journal, request.path_params["seq"]
        try:
            sent_in = summary.requests[: bisect_right(summary.requests, seq)][-1]
            body = journal.entry(sent_in, raw=True)["raw"]
            return _json({"attachments": attachments(journal.entry(seq), body, workspace.files)})
        except LookupError:
            raise UsageError(_DROPPED, 404) from None

    async def text(self, request: Request) -> Response:
        journal, path = self._workspace(request).journal, request.path_params["path"]
        try:
            text = whole_text(journal.entry(request.path_params["seq"], raw=path == "raw"), path)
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

    async def inject(self, request: Request) -> Response:
        faults = await faults_in(request)
        if request.path_params["workspace"] == NEXT:
            self._faults.for_next.add(faults)
        else:
            inject(self._workspace(request), faults)
        return _json({})

    async def advance_clock(self, request: Request) -> Response:
        return await advance_clock_of(self._workspace(request), request)

    def _workspace(self, request: Request) -> Workspace:
        if workspace := self._workspaces.get(request.path_params["workspace"]):
            return workspace
        raise UsageError("this workspace is gone.", 404)

    def _conversation(self, request: Request) -> tuple[Workspace, Row]:
        workspace = self._workspace(request)
        if summary := self._index.find(workspace, request.path_params["id"]):
            return workspace, summary
        raise UsageError("this conversation is gone.", 404)


def _unused(workspace: Workspace) -> list[Problem]:
    """The verdict's scripts and faults that nothing has used, which belong to no row."""
    kinds = ("unreached_steps", "fault_not_fired")
    return [each for each in workspace.problems() if each.kind in kinds and not each.conversation]


def _described(problems: list[Problem]) -> list[Json]:
    return [{"kind": each.kind, "message": each.message} for each in problems[:_MAX_PROBLEMS]]


def _json(body: Json) -> Response:
    return Response(orjson.dumps(body), media_type="application/json")
