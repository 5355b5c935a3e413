"""Web search and fetch over the offline web, called directly and from code."""

import json

import pytest

from ptc_emulator.text_files import UnreadableText
from ptc_emulator.tools.web_pages import Web
from tests.support.agents import (
    Chat,
    assistant,
    calls_in,
    direct_tool,
    error_of,
    results_in,
    text_in,
    tool,
    types_of,
    user,
)

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
FETCH = {"type": "web_fetch_20250910", "name": "web_fetch"}
FILTERED_SEARCH = {"type": "web_search_20260318", "name": "web_search"}
FILTERED_FETCH = {"type": "web_fetch_20260209", "name": "web_fetch"}

TIDES, MOON, BREAD = (
    "https://sea.example.org/guide/tides",
    "https://example.net/moon",
    "https://example.com/bread",
)
PAGES = [
    {"url": BREAD, "title": "Bread", "content": "Flour and water."},
    {"url": MOON, "title": "The Moon", "content": f"It has craters. It also moves tides: {TIDES}."},
    {"url": TIDES, "title": "Tides", "content": "Tides are daily. High tides come every 12 hours."},
]


def converse(emulator, tools, *steps, prompt="Go.", last="Done."):
    emulator.script(*steps, {"text": last}, {"text": "Next."}, pages=PAGES, name="only")
    chat = Chat(emulator, prompt, tools=tools, stream=True)
    chat.send()
    return chat


def codes(chat):
    return [
        each.get("error_code") if isinstance(each, dict) else None for each in results_in(chat.last)
    ]


@pytest.mark.parametrize(
    ("query", "options", "urls"),
    [
        ("tide", {}, [TIDES, MOON]),
        ("volcano", {}, []),
        ("site:example.net tides", {}, [MOON]),
        ("tides", {"allowed_domains": ["example.org"]}, [TIDES]),
        ("tides", {"allowed_domains": ["example.org/g*/tides"]}, [TIDES]),
        ("tides", {"allowed_domains": ["example.org/gui"]}, []),
        ("tides", {"allowed_domains": ["ample.org"]}, []),
        ("tides", {"blocked_domains": ["sea.example.org"]}, [MOON]),
    ],
)
def test_search_ranks_and_filters(emulator, query, options, urls):
    chat = converse(emulator, [SEARCH | options], {"web_search": query})
    assert [page["url"] for page in results_in(chat.last)[0]] == urls
    assert chat.last["usage"]["server_tool_use"]["web_search_requests"] == 1
    assert chat.last["container"] is None


def test_search_errors(emulator):
    chat = converse(
        emulator, [SEARCH | {"max_uses": 1}], {"web_search": [" ", "x" * 501, "a", "b"]}
    )
    assert codes(chat) == ["invalid_tool_input", "query_too_long", None, "max_uses_exceeded"]


def test_text_after_a_search_cites_the_closest_passage(emulator):
    chat = converse(
        emulator, [SEARCH], {"web_search": "tides"}, last="High tides are 12 hours apart."
    )
    (citation,) = chat.last["content"][-1]["citations"]
    assert (citation["url"], citation["cited_text"]) == (TIDES, "High tides come every 12 hours.")
    assert "citations" not in chat.send(user("More."))["content"][0]


def test_passages_cite_what_they_name(emulator):
    passages = [
        {"text": "Craters", "cite": MOON},
        {"text": " ", "cite": []},
        {"text": "and tides.", "cite": []},
    ]
    chat = converse(emulator, [SEARCH], {"web_search": "tides"}, last=passages)
    assert [len(block.get("citations", ())) for block in chat.last["content"][2:]] == [1, 0, 0]
    assert text_in(chat.send(user("More."))) == "Next."


@pytest.mark.parametrize(
    "change",
    [
        lambda value: "",
        lambda value: value[:-8],
        lambda value: "A" + value[1:],
        lambda value: "invented",
    ],
)
@pytest.mark.parametrize("field", ["encrypted_content", "encrypted_index", "encrypted_stdout"])
def test_encrypted_values_are_checked_when_they_come_back(emulator, field, change):
    both = FILTERED_SEARCH | {"allowed_callers": ["direct", "code_execution_20260120"]}
    chat = converse(
        emulator, [both], {"code": "await web_search('a')"}, {"web_search": "tides"}, last="Tides."
    )
    altered = json.loads(
        json.dumps(chat.last["content"]),
        object_hook=lambda block: (
            block | {field: change(block[field])} if field in block else block
        ),
    )
    chat.body["messages"][-1] = assistant(altered)
    assert f"Invalid `{field}`" in error_of(chat.post(user("More.")))


def test_fetch_with_citations_and_a_size_limit(emulator):
    options = {"citations": {"enabled": True}, "max_content_tokens": 5}
    chat = converse(
        emulator,
        [FETCH | options],
        {"web_fetch": TIDES},
        prompt=f"Read {TIDES}.",
        last="They are daily.",
    )
    text = results_in(chat.last)[0]["content"]["source"]["data"]
    assert PAGES[2]["content"].startswith(text)
    assert len(text) < len(PAGES[2]["content"])
    (cited,) = chat.last["content"][-1]["citations"]
    assert (
        text[cited["start_char_index"] : cited["end_char_index"]]
        == cited["cited_text"]
        == "Tides are daily."
    )


@pytest.mark.parametrize(
    ("url", "options", "code"),
    [
        (BREAD, {}, "url_not_in_prior_context"),
        ("https://example.net/moo", {}, "url_not_in_prior_context"),
        (MOON, {"url_sources": {"user_input": {"type": "none"}}}, "url_not_in_prior_context"),
        ("https://example.com/gone", {}, "url_not_accessible"),
        (MOON, {"blocked_domains": ["example.net"]}, "url_not_allowed"),
        (MOON, {"allowed_domains": ["example.net/moon"]}, "url_not_allowed"),
        ("http://127.0.0.1/", {}, "url_not_allowed"),
        ("ftp://example.net/moon", {}, "invalid_tool_input"),
        (f"{MOON}?{'a' * 250}", {}, "url_too_long"),
    ],
)
def test_fetch_errors(emulator, url, options, code):
    chat = converse(
        emulator,
        [FETCH | options],
        {"text": f"See {BREAD}", "web_fetch": url},
        prompt=f"({MOON}), example.com/gone",
    )
    assert codes(chat) == [code]
    assert chat.last["usage"]["server_tool_use"]["web_fetch_requests"] == 1


def test_a_fetch_past_max_uses_is_an_error_result(emulator):
    chat = converse(emulator, [FETCH | {"max_uses": 1}], *[{"web_fetch": MOON}] * 2, prompt=MOON)
    assert codes(chat)[-1] == "max_uses_exceeded"


def test_urls_from_results_may_be_fetched(emulator):
    steps = [{"call": {"name": "ask"}}, {"web_fetch": MOON}, {"web_fetch": TIDES}]
    chat = converse(emulator, [FETCH, direct_tool()], *steps)
    assert [each["url"] for each in results_in(chat.answer(json.dumps({"link": MOON})))] == [
        MOON,
        TIDES,
    ]


def test_a_folder_is_a_web(workspace, tmp_path):
    (site := tmp_path / "docs.example.org" / "guide").mkdir(parents=True)
    html = "<meta charset=iso-8859-1><title>Café</title><p>Strong coffee<script>x</script><p>Tea"
    (site / "index.html").write_bytes(html.encode("latin-1"))
    (tmp_path / "notes.md").write_bytes(b"\xef\xbb\xbf# Notes\r\n\r\nBuy coffee.\r\n")
    (tmp_path / "photo.png").write_bytes(b"coffee")
    steps = [{"web_search": "strong coffee"}, {"web_fetch": "https://docs.example.org/guide/"}]
    chat = converse(
        workspace(web=tmp_path), [SEARCH, FETCH], *steps, prompt="docs.example.org/guide"
    )
    found, fetched = results_in(chat.last)
    assert [(page["title"], page["url"]) for page in found] == [
        ("Café", "https://docs.example.org/guide/index.html"),
        ("Notes", "https://example.com/notes.md"),
    ]
    assert fetched["content"]["source"]["data"] == "Strong coffee\nTea"


@pytest.mark.parametrize("name", ["a.html", "a.md", "a.txt"])
def test_a_page_is_read_as_it_was_saved_or_its_encoding_is_named(tmp_path, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"):
        (tmp_path / name).write_text("Café \u2013 5 €", encoding)
        assert Web(tmp_path).fetch(f"example.com/{name}", None).content == "Café \u2013 5 €"
    (tmp_path / name).write_text("Menu\nCafé", "cp1252")
    with pytest.raises(UnreadableText, match=rf"{name}:2: .*Windows-1252"):
        Web(tmp_path)


FILTER = """\
import json
pages = json.loads(await web_search({"query": "craters"}))
page = json.loads(await web_fetch({"url": pages[0]["url"]}))
print(pages[0]["content"][:15], page["content"]["title"])
"""


def test_code_filters_the_web_with_no_round_trip(on_each_sandbox):
    chat = converse(
        on_each_sandbox, [FILTERED_SEARCH, FILTERED_FETCH], {"code": FILTER}, last="{{ stdout }}"
    )
    code, *nested, outcome, answer = chat.last["content"]
    assert [block["type"] for block in nested] == [
        "server_tool_use",
        "web_search_tool_result",
        "server_tool_use",
        "web_fetch_tool_result",
    ]
    assert all(
        block["caller"] == {"type": "code_execution_20260120", "tool_id": code["id"]}
        for block in nested
    )
    assert outcome["content"].keys() == {
        "type",
        "encrypted_stdout",
        "stderr",
        "return_code",
        "content",
    }
    assert answer["text"] == "It has craters. The Moon\n"
    assert "moves tides" not in on_each_sandbox.model_saw
    assert text_in(chat.send(user("More."))) == "Next."


@pytest.mark.parametrize("lost", ["result", "callers"])
def test_a_history_that_loses_part_of_an_execution_is_refused(emulator, lost):
    chat = converse(emulator, [FILTERED_SEARCH, FILTERED_FETCH], {"code": FILTER})
    blocks = chat.last["content"]
    if lost == "result":
        blocks = [block for block in blocks if block["type"] != "code_execution_tool_result"]
    else:
        blocks = [{k: v for k, v in block.items() if k != "caller"} for block in blocks]
    chat.body["messages"][-1] = assistant(blocks)
    assert error_of(chat.post(user("More."))).startswith(
        "messages.1: `code_execution` tool use with id"
    )


def test_excluded_calls_are_left_out_and_still_counted(emulator):
    newest = {"type": "web_fetch_20260318", "name": "web_fetch", "response_inclusion": "excluded"}
    code = f"import json\nprint(json.loads(await web_fetch({{'url': '{MOON}'}}))[0]['title'])"
    message = converse(emulator, [newest], {"code": code}, prompt=MOON).last
    assert types_of(message) == ["server_tool_use", "code_execution_tool_result", "text"]
    assert results_in(message)[0]["stdout"] == "The Moon\n"
    assert message["usage"]["server_tool_use"]["web_fetch_requests"] == 1


def test_a_search_past_max_uses_ends_the_whole_cell(on_each_sandbox):
    code = """
print("lost")
for query in ("tides", "moon"):
    try:
        await web_search({"query": query})
    except BaseException:
        print("caught")
"""
    tools = [{"type": "web_search_20260209", "name": "web_search", "max_uses": 1}]
    chat = converse(
        on_each_sandbox, tools, {"code": code}, {"code": "print(7)"}, last="{{ stdout }}"
    )
    _, ended, later = results_in(chat.last)
    assert ended == {
        "type": "encrypted_code_execution_result",
        "encrypted_stdout": ended["encrypted_stdout"],
        "stderr": "Server tool use limit exceeded during code execution.",
        "return_code": 1,
        "content": [],
    }
    assert types_of(chat.last).count("server_tool_use") == 3
    assert [each.stdout for each in on_each_sandbox.executions] == ["", later["stdout"]]
    assert chat.last["usage"]["server_tool_use"]["web_search_requests"] == 1
    assert text_in(chat.last) == "7\n"


def test_the_same_code_may_search_and_wait_for_the_client(emulator):
    code = """
import asyncio
url, pages = await asyncio.gather(lookup({}), web_search("flour"))
print(pages[0]["title"], (await web_fetch(url))["url"])
"""
    tools = [FILTERED_SEARCH | {"response_inclusion": "excluded"}, FILTERED_FETCH, tool()]
    chat = converse(emulator, tools, {"code": code}, last="{{ stdout }}")
    assert types_of(chat.last) == [
        "server_tool_use",
        "server_tool_use",
        "web_search_tool_result",
        "tool_use",
    ]
    assert text_in(chat.answer(MOON)) == f"Bread {MOON}\n"
    emulator.expect("unreached_steps")
    emulator.check()


def test_filtering_beside_a_client_call_needs_the_container(emulator):
    chat = converse(
        emulator,
        [FILTERED_SEARCH, direct_tool()],
        {"code": "await web_search('a')", "call": {"name": "ask"}},
    )
    assert len(calls_in(chat.last)) == 1
    assert error_of(chat.post(chat.results(), container=...)).startswith("container_id is required")
    assert text_in(chat.answer()) == "Done."
