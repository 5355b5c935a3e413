"""One pass of the model, turned into blocks and held to `max_tokens` and `stop_sequences`."""

from ptc_emulator.conversation import tokens
from ptc_emulator.conversation.toolbox import MCP
from ptc_emulator.journal.events import PassStarted, PassWritten, TextWritten
from ptc_emulator.loop.events import context_events, tool_called, unread_blocks
from ptc_emulator.loop.writer import ReplyWriter
from ptc_emulator.models.base import Delta, Part, Start, Stop, Text, Thinking, ToolCallPart, Whole
from ptc_emulator.rules.thinking import sign
from ptc_emulator.variations.points import PointKind
from ptc_emulator.variations.streams import SPLITTERS
from ptc_emulator.verdict.events import InputWritten, StepStarted
from ptc_emulator.wire.blocks import CALL_TYPES, Json, text_block
from ptc_emulator.wire.stream import in_pieces
from ptc_emulator.wire.usage import Usage
from ptc_emulator.workspace.model_saw import note_reading
from ptc_emulator.workspace.workspace import Workspace


class ModelPass:
    def __init__(self, workspace: Workspace, writer: ReplyWriter) -> None:
        self._workspace = workspace
        self._writer = writer
        self._request = writer.request
        self._conversation = writer.reply.conversation
        self._saw = unread_blocks(self._request)
        self._budget: int = self._request.body["max_tokens"]
        self._budget_reason = "max_tokens"  # Why the pass stops if it runs out.
        self._estimating = True
        self._cut_reason: str | None = None  # Of a fault that ends the pass halfway.
        self._inputs: list[InputWritten] = []
        self._counts: Json = {}
        self.step = 0
        self.usage = Usage()
        self.blocks: list[Json] = []
        self.stop = Stop()
        workspace.emit(PassStarted(self._conversation.id, self._saw))

    def add(self, part: Part) -> None:
        if not self._estimating:  # Only a live model takes time to write.
            self._emit_text(part)
        match part:
            case Start():
                self._start(part)
            case Thinking():
                self._think(part)
            case Text():
                self._say(part)
            case ToolCallPart():
                self._call(part)
            case Delta(delta):
                self._writer.extend(delta)
            case Whole(block):
                self.blocks.append(block)
                self._writer.add_whole(block)
            case Stop():
                self.stop, self.usage = part, part.usage or self.usage

    def end(self) -> None:
        """Settle what was written, and emit it."""
        if self._counts:
            self.usage = self.usage.with_counts(self._counts)
        self._writer.end_pass(self.usage)
        emit, conversation = self._workspace.emit, self._conversation
        known = self._request.toolbox.visible(self._request.transcript.found_tools)
        emit(
            PassWritten(
                conversation.id,
                script=conversation.script.name if conversation.script else None,
                step=self.step + 1,
                saw=self._saw,
                tools=[tool.name for tool in known],
                wrote=self.blocks,
                usage=self.usage.totals(),
            )
        )
        for block in self.blocks:
            if block["type"] in CALL_TYPES:
                emit(tool_called(conversation.id, block))
        for written in self._inputs:
            emit(written)

    def _start(self, start: Start) -> None:
        workspace, conversation = self._workspace, self._conversation
        self.step, self._estimating = start.step, start.usage is None
        workspace.emit(StepStarted(conversation.id, conversation.script, self.step))
        if fault := workspace.decisions.at(PointKind.PASS_STARTS, conversation, self.step):
            if fault.variation.status:
                raise fault.error(self._request.model.context_window)
            self._cut_reason = fault.variation.stop_reason
            if self._cut_reason == "refusal":
                self.stop = Stop("refusal")
        self.usage = start.usage or workspace.prompt_cache.input_usage(self._request)
        room = self._request.model.context_window - self.usage.all_input
        if 0 <= room < self._budget or start.ignores_max_tokens:
            self._budget, self._budget_reason = room, "model_context_window_exceeded"
        for event in context_events(conversation.id, self._request):
            workspace.emit(event)
        note_reading(workspace.journal, workspace.files, conversation, self._request)
        if start.counts:  # The output is still counted as it is written, for `max_tokens`.
            self._counts = start.counts
            self.usage = self.usage.with_counts(start.counts | {"output_tokens": 0})
        self._writer.start_pass(self.step, self.usage)

    def _emit_text(self, part: Part) -> None:
        match part:
            case Text(text) | Delta({"text": text}):
                self._workspace.emit(TextWritten(self._conversation.id, "text", text))
            case Thinking(text) | Delta({"thinking": text}):
                self._workspace.emit(TextWritten(self._conversation.id, "thinking", text))

    def _think(self, thinking: Thinking) -> None:
        text = thinking.text
        if thinking.signature is None:
            before = self.usage.output
            text = self._fit(text)
            self.usage.thinking += self.usage.output - before
            text = "" if self._request.thinking.get("display") == "omitted" else text
        signature = sign(self._request, text) if thinking.signature is None else thinking.signature
        self._write({"type": "thinking", "thinking": text, "signature": signature})

    def _say(self, part: Text) -> None:
        text = self._until_stop_sequence(part.text) if self._estimating else part.text
        if self._estimating or self._cut_reason:
            text = self._fit(text)
        transcript = self._request.transcript
        # The client could never send a blank block back, apart from between cited passages.
        if text.strip() or (text and transcript.may_cite):
            self._write(
                text_block(text) | ({"citations": part.citations} if part.citations else {})
            )

    def _call(self, call: ToolCallPart) -> None:
        tool = call.tool
        extra: Json = {}
        if tool.type == MCP:
            block_type, prefix, extra = "mcp_tool_use", "mcptoolu", {"server_name": tool.group}
        elif tool.runs_on_server:
            block_type, prefix = "server_tool_use", "srvtoolu"
        else:
            block_type, prefix, extra = "tool_use", "toolu", {"caller": {"type": "direct"}}
            if tool.group:
                extra["toolset_name"] = tool.group
        call_id = self._conversation.tool_id(prefix, self.step)
        block = {
            "type": block_type,
            "id": call_id,
            "name": tool.wire_name,
            "input": call.input,
            **extra,
        }
        if self._estimating or self._cut_reason:
            cost = tokens.block_tokens(block, self._request.tokenizer)
            if self._spend(cost) < cost:
                block["input"] = {}  # As when the real model is cut off in the middle of a call.
        if tool.type in ("custom", MCP) and not self.stop.reason:
            self._inputs.append(InputWritten(self._conversation.id, tool, call.input))
        self._write(block)

    def _until_stop_sequence(self, text: str) -> str:
        sequences = self._request.body.get("stop_sequences") or ()
        hits = [(text.index(each), each) for each in sequences if each and each in text]
        if not hits:
            return text
        position, sequence = min(hits)
        self.stop = Stop("stop_sequence", sequence)
        return text[:position]

    def _fit(self, text: str) -> str:
        tokenizer = self._request.tokenizer
        return tokenizer.within(text, self._spend(tokenizer.text(text)))

    def _spend(self, cost: int) -> int:
        """How much of `cost` there is room for. Running out ends the pass."""
        room = cost // 2 if self._cut_reason else self._budget - self.usage.output
        if cost > room:
            self.stop = Stop(self._cut_reason or self._budget_reason)
        self.usage.output += min(cost, room)
        return min(cost, room)

    def _write(self, block: Json) -> None:
        self.blocks.append(block)
        fault = self._request.body.get("stream") and self._workspace.decisions.at(
            PointKind.BLOCK_SPLIT, self._conversation, self.step
        )
        self._writer.add_streamed(block, SPLITTERS[fault.type] if fault else in_pieces)
