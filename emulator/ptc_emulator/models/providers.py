"""Who answers a conversation: a script if one fits, else the server's stand-in, if it has one."""

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.transcript import newest_origin
from ptc_emulator.models.base import Model, ModelProvider
from ptc_emulator.models.scripted import ScriptedModel
from ptc_emulator.scripts.format import Script
from ptc_emulator.workspace.conversations import Conversation
from ptc_emulator.workspace.library import Library
from ptc_emulator.workspace.workspace import Workspace


def choose_model(
    request: Request,
    conversation: Conversation,
    workspace: Workspace,
    stand_in: ModelProvider | None,
) -> Model:
    library = workspace.library
    origin, _ = newest_origin(request.transcript)
    # It stays with the stand-in even if a script, such as its own recording, has come to match.
    went_unscripted = not origin.script if origin else conversation.is_unscripted
    if stand_in and went_unscripted and request.transcript.passes:
        return stand_in(workspace.files)
    script = _issuer(origin.script, conversation, library) if origin else None
    if script is None:
        script = library.match(request)
        begun = conversation.script if request.transcript.passes else None
        if script and begun and begun.name == script.name:
            script = begun
    conversation.script, conversation.is_unscripted = script, script is None
    if script:
        return ScriptedModel(script)
    if stand_in:
        return stand_in(workspace.files)
    raise library.miss(request)


def _issuer(identity: int, conversation: Conversation, library: Library) -> Script | None:
    if conversation.script and conversation.script.identity == identity:
        return conversation.script
    return library.with_identity(identity)
