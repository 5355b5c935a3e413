"""`POST /v1/messages`, without the HTTP: check a request, then start its reply or find it again.

Nothing here awaits, so a request is accepted or refused in one piece: a refusal changes nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.transcript import Lookups
from ptc_emulator.journal.events import Notice, RequestAccepted
from ptc_emulator.loop.deliver import Delivery
from ptc_emulator.loop.events import tool_answered
from ptc_emulator.loop.generate import Generation, LoopParts
from ptc_emulator.rules.admission import (
    admit_message,
    refuse_what_is_not_emulated,
    well_formed_message,
)
from ptc_emulator.rules.catalog import RuleError, RuleSet, Violation
from ptc_emulator.rules.notices import notices_for
from ptc_emulator.variations.points import NO_STEP, PointKind, Trait
from ptc_emulator.verdict.events import HistoryRead
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.wire.headers import OLD_SKILLS_BETA, ApiHeaders
from ptc_emulator.wire.stream import MessageStream
from ptc_emulator.workspace.container_use import uploads_of
from ptc_emulator.workspace.containers import Container, State
from ptc_emulator.workspace.conversations import Conversation
from ptc_emulator.workspace.replies import Reply, ReplyState
from ptc_emulator.workspace.threads import Thread
from ptc_emulator.workspace.workspace import Workspace


@dataclass(frozen=True)
class MessageService:
    rules: RuleSet
    parts: LoopParts

    def accept(
        self,
        workspace: Workspace,
        headers: ApiHeaders,
        raw: bytes,
        client_left: Callable[[], bool] = lambda: False,
        *,
        in_batch: bool = False,
    ) -> Delivery:
        """Raises the `ApiError` that refuses the request. The caller must read the delivery."""
        workspace.replies.notice_departures()
        message = well_formed_message(raw, headers, self.rules, workspace.clock.now())
        thread = workspace.threads.continued_by(message.body, headers, self.rules)
        held = thread.earlier if thread else None
        request = admit_message(
            message,
            headers,
            self.rules,
            held,
            in_batch=in_batch,
            lookups=Lookups(workspace.files.media, workspace.known_replies.bookmarks.get),
        )
        refuse_what_is_not_emulated(request)
        old_dialect = OLD_SKILLS_BETA in headers.betas
        request.skills = [
            workspace.skills.resolve(reference, old_dialect=old_dialect)
            for reference in request.skill_references
        ]
        earlier = _earlier_attempt(workspace, request)
        container = None
        if earlier:
            conversation = earlier.conversation
        else:
            container = self._container_for(workspace, request)
            self._check_files(workspace, request)
            conversation = thread.conversation if thread else workspace.conversations.claim(request)

        conversation.in_batch = in_batch
        _announce(workspace, request, conversation, raw)
        _inject_error(workspace, request, conversation, thread)
        if earlier is None:
            for notice in notices_for(request, self.rules):
                workspace.emit(Notice(conversation.id, notice))
            late = bool(container and container.late_outcome)
            for call, result in request.transcript.answers:
                workspace.emit(tool_answered(conversation.id, call, result, late=late))
            reply = Reply(conversation, _new_stream(workspace, request, conversation))
        elif earlier.state is ReplyState.INTERRUPTED:
            reply = earlier.resumed()
            container_id = reply.container_id or request.container_id
            container = workspace.containers.find(container_id) if container_id else None
        else:
            reply = earlier
        workspace.replies.answering(request, reply)
        if reply is not earlier:
            Generation(self.parts, workspace, request, reply, container).start()
        return Delivery(workspace, request, thread, reply, reply is earlier, client_left)

    def _container_for(self, workspace: Workspace, request: Request) -> Container | None:
        containers = workspace.containers
        answered = {answer.call["id"] for answer in request.answers_to_code}
        if request.container_id is None:
            # Only `--allow container-required` lets a resume get this far.
            candidates = containers.all() if answered else []
        else:
            named = containers.find(request.container_id)
            if named is None or (named.state is State.LATE and not named.waits_for(answered)):
                if "container-not-found" not in self.rules.allowed:
                    error = RuleError(Violation("container-not-found"))
                    error.on_purpose = request.container_id in containers.ended_on_purpose
                    raise error
                named = None
            if not answered:
                return named
            candidates = [named] if named else []
        waiting = next((each for each in candidates if each.waits_for(answered)), None)
        if answered and waiting is None:
            raise UsageError(
                f"container {request.container_id} is not waiting for {min(answered)}. Pass the "
                "container of the response that made the call."
            )
        return waiting

    def _check_files(self, workspace: Workspace, request: Request) -> None:
        shown = request.transcript.file_ids
        if "file-not-found" not in self.rules.allowed:
            for file_id in (*uploads_of(request.transcript), *shown):
                workspace.files.readable(file_id)
        for file_id in shown:
            workspace.files.show(file_id)


def _new_stream(
    workspace: Workspace, request: Request, conversation: Conversation
) -> MessageStream:
    body, model, message_id = request.body, request.model, conversation.opaque_id("msg")
    served = {"inference_geo": body.get("inference_geo") or model.inference_geo}
    if body.get("speed"):
        served["speed"] = body["speed"] if model.fast_mode == "fast" else "standard"
    diagnostics = workspace.cache_diagnostics.diagnose(request, message_id)
    return MessageStream(message_id, model.id, served, diagnostics)


def _earlier_attempt(workspace: Workspace, request: Request) -> Reply | None:
    reply = workspace.replies.earlier_attempt(request)
    script = reply.conversation.script if reply and not request.transcript.passes else None
    # Someone who stops an agent, edits its script and runs it again is not retrying.
    current = script and workspace.library.match(request)
    return None if script and not (current and current.identity == script.identity) else reply


def _announce(
    workspace: Workspace, request: Request, conversation: Conversation, raw: bytes
) -> None:
    body = request.body
    thread = (body.get("thread") or {}).get("type")
    stream = body.get("stream", False)
    history = "known" if thread == "continue" else conversation.history
    workspace.emit(RequestAccepted(conversation.id, body["model"], stream, thread, history, raw))
    workspace.emit(HistoryRead(conversation.id, request))


def _inject_error(
    workspace: Workspace, request: Request, conversation: Conversation, thread: Thread | None
) -> None:
    traits = [Trait.MESSAGE, Trait.THREADED] if request.body.get("thread") else [Trait.MESSAGE]
    traits += [Trait.CONTINUES_THREAD] if thread else []
    if fault := workspace.decisions.at(PointKind.REQUEST_ACCEPTED, conversation, NO_STEP, *traits):
        workspace.conversations.failed(conversation, request)
        error = fault.error(request.model.context_window)
        if thread and fault.type == "thread_expired":
            error = workspace.threads.expire(thread)
        error.conversation = conversation.id
        raise error
