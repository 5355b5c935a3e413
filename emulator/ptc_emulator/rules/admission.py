"""Every rule, applied in order: from a raw request to an accepted one, or a refusal."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import orjson
from pydantic_core import SchemaValidator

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
from ptc_emulator.wire.schema import COUNT_TOKENS_BODY, MESSAGES_BODY


class Earlier(NamedTuple):
    """What a thread holds for its next request."""

    system: list[Json]
    toolbox: Toolbox
    transcript: Transcript


def message_body(raw: bytes, headers: ApiHeaders, judge: Judge) -> Json:
    return _well_formed(raw, headers, judge, MESSAGES_BODY)


def admit_message(
    body: Json, headers: ApiHeaders, judge: Judge, thread: Earlier | None = None
) -> Request:
    return _admit(body, headers, judge, thread, rules.generation_breaches)


def admit_count(raw: bytes, headers: ApiHeaders, judge: Judge) -> Request:
    body = _well_formed(raw, headers, judge, COUNT_TOKENS_BODY)
    return _admit(body, headers, judge, None, rules.counting_breaches)


def _well_formed(raw: bytes, headers: ApiHeaders, judge: Judge, schema: SchemaValidator) -> Json:
    judge.enforce(shape.header_breaches(headers))
    body: Json = shape.parse_json(raw)
    judge.enforce(shape.schema_breaches(body, schema, any_fields="field-unknown" in judge.allowed))
    judge.enforce(shape.beta_breaches(body, headers))
    if not model_exists(body["model"]):
        judge.refuse("model-unknown", model=body["model"])
    return body


def _admit(
    body: Json,
    headers: ApiHeaders,
    judge: Judge,
    thread: Earlier | None,
    endpoint_breaches: Callable[[Request], Iterable[Breach]],
) -> Request:
    if thread:
        system, toolbox, transcript = thread.system, thread.toolbox, thread.transcript.copy()
    else:
        toolbox, breaches = _judged_toolbox(orjson.dumps(body.get("tools", [])))
        judge.enforce(breaches)
        system, transcript = system_blocks(body), Transcript()
    request = Request(body, headers, model_info(body["model"]), system, toolbox, transcript)
    judge.enforce(rules.option_breaches(request))
    if "ptc-caller-dropped" in judge.allowed:
        rules.restore_callers(body["messages"])
    transcript.add_request(body["messages"])
    judge.enforce(rules.history_breaches(request))
    judge.enforce(endpoint_breaches(request))
    return request


@lru_cache(maxsize=16)
def _judged_toolbox(definitions: bytes) -> tuple[Toolbox, list[Breach]]:
    """An agent sends the same tools every time, and there may be thousands."""
    toolbox = Toolbox(orjson.loads(definitions))
    return toolbox, list(toolbox_breaches(toolbox))
