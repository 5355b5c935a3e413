"""What is happening now: output and text as they come, and agents that leave or are late."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from threading import Event
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.inspector.browser import open_tab, press, rows, step
from tests.support import upstream as mock
from tests.support.agents import CODE, MODEL, Chat, results_in, tool, user

LOOKUP = [{"code": "print(await lookup({'key': 'a'}))"}, {"text": "Finished."}]


@pytest.fixture
def background():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_output_shows_while_code_is_suspended_and_the_timeline_follows(page, emulator):
    code = """\
print("\\x1b[1;31mstarted\\x1b[0m\\x1b[K 10%\\r\\x1b[31mloaded\\x1b[0m")
await lookup({})
for number in range(60):
    print("line", number)
await lookup({})"""
    emulator.script({"code": code}, {"text": "Finished."})
    chat = Chat(emulator, tools=[CODE, tool()])
    chat.send()
    page.set_viewport_size({"width": 1200, "height": 700})
    page.goto(emulator.url)  # Only after the first line was printed.
    live = step(page, "Output so far")
    expect(live.locator("pre")).to_have_text("loaded")
    expect(live.locator("pre .bad")).to_have_text("loaded")

    chat.answer()
    expect(live).to_contain_text(re.compile("is suspended.*line 59", re.DOTALL))
    chat.answer()
    expect(step(page, "Stopped")).to_be_in_viewport()
    expect(page.get_by_role("heading", level=1)).not_to_be_in_viewport()
    expect(live).to_have_count(0)
    expect(step(page, "Output").locator("pre")).to_have_text(re.compile(r"^loaded\nline 0\n"))


def test_a_live_models_text_shows_as_it_comes(page, emulator, upstream, background):
    seen = Event()
    first, *rest = mock.text("Let me ", "count.", index=1)[1:]
    thought = [mock.opening(0, type="thinking", thinking="Hmm.", signature="s"), mock.closing(0)]
    upstream.will(
        [
            *(mock.start(input_tokens=1200), *thought, mock.opening(1, type="text", text="")),
            *(first, lambda _: seen.wait(mock.PATIENCE), *rest),
            *mock.call("code_execution", {"code": "1 / 0"}, index=2),
            *mock.ending("tool_use", output_tokens=34),
        ],
        mock.says("It failed."),
    )
    page.goto(emulator.url)
    expect(page.locator("#setup")).to_contain_text(upstream.url)
    finished = background(Chat(emulator, "How many?", tools=[CODE]).finish)
    expect(step(page, "User")).to_contain_text("How many?")
    expect(step(page, "Claude").locator("pre")).to_have_text(["Hmm.", "Let me"])
    expect(step(page, "Claude")).to_contain_text("writing for")
    seen.set()
    finished.result()
    expect(page.locator(".step h3")).to_have_text(
        ["User", "Claude", "Python", "Output", "Claude", "Stopped"]
    )
    expect(step(page, "Claude").first).to_contain_text(
        re.compile(r"1,200 tokens read, 34 written.*Let me count\.")
    )
    expect(rows(page).locator(".badge")).to_have_text(["done", "1 failed run"])
    assert mock.UPSTREAM_KEY not in page.content()


@pytest.mark.parametrize(
    "runs",
    [{"bash": "echo working; sleep 80"}, {"code": "import time\nprint('working'); time.sleep(80)"}],
    ids=["bash", "python"],
)
def test_running_code_shows_its_output_also_once_the_agent_has_left(page, emulator, runs):
    emulator.script(runs, {"text": "Finished."})
    body = {"model": MODEL, "max_tokens": 99, "tools": [CODE], "messages": [user("Go.")]}
    headers = {"x-api-key": emulator.api_key, "anthropic-version": "2023-06-01"}
    live, so_far = step(page, "Output so far"), re.compile(r"running for \d.*working")
    with closing(HTTPConnection(urlsplit(emulator.url).netloc)) as agent:
        agent.request("POST", "/v1/messages", json.dumps(body), headers)
        page.goto(emulator.url)
        expect(live).to_contain_text(so_far)
    expect(rows(page)).to_contain_text(["agent left"])
    expect(page.locator(".outcome")).to_contain_text("The agent closed the connection")
    expect(step(page, "The agent left")).to_be_visible()
    expect(live).to_contain_text(so_far)


def test_a_reused_container_expires_on_its_holder_whose_result_is_too_late(page, emulator):
    emulator.script({"code": "print(1)"}, {"text": "Ready."}, match={"user": "First"})
    emulator.script(*LOOKUP, match={"user": "Second"})
    container = Chat(emulator, "First", tools=[CODE]).finish()["container"]["id"]
    chat = Chat(emulator, "Second", tools=[CODE, tool()], container=container)
    chat.send()
    page.goto(emulator.url)
    press(page, "Advance clock")
    page.get_by_label("Seconds").fill("300")
    page.keyboard.press("Enter")
    expect(rows(page).locator(".badge:first-child")).to_have_text(["expired", "done"])
    expect(page.locator(".heading")).to_contain_text("clock 5 min 00 s ahead")
    expect(step(page, "Container expired")).to_be_visible()
    expect(step(page, "Problem")).to_have_count(0)  # The agent may yet answer.

    assert "TimeoutError" in results_in(chat.answer("unread " * 5000))[0]["stderr"]
    expect(page.locator(".preview")).to_contain_text("too late: unread")
    expect(step(page, "Too late")).to_be_visible()
    expect(rows(page).first).to_contain_text("1 late result")
    expect(step(page, "Problem")).to_have_count(0)
    expect(page.locator(".saved .warn")).to_contain_text("more tokens than direct calls")
    open_tab(page, "What the model saw")
    expect(page.locator(".method")).to_contain_text("About 0 tokens of results")
    expect(page.locator(".sides .calls summary")).to_have_count(0)
