"""Answers one request of a batch, with the loop that answers any other."""

import orjson

from ptc_emulator.journal.events import BatchChanged
from ptc_emulator.loop.accept import MessageService
from ptc_emulator.loop.deliver import ConnectionCut
from ptc_emulator.rules.batches import batch_request_violations
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import ApiError
from ptc_emulator.wire.headers import ApiHeaders
from ptc_emulator.workspace.workspace import Workspace


async def answer_in_batch(
    messages: MessageService,
    workspace: Workspace,
    headers: ApiHeaders,
    batch_id: str,
    request: Json,
) -> Json:
    """The `result` of its line."""
    raw, conversation = orjson.dumps(request["params"]), None
    try:
        messages.rules.enforce(batch_request_violations(request["params"]))
        delivery = messages.accept(workspace, headers, raw, in_batch=True)
        conversation = delivery.reply.conversation.id
        workspace.emit(BatchChanged(conversation, batch_id, "answering", request["custom_id"]))
        async for _ in delivery.events():
            pass
    except ConnectionCut:  # A fault, which has no connection to cut here.
        error = ApiError(500, "Internal server error")
    except ApiError as raised:
        error = raised
        error.conversation = error.conversation or conversation
        workspace.report(error, f"/v1/messages/batches/{batch_id}#{request['custom_id']}", raw)
    else:
        message = delivery.reply.stream.message or {}
        usage = {**message["usage"], "service_tier": "batch"}
        return {"type": "succeeded", "message": {**message, "usage": usage}}
    error.details = {"error_visibility": "user_facing", **(error.details or {})}
    envelope = error.envelope(workspace.new_id("workerreq") if conversation else None)
    return {"type": "errored", "error": envelope}
