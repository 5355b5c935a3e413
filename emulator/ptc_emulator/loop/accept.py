"""`POST /v1/messages`, without the HTTP: judge a request, then start its reply or find it again.

Nothing here awaits, so a request is accepted or refused in one piece: a refusal changes nothing.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import orjson

from ptc_emulator.conversation.request import Request
from ptc_emulator.loop.deliver import Delivery, retry_key
from ptc_emulator.loop.events import record_result
from ptc_emulator.loop.generate import Generation
from ptc_emulator.models.base import ModelProvider
from ptc_emulator.rules.admission import admit_message, well_formed_message
from ptc_emulator.rules.catalog import RuleSet
from ptc_emulator.rules.request import referenced_files
from ptc_emulator.rules.unsupported import refuse_what_is_not_emulated
from ptc_emulator.tools.base import ToolContext
from ptc_emulator.tools.mcp import McpServers
from ptc_emulator.tools.web_pages import Web
from ptc_emulator.variations.faults import STATUS_FAULTS
from ptc_emulator.wire.blocks import text_of
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.wire.headers import ApiHeaders
from ptc_emulator.wire.ids import digest
from ptc_emulator.wire.reply import Reply
from ptc_emulator.workspace.container_use import ContainerLease, uploads_of
from ptc_emulator.workspace.containers import Container, SandboxBudget
from ptc_emulator.workspace.conversations import Conversation, history_key
from ptc_emulator.workspace.faults import error_for
from ptc_emulator.workspace.lifecycle import State
from ptc_emulator.workspace.workspace import Workspace


@dataclass
class MessageService:
    rules: RuleSet
    sandboxes: SandboxBudget
    web: Web
    mcp: McpServers
    stand_in: ModelProvider | None

    def accept(self, workspace: Workspace, headers: ApiHeaders, raw: bytes) -> Delivery:
        message = well_formed_message(raw, headers, self.rules)
        body = message.body
        thread = workspace.threads.continued_by(body, headers, self.rules)
        request = admit_message(message, headers, self.rules, thread.earlier if thread else None)
        refuse_what_is_not_emulated(request)
        conversation, earlier = self._earlier_attempt(workspace, request)
        container = None if earlier else self._container_for(workspace, request)
        if earlier is None and "file-not-found" not in self.rules.allowed:
            for file_id in (*uploads_of(request.transcript), *referenced_files(request)):
                workspace.files.readable(file_id)

        transcript = request.transcript
        words = history_key(transcript)
        conversation = (
            conversation
            or (thread and thread.conversation)
            or workspace.conversations.claim(transcript)
        )
        workspace.journal.record(
            "request",
            conversation.id,
            raw=raw,
            model=body["model"],
            stream=body.get("stream", False),
            thread=(body.get("thread") or {}).get("type"),
        )
        issued = workspace.verifier.accepted(transcript, conversation.id, whole=thread is None)
        self._strike(workspace, request, conversation, words)
        if earlier is None:
            for call, result in transcript.answers:
                record_result(workspace.journal, conversation.id, call, result)
        elif workspace.interrupted:
            workspace.interrupted.pop(retry_key(request), None)

        writes_reply = earlier is None or earlier.error is not None
        reply = (
            earlier
            if earlier and not writes_reply
            else self._begin(workspace, request, conversation, container, earlier)
        )
        if thread:
            thread.in_flight = True
        return Delivery(
            workspace, request, conversation, thread, reply, writes_reply, issued, words
        )

    def _earlier_attempt(
        self, workspace: Workspace, request: Request
    ) -> tuple[Conversation | None, Reply | None]:
        """The reply that this request has already begun, if it is a retry or a repeated resume."""
        if request.answers_to_code:
            results, reply = workspace.resumes.get(_resume_key(request), (None, None))
            if reply is None or not reply.is_worth_keeping:
                return None, None
            if results != _results_digest(request):
                raise UsageError(
                    "these calls were already answered with other results, and suspended code "
                    "can't be resumed twice. Start the conversation again to try other results."
                )
            return None, reply
        if workspace.interrupted:
            return workspace.interrupted.get(retry_key(request), (None, None))
        return None, None

    def _container_for(self, workspace: Workspace, request: Request) -> Container | None:
        answered = {answer.call["id"] for answer in request.answers_to_code}
        if request.container_id is None:
            # Only `--allow container-required` lets a resume get this far.
            candidates = workspace.containers.all() if answered else []
        else:
            named = workspace.containers.find(request.container_id)
            if named is None or (named.state is State.LATE and not _waits_for(named, answered)):
                self.rules.refuse("container-not-found")
                named = None
            if not answered:
                return named
            candidates = [named] if named else []
        waiting = next((each for each in candidates if _waits_for(each, answered)), None)
        if answered and waiting is None:
            raise UsageError(
                f"container {request.container_id} is not waiting for {min(answered)}. Pass the "
                "container of the response that made the call."
            )
        return waiting

    def _strike(
        self, workspace: Workspace, request: Request, conversation: Conversation, words: int
    ) -> None:
        kinds = (
            STATUS_FAULTS | {"thread_unsupported"} if request.body.get("thread") else STATUS_FAULTS
        )
        if fault := workspace.fired(workspace.faults.take_queued(kinds), conversation):
            workspace.conversations.remember(conversation, words)
            error = error_for(fault)
            error.conversation = conversation.id
            raise error

    def _begin(
        self,
        workspace: Workspace,
        request: Request,
        conversation: Conversation,
        container: Container | None,
        failed: Reply | None,
    ) -> Reply:
        reply = (
            failed.rewound() if failed else Reply(conversation.opaque_id("msg"), request.model.id)
        )
        if request.answers_to_code:
            workspace.resumes.keep(_resume_key(request), (_results_digest(request), reply))
        if failed and (container_id := reply.container_id or request.container_id):
            container = workspace.containers.find(container_id)
        if reply.content:
            request.transcript.add_reply(reply.content)
        lease = ContainerLease(self.sandboxes, workspace, conversation, container)
        lease.used = reply.container_id is not None
        context = ToolContext(request, reply, workspace, conversation, lease, self.web, self.mcp)
        Generation(context, self.stand_in)
        return reply


def _waits_for(container: Container, call_ids: set[str]) -> bool:
    return container.cell is not None and set(container.cell.waiting) == call_ids


def _resume_key(request: Request) -> Hashable:
    return request.container_id, frozenset(answer.call["id"] for answer in request.answers_to_code)


def _results_digest(request: Request) -> int:
    results = {
        call["id"]: (text_of(result.get("content")), bool(result.get("is_error")))
        for call, result in request.answers_to_code
    }
    return digest(orjson.dumps(results, option=orjson.OPT_SORT_KEYS), 128)
