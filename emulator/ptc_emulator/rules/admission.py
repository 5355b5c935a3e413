"""Every rule, applied in order: from a raw request to an accepted one, or a refusal."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import orjson
from pydantic_core import SchemaValidator

from ptc_emulator.conversation.request import Request, system_blocks
from ptc_emulator.conversation.toolbox import Toolbox
from ptc_emulator.conversation.transcript import Transcript
from ptc_emulator.rules import request as request_rules
from ptc_emulator.rules import shape
from ptc_emulator.rules.catalog import RuleSet, Violation
from ptc_emulator.rules.history import transcript_violations
from ptc_emulator.rules.history_cache import History
from ptc_emulator.rules.tools import toolbox_violations
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.headers import ApiHeaders
from ptc_emulator.wire.model_table import model_exists, model_info
from ptc_emulator.wire.schema.bodies import COUNT_TOKENS_BODY, MESSAGES_BODY


class ThreadState(NamedTuple):
    """What a thread holds for its next request."""

    system: list[Json]
    toolbox: Toolbox
    transcript: Transcript


class WellFormed(NamedTuple):
    body: Json
    history: History


def well_formed_message(raw: bytes, headers: ApiHeaders, rules: RuleSet) -> WellFormed:
    return _well_formed(raw, headers, rules, MESSAGES_BODY)


def admit_message(
    message: WellFormed, headers: ApiHeaders, rules: RuleSet, thread: ThreadState | None = None
) -> Request:
    return _admit(message, headers, rules, thread, request_rules.generation_violations)


def admit_count(raw: bytes, headers: ApiHeaders, rules: RuleSet) -> Request:
    message = _well_formed(raw, headers, rules, COUNT_TOKENS_BODY)
    return _admit(message, headers, rules, None, request_rules.counting_violations)


def _well_formed(
    raw: bytes, headers: ApiHeaders, rules: RuleSet, schema: SchemaValidator
) -> WellFormed:
    rules.enforce(shape.header_violations(headers))
    body: Json = shape.parse_json(raw)
    history = History(body.get("messages") if isinstance(body, dict) else None, rules.histories)
    violations_in = partial(
        shape.schema_violations, validator=schema, any_fields="field-unknown" in rules.allowed
    )
    # An error's path counts from the first message, so it takes the whole body to word one.
    if not history.is_partly_known or violations_in(body | {"messages": history.unread}):
        rules.enforce(violations_in(body))
    rules.enforce(shape.beta_violations(body, headers))
    if not model_exists(body["model"]):
        rules.refuse("model-unknown", model=body["model"])
    return WellFormed(body, history)


def _admit(
    message: WellFormed,
    headers: ApiHeaders,
    rules: RuleSet,
    thread: ThreadState | None,
    endpoint_violations: Callable[[Request], Iterable[Violation]],
) -> Request:
    body = message.body
    if "ptc-caller-dropped" in rules.allowed:
        request_rules.restore_callers(body["messages"])
    if thread:
        system, toolbox, transcript = (
            thread.system,
            thread.toolbox,
            thread.transcript.continuation(),
        )
        transcript.add_request(body["messages"])
    else:
        toolbox = _checked_toolbox(body.get("tools", []), rules)
        system, transcript = system_blocks(body), message.history.transcript()
    found = list(transcript_violations(transcript))
    request = Request(body, headers, model_info(body["model"]), system, toolbox, transcript)
    if not found and not thread:
        message.history.remember(transcript, request.tokenizer)
    rules.enforce(request_rules.option_violations(request))
    rules.enforce(request_rules.history_violations(request, found))
    rules.enforce(endpoint_violations(request))
    return request


def _checked_toolbox(definitions: list[Json], rules: RuleSet) -> Toolbox:
    """Build and check a toolbox, or reuse it: an agent sends the same tools every time."""
    key = orjson.dumps(definitions)
    checked = rules.toolboxes.get(key)
    if checked is None:
        toolbox = Toolbox(definitions)
        checked = toolbox, list(toolbox_violations(toolbox))
    rules.toolboxes.keep(key, checked)
    rules.enforce(checked[1])
    return checked[0]
