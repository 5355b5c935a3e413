"""No false refusals: whatever the installed SDK's types let a user send has a shape we accept."""

from contextlib import suppress
from typing import Required, TypedDict, get_args

import orjson
import pytest
from anthropic import types
from anthropic.types import beta, message_count_tokens_params, message_create_params

from ptc_emulator.rules.admission import WellFormed, admit_message
from ptc_emulator.rules.catalog import ESSENTIAL_RULES, RuleError, RuleSet, rules_by_id
from ptc_emulator.rules.history_cache import SentHistory
from ptc_emulator.rules.shape import schema_violations
from ptc_emulator.wire.headers import ApiHeaders, beta_may_exist
from ptc_emulator.wire.schema import COUNT_TOKENS_BODY, MESSAGES_BODY
from tests.rules.sdk_samples import samples
from tests.support.agents import MODEL, user

SENT_AS_HEADERS = {"betas": ["pdfs-2024-09-25"], "user_profile_id": "a", "workspace_id": "b"}
BETA_CREATE = beta.message_create_params.MessageCreateParamsStreaming


def bodies(params):
    stripped = (
        {k: v for k, v in each.items() if k not in SENT_AS_HEADERS} for each in samples(params)
    )
    return list({orjson.dumps(body): body for body in stripped}.values())


def errors_in(params, schema):
    violations = (schema_violations(body, schema.strict) for body in bodies(params))
    return {
        violation.message
        for each in violations
        for violation in each
        # The walk fills a response's unset fields with nulls, which an SDK leaves out.
        if not (violation.name == "field-invalid/null" and ".tool_changes." in violation.message)
    }


@pytest.mark.parametrize(
    ("params", "schema"),
    [
        (message_create_params.MessageCreateParamsStreaming, MESSAGES_BODY),
        (BETA_CREATE, MESSAGES_BODY),
        (message_count_tokens_params.MessageCountTokensParams, COUNT_TOKENS_BODY),
        (beta.message_count_tokens_params.MessageCountTokensParams, COUNT_TOKENS_BODY),
    ],
    ids=["create", "beta create", "count", "beta count"],
)
def test_every_field_and_block_is_known(params, schema):
    assert errors_in(params, schema) == set()


def test_the_walk_notices_a_new_field():
    class Metadata(TypedDict, total=False):
        team: str

    class Params(message_create_params.MessageCreateParamsStreaming, total=False):
        metadata: Required[Metadata]

    assert errors_in(Params, MESSAGES_BODY) == {"metadata.team: Extra inputs are not permitted"}


def test_the_fields_that_the_walk_leaves_out_never_reach_the_body(emulator):
    emulator.script({"text": "Fine."})
    create = emulator.client().beta.messages.create
    message = create(model=MODEL, max_tokens=9, messages=[user("Go.")], **SENT_AS_HEADERS)
    assert message.content[0].text == "Fine."


def test_every_beta_is_known():
    names = get_args(get_args(types.AnthropicBetaParam)[1])
    assert names
    assert [name for name in names if not beta_may_exist(name)] == []


def test_no_body_trips_up_the_rules_or_the_estimate():
    rules, admitted = RuleSet(frozenset(rules_by_id().keys() - ESSENTIAL_RULES)), 0
    for body in bodies(BETA_CREATE):
        with suppress(RuleError):  # A system message can't come first.
            admitted += (
                admit_message(
                    WellFormed(body, SentHistory(body["messages"], rules.histories), 0),
                    ApiHeaders(),
                    rules,
                ).input_tokens()
                > 0
            )
    assert admitted > 1000
