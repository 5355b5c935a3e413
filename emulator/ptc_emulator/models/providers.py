"""Who answers a conversation: the first provider that has a model for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.transcript import newest_origin
from ptc_emulator.models.base import Model
from ptc_emulator.models.function import FunctionModel, FunctionScript
from ptc_emulator.models.scripted import ScriptedModel
from ptc_emulator.scripts.format import Script
from ptc_emulator.scripts.matching import Subject
from ptc_emulator.verdict.events import FailureRead
from ptc_emulator.workspace.conversations import Conversation
from ptc_emulator.workspace.known_replies import Recognition
from ptc_emulator.workspace.library import Library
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
        origin, _ = newest_origin(request.transcript)
        # It stays with the fallback even if a script, such as its own recording, has come to match.
        went_unscripted = not origin.script if origin else conversation.is_unscripted
        if self.has_fallback and went_unscripted and request.transcript.passes:
            return None
        script = _issuer(origin.script, conversation, workspace.library) if origin else None
        known = workspace.known_replies.recognise(request.transcript)
        script = script or _choose(request, conversation, workspace.library, known)
        if isinstance(script, FunctionScript):
            script = script.for_conversation(conversation.script)
        conversation.script, conversation.is_unscripted = script, script is None
        if script is None:
            return None
        step = known.reply.step + 1 if known and known.reply.script.name == script.name else None
        attempt = workspace.known_replies.attempt(script, request.transcript)
        if isinstance(script, FunctionScript):
            on_read = partial(workspace.emit, FailureRead(conversation.id))
            return FunctionModel(script, step, attempt, on_read)
        return ScriptedModel(script, step, attempt)


def _choose(
    request: Request, conversation: Conversation, library: Library, known: Recognition | None
) -> Script | None:
    """The script for a history that no tool id ties to one."""
    speaker = None
    if known and Subject(request).fits_apart_from_user(known.reply.script):
        speaker = library.with_identity(known.reply.script.identity) or known.reply.script
        # What `match.user` was looking for is gone, or was never in the first message.
        if known.is_sure and (known.is_trimmed or speaker.skip_history):
            return speaker
    script = library.match(request) or speaker
    begun = conversation.script if request.transcript.passes else None
    is_newer_version = script and begun and begun.name == script.name and not script.is_function
    return begun if is_newer_version else script


def _issuer(identity: int, conversation: Conversation, library: Library) -> Script | None:
    begun = conversation.script
    if begun and begun.identity == identity and not begun.is_function:
        return begun
    return library.with_identity(identity)
