"""A request that has passed every rule."""

from dataclasses import dataclass

from ptc_emulator.conversation.toolbox import Toolbox
from ptc_emulator.conversation.transcript import Answer, Transcript
from ptc_emulator.wire import tokens
from ptc_emulator.wire.blocks import Json, blocks_of, calling_code
from ptc_emulator.wire.headers import ApiHeaders
from ptc_emulator.wire.model_table import ModelInfo


@dataclass
class Request:
    body: Json  # As sent: a thread's continuation has no `system`, `tools` or earlier messages.
    headers: ApiHeaders
    model: ModelInfo
    system: list[Json]
    toolbox: Toolbox
    transcript: Transcript

    @property
    def container_id(self) -> str | None:
        container = self.body.get("container")
        return container.get("id") if isinstance(container, dict) else container

    @property
    def tool_choice(self) -> Json:
        return self.body.get("tool_choice") or {"type": "auto"}

    @property
    def forces_tool(self) -> bool:
        return self.tool_choice["type"] in ("any", "tool")

    @property
    def thinking(self) -> Json:
        return self.body.get("thinking") or {"type": None}

    @property
    def answers_to_code(self) -> list[Answer]:
        return [answer for answer in self.transcript.answers if calling_code(answer.call)]

    def tool_tokens(self) -> int:
        forced = tokens.FORCED_TOOL_PROMPT if self.forces_tool else 0
        thinking = tokens.MANUAL_THINKING if self.thinking["type"] == "enabled" else 0
        return self.toolbox.tokens(self.transcript.found_tools) + forced + thinking

    def input_tokens(self) -> int:
        system = sum(map(tokens.block_tokens, self.system))
        estimate = self.tool_tokens() + system + self.transcript.tokens() + tokens.ANSWER_PROMPT
        return self.scaled(estimate)

    def scaled(self, estimate: int) -> int:
        return round(estimate * tokens.input_scale(self.model))


def system_blocks(body: Json) -> list[Json]:
    return [{**block, "type": "text"} for block in blocks_of(body.get("system"))]
