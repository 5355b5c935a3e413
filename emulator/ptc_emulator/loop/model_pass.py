"""One pass of the model, turned into blocks and held to `max_tokens` and `stop_sequences`."""

from ptc_emulator.conversation.toolbox import MCP
from ptc_emulator.models.base import Delta, Part, Start, Stop, Text, Thinking, ToolCallPart, Whole
from ptc_emulator.rules.thinking import sign
from ptc_emulator.tools.base import ToolContext
from ptc_emulator.variations.faults import STATUS_FAULTS
from ptc_emulator.wire import tokens
from ptc_emulator.wire.blocks import Json, text_block
from ptc_emulator.wire.usage import Usage
from ptc_emulator.workspace.faults import error_for


class ModelPass:
    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._request = context.request
        self._budget: int = context.request.body["max_tokens"]
        self._estimating = True
        self._cut_short = False
        self.step = 0
        self.usage = Usage()
        self.blocks: list[Json] = []
        self.stop = Stop()

    def add(self, part: Part) -> None:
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
                self._context.reply.extend(delta)
            case Whole(block):
                self.blocks.append(block)
                self._context.emit(block)
            case Stop():
                self.stop, self.usage = part, part.usage or self.usage

    def _start(self, start: Start) -> None:
        context, workspace = self._context, self._context.workspace
        self.step, self._estimating = start.step, start.usage is None
        fault = workspace.faults.take_from_step(
            STATUS_FAULTS, context.conversation.script, self.step
        )
        if fault:
            workspace.fired(fault, context.conversation)
            raise error_for(fault)
        self.usage = start.usage or workspace.prompt_cache.input_usage(self._request)
        context.reply.steps[len(context.reply.events)] = self.step
        context.reply.start(self.usage)
        if fault := context.fault({"refusal", "max_tokens"}, self.step):
            self._cut_short = True
            if fault.type == "refusal":
                self.stop = Stop("refusal")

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
        if self._estimating or self._cut_short:
            text = self._fit(text)
        # The client could never send a blank block back, apart from between cited passages.
        if text.strip() or (text and self._request.transcript.has_web_results):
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
        call_id = self._context.conversation.tool_id(prefix, self.step)
        block = {
            "type": block_type,
            "id": call_id,
            "name": tool.wire_name,
            "input": call.input,
            **extra,
        }
        if self._estimating or self._cut_short:
            cost = tokens.block_tokens(block)
            if self._spend(cost) < cost:
                block["input"] = {}  # As when the real model is cut off in the middle of a call.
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
        return tokens.within(text, self._spend(tokens.text_tokens(text)))

    def _spend(self, cost: int) -> int:
        """How much of `cost` there is room for. Running out ends the pass."""
        room = cost // 2 if self._cut_short else self._budget - self.usage.output
        if cost > room:
            self.stop = Stop("max_tokens")
        self.usage.output += min(cost, room)
        return min(cost, room)

    def _write(self, block: Json) -> None:
        self.blocks.append(block)
        self._context.reply.add_streamed(block)
        self._request.transcript.add_reply([block])
