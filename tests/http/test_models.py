"""`/v1/models`, and what happens to a model as its retirement comes."""

import json
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import anthropic
import pytest
from anthropic.resources.messages.messages import DEPRECATED_MODELS
from anthropic.types import ModelCapabilities, ModelInfo
from anthropic.types.beta import BetaModelCapabilities, BetaModelInfo

from ptc_emulator.rules.admission import admit_message, well_formed_message
from ptc_emulator.rules.catalog import RuleError, RuleSet
from ptc_emulator.rules.notices import notices_for
from ptc_emulator.wire import model_table
from ptc_emulator.wire.headers import ApiHeaders
from tests.support.agents import error_of, post, send, user

DAY = 86_400
STAGES = ["active", "deprecated", "retired"]


@pytest.mark.parametrize(
    ("query", "info", "capabilities"),
    [({}, ModelInfo, ModelCapabilities), ({"beta": "true"}, BetaModelInfo, BetaModelCapabilities)],
)
def test_each_model_has_exactly_the_sdk_s_fields(emulator, query, info, capabilities):
    query |= {"limit": 100, "lifecycle[]": STAGES}
    listed = send(emulator, "GET", "/v1/models", params=query).json()["data"]
    assert len(listed) == len(model_table.KNOWN_MODELS)
    for model in listed:
        info.model_validate_json(json.dumps(model), strict=True)
        assert model.keys() == info.model_fields.keys()
        assert model["capabilities"].keys() == capabilities.model_fields.keys()
        assert (model["lifecycle"] == "active") == (model["deprecated_at"] is None)


def test_models_page_newest_first_and_retired_ones_only_on_request(emulator):
    models = emulator.client().models
    current = [model.id for model in models.list(limit=3)]
    retired = [model.id for model in models.list(lifecycle=["retired"])]
    assert current[0] == "claude-opus-5-6"
    assert {"claude-sonnet-4-5-20250929", "claude-mythos-preview"} <= set(retired)
    assert sorted(current + retired) == sorted(model_table.KNOWN_MODELS)
    assert {model.lifecycle for model in models.list(lifecycle=["active"])} == {"active"}
    assert models.retrieve("claude-sonnet-4-5").lifecycle == "retired"
    with pytest.raises(anthropic.BadRequestError, match=r"lifecycle\.0: Input should be"):
        models.list(lifecycle=["gone"])


def test_a_model_says_what_it_can_do(emulator):
    models = emulator.client().models
    haiku = models.retrieve("claude-haiku-4-5")
    assert (haiku.id, haiku.display_name) == ("claude-haiku-4-5-20251001", "Claude Haiku 4.5")
    assert haiku.capabilities.batch.supported
    assert not haiku.capabilities.code_execution.supported
    assert not haiku.capabilities.async_tools.supported
    assert models.retrieve("claude-opus-9").capabilities.code_execution.supported
    with pytest.raises(anthropic.NotFoundError, match="model: gpt-5"):
        models.retrieve("gpt-5")


def test_retirement_dates_are_the_sdk_s():
    for name, words in DEPRECATED_MODELS.items():
        day = datetime.fromisoformat(model_table.model_info(name).retires_on)
        assert words.startswith(f"{day:%B} {day.day}")
        assert words.endswith(str(day.year))


@pytest.mark.parametrize(
    ("days_left", "stage"), [(1, "deprecated"), (0, "retired"), (-1, "retired")]
)
def test_a_model_is_retired_from_the_first_moment_of_its_day(days_left, stage):
    model = replace(model_table.model_info("claude-opus-5"), retires_on="2031-03-10")
    midnight = datetime(2031, 3, 10, tzinfo=UTC) - timedelta(days=days_left)
    assert model.lifecycle(midnight.timestamp()) == stage


def test_the_month_before_brings_a_notice_and_the_day_itself_a_refusal():
    name = "claude-opus-4-5"
    raw = json.dumps({"model": name, "max_tokens": 9, "messages": [user("Go.")]}).encode()
    last_day = datetime.fromisoformat(model_table.model_info(name).retires_on + "T00:00Z")

    def notices(days_before):
        now, rules = last_day.timestamp() - days_before * DAY, RuleSet()
        message = well_formed_message(raw, ApiHeaders(), rules, now)
        return notices_for(admit_message(message, ApiHeaders(), rules), rules)

    assert notices(40) == []
    assert [f"retires on {last_day:%Y-%m-%d}" in each for each in notices(20)] == [True]
    with pytest.raises(RuleError, match=f"model: {name}"):
        notices(0)


def test_the_workspace_s_clock_retires_a_model(emulator):
    retirement = datetime.fromisoformat("2027-01-22T00:00Z").timestamp()
    emulator.advance(max(retirement - time.time(), 0) + 1)
    for body in ({}, {"path": "/v1/messages/count_tokens", "max_tokens": ...}):
        assert error_of(post(emulator, model="claude-opus-4-5", **body), 404)
    assert emulator.client().models.retrieve("claude-opus-4-5").lifecycle == "retired"
