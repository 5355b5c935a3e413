"""Who answers a conversation: the first provider that has a model for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ptc_emulator.conversation.request import Request
from ptc_emulator.models.base import Model
from ptc_emulator.models.function import FunctionModel, FunctionScript
from ptc_emulator.models.scripted import ScriptedModel
from ptc_emulator.verdict.events import FailureRead
from ptc_emulator.workspace.conversations import Conversation
from ptc_emulator.workspace.workspace import Workspace


class ModelProvider(Protocol):
    @property
    def description(self) -> str:
        """A few words for the start-up line and the inspector."""

    def model_for(
        self, request: Request, conversation: Conversation, workspace: Workspace
    ) -> Model | None:
        """The model for this request, or None to leave it to the next provider."""


def choose_model(
    providers: Sequence[ModelProvider],
    request: Request,
    conversation: Conversation,
    workspace: Workspace,
) -> Model:
    """Raises `ScriptMiss` if no provider has one."""
    for provider in providers:
        if model := provider.model_for(request, conversation, workspace):
            return model
    raise workspace.library.miss(request)


@dataclass(frozen=True)
class FallbackProvider:
    """Has a model for any conversation."""

    description: str
    make_model: Callable[[Workspace], Model]

    def model_for(
        self, request: Request, conversation: Conversation, workspace: Workspace
    ) -> Model:
        return self.make_model(workspace)


@dataclass(frozen=True)
class ScriptProvider:
    has_fallback: bool
    description = "scripts"

    def model_for(
        self, request: Request, conversation: Conversation, workspace: Workspace
    ) -> Model | None:
        origin, _ = request.transcript.newest_origin()
        # It stays with the fallback even if a script, such as its own recording, has come to match.
        went_unscripted = not origin.script if origin else conversation.is_unscripted
        if self.has_fallback and went_unscripted and request.transcript.passes:
            return None
        place = workspace.known_replies.place_of(request, workspace.library, conversation.script)
        if place is None:
            conversation.script, conversation.is_unscripted = None, True
            return None
        script, step, attempt = place
        if isinstance(script, FunctionScript):
            script = script.for_conversation(conversation.script)
        conversation.script, conversation.is_unscripted = script, False

        def on_read(call_ids: set[str]) -> None:
            workspace.emit(FailureRead(conversation.id, call_ids))

        if isinstance(script, FunctionScript):
            return FunctionModel(script, step, attempt, on_read)
        return ScriptedModel(script, step, attempt, on_read)
