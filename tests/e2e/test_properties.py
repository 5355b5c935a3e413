"""Seeded properties of the whole server."""

import copy
import itertools
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.agents import (
    CODE,
    THREADS,
    Chat,
    assistant,
    direct_tool,
    post,
    send,
    tool,
    types_of,
    user,
)
from tests.support.verdicts import kinds

TOPICS = itertools.count()
shared_server = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="{"), max_size=200)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
CELLS = [
    "print('plain')",
    "print(await lookup({'key': 1}), await lookup({'key': 2}))",
    "import asyncio\nawait asyncio.gather(lookup({}), lookup({}))",
    "1 / 0",
]
STEP = st.fixed_dictionaries(
    {"text": TEXT},
    optional={
        "thinking": TEXT,
        "code": st.sampled_from(CELLS),
        "bash": st.just("echo hello"),
        "web_search": st.just("tides"),
        "call": st.dictionaries(TEXT, JSON, max_size=3).map(
            lambda each: {"name": "ask", "input": each}
        ),
    },
)
TOOLS = [CODE, tool(), direct_tool(), {"type": "web_search_20250305", "name": "web_search"}]
PAGES = [{"url": "https://example.com/tides", "title": "Tides", "content": "Tides are daily."}]


@settings(shared_server, max_examples=40)
@given(st.lists(STEP, min_size=1, max_size=4))
def test_a_stream_adds_up_to_the_json_response_and_either_can_be_sent_back(emulator, steps):
    def converse(stream):
        emulator.reset()
        emulator.seed(1)
        emulator.script(*steps, {"text": "Tides are daily."}, pages=PAGES)
        chat = Chat(emulator, tools=TOOLS, stream=stream)
        while "unreached_steps" in kinds(emulator):
            if chat.last and chat.last["stop_reason"] == "tool_use":
                chat.answer()
            elif chat.last and types_of(chat.last)[-1:] in ([], ["thinking"]):
                return  # Such a message can't be sent back, here or to the real API.
            else:
                chat.send(*[user("More.")] * bool(chat.last))
            if chat.last["container"]:
                del chat.last["container"]["expires_at"]
            yield chat.last

    assert list(converse(stream=True)) == list(converse(stream=False))


@pytest.fixture(scope="module")
def rich_request(servers):
    """A valid request that holds every kind of tool and block that the emulator issues."""
    emulator = servers()
    emulator.script(RICH_STEP, {"call": {"name": "ask"}, "text": "Tides are daily."}, **RICH_FIELDS)
    chat = Chat(emulator, "See https://example.com/tides", **RICH_BODY)
    chat.send()
    chat.answer()
    body = {
        **chat.body,
        "messages": [*chat.body["messages"], chat.results([{"type": "text", "text": "ok"}])],
    }
    emulator.reset()
    del body["betas"], body["container"]
    return {"model": "claude-opus-5-6", "max_tokens": 4096, **body}


MARKER = {"type": "ephemeral", "ttl": "1h"}
RICH_STEP = {
    "thinking": "Hm.",
    "code": "await lookup({})",
    "bash": "true",
    "editor": {"command": "view", "path": "missing"},
    "tool_search": "later",
    "web_search": "tides",
    "web_fetch": "https://example.com/tides",
    "call": {"name": "echo"},
}
RICH_FIELDS = {"pages": PAGES, "mcp": {"crm": [{"name": "echo", "result": "echo"}]}}
RICH_BODY = {
    "betas": [THREADS, "mcp-client-2026-11-21"],
    "model": "claude-opus-5-6",
    "system": [{"type": "text", "text": "Be brief. " * 999, "cache_control": MARKER}],
    "thinking": {"type": "adaptive"},
    "tool_choice": {"type": "auto"},
    "stop_sequences": ["STOP"],
    "mcp_servers": [{"type": "url", "name": "crm", "url": "https://crm.example.com"}],
    "tools": [
        *TOOLS,
        tool("later", defer_loading=True, input_examples=[{"key": 1}]),
        {"type": "tool_search_tool_bm25", "name": "tool_search_tool_bm25"},
        {
            "type": "web_fetch_20250910",
            "name": "web_fetch",
            "citations": {"enabled": True},
            "allowed_domains": ["example.com"],
            "url_sources": {"user_input": {"type": "all"}},
        },
        {"type": "mcp_toolset", "mcp_server_name": "crm", "configs": {"echo": {"enabled": True}}},
    ],
}


def places_in(value):
    """Each (container, key) in a JSON value."""
    keys = (
        value.keys()
        if isinstance(value, dict)
        else range(len(value))
        if isinstance(value, list)
        else ()
    )
    for key in keys:
        yield value, key
        yield from places_in(value[key])


def mutated(original, data):
    body = copy.deepcopy(original)
    for _ in range(data.draw(st.integers(1, 2))):
        places = list(places_in(body))
        if not places:
            break
        anywhere = st.integers(0, 1 << 30).map(
            lambda number, places=places: places[number * 7919 % len(places)]
        )
        (parent, key), (source, other) = data.draw(anywhere), data.draw(anywhere)
        match data.draw(st.sampled_from(["delete", "replace", "graft", "graft a sibling"])):
            case "delete":
                del parent[key]
            case "replace":
                parent[key] = data.draw(JSON)
            case "graft":
                parent[key] = copy.deepcopy(source[other])
            case _:
                alike = [
                    each[name]
                    for each, name in places
                    if name == key or type(name) is type(key) is int
                ]
                parent[key] = copy.deepcopy(data.draw(st.sampled_from(alike)))
    return body


def assert_api_shaped(response):
    assert response.status_code < 500, response.text
    assert not re.search("a bug in the emulator", response.text)
    assert response.status_code == 200 or response.json()["error"]["message"]


@settings(shared_server, max_examples=400)
@given(st.data())
def test_no_request_gives_a_500(emulator, rich_request, data):
    last = {"text": "Tides are daily. {{ results }}", "web_fetch": "https://example.com/tides"}
    emulator.script(RICH_STEP, {"text": "-"}, last, {"text": "Done."}, name="only", **RICH_FIELDS)
    body = mutated(rich_request, data)
    assert_api_shaped(send(emulator, "POST", "/v1/messages", betas=RICH_BODY["betas"], json=body))


def test_the_request_that_is_mutated_is_itself_valid(emulator, rich_request):
    emulator.script(RICH_STEP, {"text": "-"}, {"text": "Done."}, **RICH_FIELDS)
    response = send(emulator, "POST", "/v1/messages", betas=RICH_BODY["betas"], json=rich_request)
    assert response.json()["content"][-1]["text"] == "Done."


CONTROL_BODIES = {
    "scripts": {
        "name": "a",
        "match": {"user": "a"},
        "steps": [
            RICH_STEP,
            {"text": [{"text": "{{ a }}", "cite": "b"}], "fault": {"type": "slow"}},
        ],
        **RICH_FIELDS,
    },
    "faults": [{"type": "rate_limit", "times": 1, "retry_after": 1}],
    "clock": {"advance_seconds": 1},
    "seed": {"seed": 1},
}


@settings(shared_server, max_examples=150)
@given(st.sampled_from(["scripts", *CONTROL_BODIES]), st.data())
def test_no_control_request_gives_a_500(emulator, route, data):
    assert_api_shaped(
        send(emulator, "POST", f"/_emulator/{route}", json=mutated(CONTROL_BODIES[route], data))
    )


@shared_server
@given(
    st.sampled_from(
        ["/v1/messages", "/v1/messages/count_tokens", "/v1/files", "/_emulator/scripts"]
    ),
    st.binary(),
)
def test_no_bytes_give_a_500(emulator, path, content):
    assert_api_shaped(send(emulator, "POST", path, content=content))
    assert emulator.journal(raw=True) is not None


PAIR = [
    assistant([{"type": "tool_use", "id": "toolu_1", "name": "ask", "input": {}}]),
    user([{"type": "tool_result", "tool_use_id": "toolu_1", "content": "ok"}]),
]
MARKED = user([{"type": "text", "text": "Marked.", "cache_control": MARKER}])
ODD_MESSAGES = [*PAIR, MARKED, user("Hi."), assistant("Hello."), assistant([]), user(" "), user(7)]


@settings(shared_server, max_examples=150)
@given(st.lists(st.lists(st.sampled_from(ODD_MESSAGES), max_size=3), max_size=4))
def test_a_history_that_was_read_before_gets_the_same_answer_as_a_new_one(emulator, additions):
    def answer(opening, rest):
        start = [user(f"Topic {opening:06}."), *[assistant("Yes."), MARKED] * 3, assistant("Yes.")]
        path = "/v1/messages/count_tokens"
        body = post(
            emulator, path=path, max_tokens=..., messages=[*start, user("Well?"), *rest]
        ).json()
        return body.get("error") or body["input_tokens"]

    growing, history = next(TOPICS), []
    for addition in [[], [], *additions]:  # It is kept from its second time on.
        history += addition
        assert answer(growing, history) == answer(next(TOPICS), history)


UNTYPED_PAGE = {
    "type": "web_fetch_tool_result",
    "tool_use_id": "srvtoolu_1",
    "content": {
        "type": "web_fetch_result",
        "url": "https://example.com",
        "content": {"source": {"type": "text", "media_type": "text/plain", "data": "Tides."}},
    },
}


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ({"type": "mcp_tool_listing", "mcp_server_name": "a", "tools": [{}]}, "tools.0.name"),
        ({"type": "compaction", "tool_use_id": []}, "tool_use_id: Extra inputs"),
        ({"type": "fallback"}, "from: Field required"),
        (UNTYPED_PAGE, "messages.1.content.0.web_fetch_tool_result.content"),
    ],
)
def test_rare_blocks_have_a_shape_too(emulator, block, complaint):
    messages = [user("Go."), assistant([block]), user("More.")]
    assert complaint in post(emulator, messages=messages).json()["error"]["message"]
