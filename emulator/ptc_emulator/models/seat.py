"""Who answers a conversation: a script if one fits, else the server's stand-in, if it has one."""

from ptc_emulator.conversation.request import Request
from ptc_emulator.models.base import Model, StandIn
from ptc_emulator.models.scripted import ScriptedModel
from ptc_emulator.scripts.format import Script
from ptc_emulator.scripts.matching import newest_origin
from ptc_emulator.workspace.conversations import Conversation
from ptc_emulator.workspace.library import Library
from ptc_emulator.workspace.workspace import Workspace


def choose_model(
    request: Request, conversation: Conversation, workspace: Workspace, stand_in: StandIn | None
) -> Model:
    library = workspace.library
    origin, _ = newest_origin(request.transcript)
    if origin and not origin.script and stand_in:
        return stand_in(workspace.files)
    script = _issuer(origin.script, conversation, library) if origin else None
    if script is None:
        script = library.match(request)
        begun = conversation.script if request.transcript.passes else None
        if script and begun and begun.name == script.name:
            script = begun
    conversation.script = script
    if script:
        return ScriptedModel(script)
    if stand_in:
        return stand_in(workspace.files)
    raise library.miss(request)


def _issuer(identity: int, conversation: Conversation, library: Library) -> Script | None:
    if conversation.script and conversation.script.identity == identity:
        return conversation.script
    return library.with_identity(identity)
