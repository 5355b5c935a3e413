"""Every rule, applied in order: from a raw request to an accepted one, or a refusal."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import orjson
from pydantic_core import SchemaValidator

from ptc_emulator.conversation.history import History
from ptc_emulator.conversation.request import Request, system_blocks
from ptc_emulator.conversation.toolbox import Toolbox
from ptc_emulator.conversation.transcript import Transcript
from ptc_emulator.rules import request as rules
from ptc_emulator.rules import shape
from ptc_emulator.rules.catalog import Breach, Judge
from ptc_emulator.rules.tools import toolbox_breaches
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.headers import ApiHeaders
from ptc_emulator.wire.model_table import model_exists, model_info
from ptc_emulator.wire.schema.bodies import COUNT_TOKENS_BODY, MESSAGES_BODY


class Earlier(NamedTuple):
    """What a thread holds for its next request."""

    system: list[Json]
    toolbox: Toolbox
    transcript: Transcript


class WellFormed(NamedTuple):
    body: Json
    history: History


def well_formed_message(raw: bytes, headers: ApiHeaders, judge: Judge) -> WellFormed:
    return _well_formed(raw, headers, judge, MESSAGES_BODY)


def admit_message(
    message: WellFormed, headers: ApiHeaders, judge: Judge, thread: Earlier | None = None
) -> Request:
    return _admit(message, headers, judge, thread, rules.generation_breaches)


def admit_count(raw: bytes, headers: ApiHeaders, judge: Judge) -> Request:
    message = _well_formed(raw, headers, judge, COUNT_TOKENS_BODY)
    return _admit(message, headers, judge, None, rules.counting_breaches)


def _well_formed(
    raw: bytes, headers: ApiHeaders, judge: Judge, schema: SchemaValidator
) -> WellFormed:
    judge.enforce(shape.header_breaches(headers))
    body: Json = shape.parse_json(raw)
    history = History(body.get("messages") if isinstance(body, dict) else None)
    breaches_in = partial(
        shape.schema_breaches, validator=schema, any_fields="field-unknown" in judge.allowed
    )
    # An error's path counts from the first message, so it takes the whole body to word one.
    if not history.is_partly_known or breaches_in(body | {"messages": history.unread}):
        judge.enforce(breaches_in(body))
    judge.enforce(shape.beta_breaches(body, headers))
    if not model_exists(body["model"]):
        judge.refuse("model-unknown", model=body["model"])
    return WellFormed(body, history)


def _admit(
    message: WellFormed,
    headers: ApiHeaders,
    judge: Judge,
    thread: Earlier | None,
    endpoint_breaches: Callable[[Request], Iterable[Breach]],
) -> Request:
    body = message.body
    if "ptc-caller-dropped" in judge.allowed:
        rules.restore_callers(body["messages"])
    if thread:
        system, toolbox, transcript = (
            thread.system,
            thread.toolbox,
            thread.transcript.continuation(),
        )
        transcript.add_request(body["messages"])
    else:
        toolbox, breaches = _judged_toolbox(orjson.dumps(body.get("tools", [])))
        judge.enforce(breaches)
        system, transcript = system_blocks(body), message.history.transcript()
    request = Request(body, headers, model_info(body["model"]), system, toolbox, transcript)
    judge.enforce(rules.option_breaches(request))
    judge.enforce(rules.history_breaches(request))
    judge.enforce(endpoint_breaches(request))
    return request


@lru_cache(maxsize=16)
def _judged_toolbox(definitions: bytes) -> tuple[Toolbox, list[Breach]]:
    """An agent sends the same tools every time, and there may be thousands."""
    toolbox = Toolbox(orjson.loads(definitions))
    return toolbox, list(toolbox_breaches(toolbox))
