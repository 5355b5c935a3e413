"""Compaction: the model sums the conversation up, and from then on reads only the summary."""

from ptc_emulator.conversation.compaction import (
    bookmark_of,
    can_compact,
    compaction_block,
    trigger_tokens,
)
from ptc_emulator.journal.events import Compacted, CompactionCause
from ptc_emulator.loop.events import context_events, unread_blocks
from ptc_emulator.loop.writer import ReplyWriter
from ptc_emulator.models.base import Model, Stop
from ptc_emulator.variations.points import PointKind
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.usage import Usage
from ptc_emulator.workspace.model_saw import note_reading
from ptc_emulator.workspace.workspace import Workspace


class Compactor:
    def __init__(self, workspace: Workspace, writer: ReplyWriter, model: Model) -> None:
        self._workspace = workspace
        self._writer = writer
        self._model = model
        self._request = writer.request
        self._conversation = writer.reply.conversation

    async def before_pass(self) -> Stop | None:
        """Compact, if that is due. Gives the reason to stop, if no pass is to follow."""
        if options := self._request.body.get("compaction"):
            return await self._on_demand(options)
        if not (edit := self._request.compaction_edit) or not (cause := self._cause(edit)):
            return None
        block, usage, _ = await self._summarize(edit)
        self._finish(cause, block or {"type": "compaction", "content": None}, usage)
        return Stop("compaction") if block and edit.get("pause_after_compaction") else None

    async def _on_demand(self, options: Json) -> Stop:
        block, usage, stop_reason = await self._summarize(options)
        if usage.output > self._request.body["max_tokens"]:
            block, usage.output, stop_reason = None, self._request.body["max_tokens"], "max_tokens"
        self._finish("request", block, usage)
        return Stop("compaction" if block else stop_reason)

    def _cause(self, edit: Json) -> CompactionCause | None:
        request = self._request
        if not can_compact(request):
            return None
        if request.input_tokens() > trigger_tokens(edit):
            return "threshold"
        step = self._model.coming_step(request)
        fault = self._workspace.decisions.at(PointKind.MAY_COMPACT, self._conversation, step)
        return "fault" if fault else None

    async def _summarize(self, options: Json) -> tuple[Json | None, Usage, str]:
        """The block, unless the model wrote no summary; what it cost; and why the model stopped."""
        request, conversation = self._request, self._conversation
        workspace, instructions = self._workspace, (options.get("instructions") or "").strip()
        note_reading(workspace.journal, workspace.files, conversation, request, instructions)
        summary = await self._model.summarize(request, instructions)
        usage = summary.usage or self._workspace.prompt_cache.input_usage(request)
        if summary.failure:
            return None, usage, summary.failure
        last_step = self._model.next_step(request) - 1
        bookmark = bookmark_of(request.transcript, conversation.tool_id("toolu", last_step))
        block = compaction_block(request, summary.text, bookmark)
        self._workspace.known_replies.remember_summary(
            block["content"], bookmark, conversation.script, last_step
        )
        if summary.usage is None:
            usage.output = request.tokenizer.text(block["content"])
        return block, usage, "end_turn"

    def _finish(self, cause: CompactionCause, block: Json | None, usage: Usage) -> None:
        conversation, request = self._conversation.id, self._request
        events = context_events(conversation, request)
        summary = block["content"] if block else None
        events.append(
            Compacted(conversation, cause, unread_blocks(request), summary, usage.totals())
        )
        self._writer.add_compaction(block, usage)
        for event in events:
            self._workspace.emit(event)
