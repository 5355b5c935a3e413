"""One pass is one streamed request to the upstream."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace

from ptc_emulator.conversation.reading import read_messages
from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.skills import skills_prompt
from ptc_emulator.models.base import (
    Delta,
    Model,
    Part,
    Stop,
    Text,
    ToolCallPart,
    WrittenSummary,
    must_call,
)
from ptc_emulator.models.upstream.connection import Connection
from ptc_emulator.models.upstream.history import History
from ptc_emulator.models.upstream.stream import StreamReader
from ptc_emulator.models.upstream.tools import ToolTranslator
from ptc_emulator.next_step import passes_so_far
from ptc_emulator.rules.thinking import SIGNATURE_RULES
from ptc_emulator.wire.blocks import Json, text_block
from ptc_emulator.workspace.files import Files

# The upstream knows its own models and signatures, and any model can call tools from code here.
# The model table's other rules stay: they say what production would refuse for that model id.
WAIVED_RULES = SIGNATURE_RULES | {"model-unknown", "model-lacks-ptc"}

# What steers the model. The rest of a request is about the server around it, which is us.
_FIELDS = (
    "max_tokens", "stop_sequences", "temperature", "top_k", "top_p", "thinking", "output_config",
    "output_format", "cache_control",
)  # fmt: skip
_BETAS = (
    "context-1m-", "effort-", "extended-cache-ttl-", "interleaved-thinking-", "output-128k-",
    "structured-outputs-", "task-budgets-", "thinking-",
)  # fmt: skip
_SUMMARY_PROMPT = (
    "The conversation above will be replaced by what you write now. Sum it up so that you can "
    "carry on from the summary alone: the task, what has been done and found, and what is left. "
    "Call no tools."
)
_MIN_SUMMARY_TOKENS = 4096  # At a threshold, where `max_tokens` was chosen for the answer.
_SHAPES_A_REPLY = ("stop_sequences", "output_config", "output_format", "tool_choice")


@dataclass
class LiveModel(Model):
    connection: Connection
    name: str | None  # None asks for the model that the agent asked for.
    files: Files

    async def write(self, request: Request) -> AsyncGenerator[Part]:
        translator = ToolTranslator(request)
        reader = StreamReader(translator, passes_so_far(request.transcript))
        betas = sorted(beta for beta in request.headers.betas if beta.startswith(_BETAS))
        async with aclosing(
            self.connection.events(self._body(request, translator), betas)
        ) as events:
            async for event in events:
                try:
                    parts = list(reader.read(event))
                except (AttributeError, LookupError, TypeError, ValueError) as error:
                    raise self.connection.failure(f"sent a malformed stream: {error!r}") from None
                for part in parts:
                    yield part
        if not reader.finished:
            raise self.connection.failure("did not stream a whole message.")

    async def summarize(self, request: Request, instructions: str) -> WrittenSummary:
        body = {name: value for name, value in request.body.items() if name not in _SHAPES_A_REPLY}
        if not body.get("compaction"):
            body["max_tokens"] = max(body["max_tokens"], _MIN_SUMMARY_TOKENS)
        transcript = request.transcript.copy()
        read_messages(transcript, [{"role": "user", "content": instructions or _SUMMARY_PROMPT}])
        text, failure, usage = "", None, None
        async with aclosing(
            self.write(replace(request, body=body, transcript=transcript))
        ) as parts:
            async for part in parts:
                match part:
                    case Text(piece) | Delta({"text": piece}):
                        text += piece
                    case ToolCallPart():
                        failure = "tool_use"
                    case Stop():
                        failure, usage = part.reason or failure, part.usage
        return WrittenSummary(text, usage, failure or (None if text.strip() else "end_turn"))

    def _body(self, request: Request, translator: ToolTranslator) -> Json:
        history = History(translator, self.files)
        body = {
            "model": self.name or request.body["model"],
            **{name: request.body[name] for name in _FIELDS if request.body.get(name) is not None},
            "messages": history.messages(request.context().blocks()),
        }
        prompts = [text_block(skills_prompt(request.skills)), *request.system]
        if system := [plain for block in prompts if (plain := history.plain(block))]:
            body["system"] = system
        if tools := translator.definitions():
            body["tools"] = tools
            if request.body.get("tool_choice") and must_call(request) == request.forces_tool:
                body["tool_choice"] = translator.choice(request.tool_choice)
        return body
