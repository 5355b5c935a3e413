"""Which model ids and betas exist."""

from typing import get_args

import pytest
from anthropic import types
from anthropic.resources.messages.messages import DEPRECATED_MODELS

from tests.support.agents import error_of, message_of, post

SDK_MODELS = [name for name in get_args(get_args(types.Model)[0]) if name not in DEPRECATED_MODELS]
NEWER_MODELS = [
    "claude-opus-9",
    "claude-opus-5-7",
    "claude-haiku-5-6-20270301",
    "claude-sonnet-6-preview",
    "claude-ballad-preview",
    "claude-ballad-5",
    "claude-6",
]
NO_SUCH_MODELS = {
    "misspelt": ["claude-sonet-4-5", "claude-opsu-9", "Claude-Opus-5", "claude-sonnet-4-6 "],
    "retired": ["claude-3-5-sonnet-latest", "claude-sonnet-4-20250514", "claude-opus-4-1"],
    "lately retired": ["claude-sonnet-4-5", "claude-sonnet-4-5-20250929", "claude-mythos-preview"],
    "never released": ["claude-haiku-4-6", "claude-opus-4-6-20260205", "claude-opus-4-5-latest"],
    "invented": ["claude-does-not-exist", "claude-fake-1", "claude-invalid-20260101", "gpt-5"],
    "of a cloud": ["anthropic.claude-opus-5", "claude-haiku-4-5@20251001"],
}


@pytest.fixture
def emulator(emulator):
    emulator.script({"text": "Fine."})
    return emulator


def test_a_current_or_newer_model_answers(emulator):
    for model in (*SDK_MODELS, *NEWER_MODELS):
        assert message_of(post(emulator, model=model))["model"].startswith(model)


@pytest.mark.parametrize("models", NO_SUCH_MODELS.values(), ids=NO_SUCH_MODELS)
def test_any_other_model_is_not_found(emulator, models):
    for model in models:
        assert error_of(post(emulator, model=model), 404) == f"model: {model}"


@pytest.mark.parametrize(
    ("beta", "status"),
    [
        ("per-turn-control-2026-07-01", 200),
        ("not-in-any-sdk-2026-06-01", 200),
        ("compact-2026-12-12", 200),
        ("message-thread-2026-08-12", 400),
        ("message-threads-2026-08-21", 400),
        ("not-in-any-sdk-2024-06-01", 400),
        ("not-in-any-sdk-2999-01-01", 400),
        ("undated", 400),
    ],
)
def test_an_unlisted_beta_is_accepted_if_it_is_recent_and_no_misspelling(emulator, beta, status):
    assert post(emulator, betas=[beta]).status_code == status
