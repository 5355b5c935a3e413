"""Options that change a response without changing what the model says."""

import pytest

from tests.rules.cases import MARKER, text
from tests.rules.option_cases import FALLBACKS
from tests.support.agents import Chat, direct_tool, error_of, events_of, message_of, post, user


@pytest.fixture(params=[False, True], ids=["json", "stream"])
def stream(request, emulator):
    emulator.script(*[{"text": "Fine."}] * 2)
    return request.param


@pytest.mark.parametrize(
    ("body", "usage"),
    [
        ({"inference_geo": "us"}, {"inference_geo": "us"}),
        ({"model": "claude-opus-5", "speed": "fast"}, {"speed": "fast", "inference_geo": "global"}),
        ({"model": "claude-opus-4-6", "speed": "fast"}, {"speed": "standard"}),
        ({"service_tier": "auto"}, {"service_tier": "standard"}),
    ],
)
def test_usage_says_how_the_request_was_served(emulator, stream, body, usage):
    assert usage.items() <= message_of(post(emulator, stream=stream, **body))["usage"].items()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, None),
        ({"system": [text("Be brief.", **MARKER)]}, None),
        ({"model": "claude-opus-5", "system": "Be kind."}, "model_changed"),
        ({"system": "Be kind."}, "system_changed"),
        ({"tools": [direct_tool()]}, "tools_changed"),
        ({"messages": [user("Stop.")]}, "messages_changed"),
        ({"thinking": {"type": "adaptive"}}, "unavailable"),
        ({"diagnostics": {"previous_message_id": "msg_1"}}, "previous_message_not_found"),
    ],
)
def test_diagnostics_name_the_first_difference(emulator, stream, changes, reason):
    opting_in = {"previous_message_id": None}
    chat = Chat(emulator, system="Be brief.", diagnostics=opting_in, stream=stream)
    first = chat.send()
    asking = {"diagnostics": {"previous_message_id": first["id"]}}
    found = message_of(chat.post(user("More."), **asking | changes))["diagnostics"]
    assert first["diagnostics"] is None
    assert (found and found["cache_miss_reason"]["type"]) == reason


def test_a_refusal_that_would_go_to_a_fallback_model_is_not_passed_off_as_final(emulator):
    emulator.script({"text": "No.", "stop_reason": "refusal"})
    body = {"model": "claude-opus-5", "betas": FALLBACKS}
    listed = post(emulator, fallbacks=[{"model": "claude-opus-4-8"}], **body)
    assert "`fallbacks` after a refusal is not emulated" in error_of(listed, 422)
    # The default routes by the refusal's category, and a scripted refusal has none.
    assert message_of(post(emulator, fallbacks="default", **body))["stop_reason"] == "refusal"


BINDING = ["thinking-binding-controls-2026-08-01"]
DROPPING = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"system": "Be brief."}, "prefix_binding_mismatch"),
        ({"model": "claude-opus-5"}, "model_binding_mismatch"),
    ],
)
def test_thinking_that_is_dropped_is_reported_and_costs_nothing(emulator, changes, reason):
    emulator.script({"thinking": "Hmm. " * 500, "text": "One."}, {"text": "Two."})
    chat = Chat(emulator, model="claude-opus-5-6", betas=BINDING, thinking=DROPPING)
    first = chat.send()
    kept = message_of(chat.post(user("More.")))
    assert first["input_transformations"] == kept["input_transformations"] == []
    start, *rest = events_of(chat.post(user("More."), stream=True, **changes))
    assert start["message"]["input_transformations"] == [
        {"type": "thinking_dropped", "path": "messages.1.content.0", "reason": reason}
    ]
    assert not any("input_transformations" in event for event in rest)
    assert start["message"]["usage"]["input_tokens"] < kept["usage"]["input_tokens"] - 500


def test_without_the_beta_no_transformations_are_reported(emulator):
    emulator.script({"text": "One."})
    assert "input_transformations" not in message_of(post(emulator))
