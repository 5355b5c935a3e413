"""A request that has passed every rule."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ptc_emulator.conversation.context import COMPACT, Context
from ptc_emulator.conversation.skills import LoadedSkill, skills_prompt
from ptc_emulator.conversation.toolbox import Toolbox
from ptc_emulator.conversation.transcript import Answer, Transcript
from ptc_emulator.wire import tokens
from ptc_emulator.wire.blocks import Json, blocks_of, calling_code
from ptc_emulator.wire.headers import ApiHeaders
from ptc_emulator.wire.model_table import ModelInfo
from ptc_emulator.wire.tokenizers import Tokenizer, tokenizer_of


@dataclass
class Request:
    body: Json  # As sent: a thread's continuation has no `system`, `tools` or earlier messages.
    headers: ApiHeaders
    model: ModelInfo
    system: list[Json]
    toolbox: Toolbox
    transcript: Transcript
    # The request's `tools`, where tool changes in the conversation have made `toolbox` differ.
    toolbox_before_changes: Toolbox | None = None
    skills: Sequence[LoadedSkill] = ()  # Once the workspace has found `skill_references`.
    _context: tuple[object, Context] | None = field(default=None, init=False, repr=False)

    @property
    def declared_toolbox(self) -> Toolbox:
        """The tools at the start of the prompt, which later changes leave as they are."""
        return self.toolbox_before_changes or self.toolbox

    @property
    def container_id(self) -> str | None:
        container = self.body.get("container")
        return container.get("id") if isinstance(container, dict) else container

    @property
    def skill_references(self) -> list[Json]:
        container = self.body.get("container")
        return container.get("skills") or [] if isinstance(container, dict) else []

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
    def edits(self) -> list[Json]:
        management = self.body.get("context_management")
        return management.get("edits", []) if management else []

    @property
    def compaction_edit(self) -> Json | None:
        return next((edit for edit in self.edits if edit["type"] == COMPACT), None)

    @property
    def output_format(self) -> Json | None:
        config = self.body.get("output_config") or {}
        return config.get("format") or self.body.get("output_format")

    @property
    def answers_to_code(self) -> list[Answer]:
        return [answer for answer in self.transcript.answers if calling_code(answer.call)]

    @property
    def tokenizer(self) -> Tokenizer:
        return tokenizer_of(self.model)

    def context(self) -> Context:
        """What the model would read now."""
        state = len(self.transcript.seen), self.toolbox
        if self._context is None or self._context[0] != state:
            self._context = state, self._read_context()
        return self._context[1]

    def _read_context(self) -> Context:
        tokenizer = self.tokenizer
        others = self.server_prompt_tokens() + tokens.prompts_of(self.model).answer
        others += sum(tokenizer.text(block["text"]) for block in self.system)
        if self.toolbox_before_changes:
            # An added tool comes later in the prompt, and a removed one stays in it.
            found = self.transcript.found_tools
            first = {tool.name for tool in self.toolbox_before_changes.visible(found)}
            added = (tool for tool in self.toolbox.visible(found) if tool.name not in first)
            others += sum(tool.tokens(tokenizer) for tool in added)
        return Context(self.transcript, self.model, others, self.edits)

    def input_tokens(self) -> int:
        return self.context().tokens

    def server_prompt_tokens(self) -> int:
        """The tokens of the tools, and of what the server tells the model about the options."""
        tokenizer, prompts = self.tokenizer, tokens.prompts_of(self.model)
        toolbox = self.declared_toolbox
        output = self.body.get("output_config") or {}
        total = tokenizer.text(skills_prompt(self.skills)) if self.skills else 0
        if toolbox.definitions or self.toolbox.by_name:
            total += prompts.forced_tools if self.forces_tool else prompts.tools
            total += toolbox.tokens(self.transcript.found_tools, tokenizer)
            total += prompts.deferred_tools if toolbox.deferred else 0
        if self.thinking["type"] == "enabled":
            total += tokenizer.prompt(tokens.MANUAL_THINKING)
        elif self.thinking["type"] == "adaptive":
            total += prompts.adaptive_thinking
        if self.output_format:
            total += tokenizer.prompt(tokens.OUTPUT_FORMAT) + tokenizer.json(self.output_format)
        if output.get("task_budget"):
            total += tokenizer.prompt(tokens.TASK_BUDGET)
        if self.transcript.asks_for_citations:
            total += tokenizer.prompt(tokens.CITATIONS)
        return total


def system_blocks(body: Json) -> list[Json]:
    return [{**block, "type": "text"} for block in blocks_of(body.get("system"))]
