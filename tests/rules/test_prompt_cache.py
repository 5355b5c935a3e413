"""The prompt cache reports a hit only where the real one would."""

import pytest

from tests.rules.cases import CALL, IMAGE, MARKER, text
from tests.rules.request_cases import DOCUMENT
from tests.rules.test_usage import LONG, cache_use, count
from tests.support.agents import assistant, direct_tool, result, user

ASKED = CALL | {"input": {"port": "Oslo", "day": 1}}
CITED = DOCUMENT | {"citations": {"enabled": True}}
# The parts of a prompt that can be cached, in order.
NOTHING, TOOLS, SYSTEM, MESSAGES = range(4)


@pytest.fixture
def emulator(emulator):
    emulator.script(*[{"text": '"Fine."'}] * 3)
    return emulator


def prompt(*, call=ASKED, answer=None, first=DOCUMENT, then=(), tool=None, **options):
    """A request with a marker after its tools, its system prompt and its messages."""
    answer = result(call, "Two.") | (answer or {})
    return {
        "tools": [direct_tool(description=LONG, **MARKER, **tool or {})],
        "system": [text(LONG, **MARKER)],
        "messages": [user([first]), assistant([call]), user([answer, text(LONG, **MARKER), *then])],
        **options,
    }


CHANGES = {
    "nothing": ({}, MESSAGES),
    "what follows the marker": ({"then": [text("And?")]}, MESSAGES),
    "an option of sampling": ({"temperature": 0.5, "max_tokens": 50}, MESSAGES),
    "defaults spelled out": (
        {"tool_choice": {"type": "auto"}, "output_config": {"effort": "high"}},
        MESSAGES,
    ),
    "how a client stores blocks": (
        {
            "call": dict(reversed(ASKED.items()), caller={"type": "direct"}),
            "answer": {"content": [text("Two.", citations=None)], "is_error": False},
        },
        MESSAGES,
    ),
    "a call's input": ({"call": ASKED | {"input": {**ASKED["input"], "more": None}}}, SYSTEM),
    "the order of its keys": ({"call": ASKED | {"input": {"day": 1, "port": "Oslo"}}}, SYSTEM),
    "a call's name": ({"call": ASKED | {"name": "other"}}, SYSTEM),
    "is_error": ({"answer": {"is_error": True}}, SYSTEM),
    "a document in a result": ({"answer": {"content": [text("Two."), DOCUMENT]}}, SYSTEM),
    "a document's title": ({"first": DOCUMENT | {"title": "Tides"}}, SYSTEM),
    "tool_choice": ({"tool_choice": {"type": "any"}}, SYSTEM),
    "thinking": ({"thinking": {"type": "adaptive"}}, SYSTEM),
    "effort": ({"output_config": {"effort": "low"}}, SYSTEM),
    "a first image": ({"then": [IMAGE]}, SYSTEM),
    "citations": ({"first": CITED}, TOOLS),
    "the output format": (
        {"output_config": {"format": {"type": "json_schema", "schema": {"type": "string"}}}},
        TOOLS,
    ),
    "a tool's examples": ({"tool": {"input_examples": [{}]}}, NOTHING),
    "the model": ({"model": "claude-opus-4-8"}, NOTHING),
}


@pytest.mark.parametrize(("change", "kept"), CHANGES.values(), ids=CHANGES)
def test_a_change_keeps_only_the_parts_before_it(emulator, change, kept):
    whole, _ = cache_use(emulator, **prompt(max_tokens=0))
    written, read = cache_use(emulator, **prompt(**change))
    assert round(3 * read / whole) == kept
    assert (read, written) == (whole, 0) if kept == MESSAGES else written > 0


def test_the_same_words_from_the_other_speaker_miss(emulator):
    last = text(LONG, **MARKER)
    cache_use(emulator, messages=[user("Go."), assistant("On."), user([text("Hm."), last])])
    moved = [user("Go."), assistant([text("On."), text("Hm.")]), user([last])]
    assert cache_use(emulator, messages=moved)[1] == 0


def test_a_marked_tool_is_read_whatever_tools_follow_it(emulator):
    marked = direct_tool(description=LONG, **MARKER)
    written, _ = cache_use(emulator, tools=[marked])
    assert cache_use(emulator, tools=[marked, direct_tool("other")]) == (0, written)


@pytest.mark.parametrize(
    ("model", "shortest"),
    [
        ("claude-opus-5", 512),
        ("claude-sonnet-5", 1024),
        ("claude-opus-4-7", 2048),
        ("claude-opus-4-6", 4096),
        ("claude-haiku-4-5", 4096),
    ],
)
def test_each_model_has_a_shortest_prefix(emulator, model, shortest):
    per_word = (count(emulator, model=model, system="tide " * 10_000) - 10) / 10_000
    for share, is_cached in ((0.95, False), (1.05, True)):
        system = [text("tide " * int(shortest * share / per_word), **MARKER)]
        assert (cache_use(emulator, model=model, system=system)[0] > 0) == is_cached


@pytest.mark.parametrize(("added", "is_read"), [(19, True), (20, False)])
def test_a_marker_looks_back_over_twenty_positions(emulator, added, is_read):
    cache_use(emulator, messages=[user(LONG)], **MARKER)
    blocks = [text(LONG), *[text("More.")] * added]
    assert (cache_use(emulator, messages=[user(blocks)], **MARKER)[1] > 0) == is_read


def test_parallel_calls_take_one_position(emulator):
    written, _ = cache_use(emulator, messages=[user(LONG)], **MARKER)
    calls = [CALL | {"id": f"toolu_{n}"} for n in range(30)]
    messages = [user(LONG), assistant(calls), user([result(call) for call in calls])]
    assert cache_use(emulator, messages=messages, **MARKER)[1] == written
