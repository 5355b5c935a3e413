"""What the page shows of a conversation."""

import re

from playwright.sync_api import expect

from ptc_emulator import Emulator
from tests.inspector.browser import downloaded, open_tab, press, rows, step
from tests.support import context
from tests.support.agents import CODE, MODEL, Chat, direct_tool, post, send, tool, user

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAIAQAAAADsdIMmAAAAC0lEQVR42mNgQAUAABAAAaoZ+IIAAAAASUVORK5CYII="
GATHER = """\
import asyncio, sys
found = await asyncio.gather(lookup({"key": "a"}), lookup({"key": "b"}))
print(len(found), "found")
print("careful", file=sys.stderr)"""


def suspended(emulator):
    emulator.script({"text": "Looking.", "code": GATHER}, {"text": "All done."})
    chat = Chat(emulator, "Find both.", tools=[CODE, tool()], system="Be brief.")
    chat.send()
    return chat


def test_an_empty_server_says_how_to_connect_and_then_follows_a_conversation(page, emulator):
    page.goto(emulator.url)
    expect(page.locator("main")).to_contain_text(f"export ANTHROPIC_BASE_URL={emulator.url}")

    chat = suspended(emulator)
    expect(rows(page)).to_have_text([re.compile("Find both.*waiting")])
    assert step(page, "Python").locator("pre").text_content() == GATHER
    expect(step(page, "Python").locator(".keyword")).to_have_text(["import", "await"])
    expect(step(page, "Suspended")).to_contain_text("2 calls in parallel · waiting for")
    step(page, "Suspended").locator("summary").first.click()

    emulator.advance(42)
    chat.finish(lambda arguments: f"value of {arguments['key']}")
    expect(rows(page)).to_contain_text(["done"])
    expect(page.locator(".step h3")).to_have_text(
        ["User", "Claude", "Python", "Suspended", "Output", "Claude", "Stopped"]
    )
    expect(step(page, "Suspended")).to_contain_text(re.compile(r"waited (4[2-9]|5\d|1 min)"))
    expect(page.locator(".preview")).to_have_text(["value of a", "value of b"])
    expect(page.locator("details[open] pre").last).to_have_text("value of a")
    expect(page.locator(".stdout pre")).to_have_text("2 found")
    expect(page.locator(".stderr pre")).to_have_text("careful")

    emulator.reset()
    expect(page.get_by_role("heading", name="Waiting for an agent")).to_be_visible()


def test_results_of_calls_from_code_stand_apart_from_what_the_model_saw(page, emulator):
    suspended(emulator).finish("confidential " * 5000)
    page.goto(emulator.url)
    expect(page.locator(".saved")).to_contain_text("% fewer tokens")
    open_tab(page, "What the model saw")
    seen, kept = page.locator("section .sides > :first-child"), page.locator(".sides .calls")
    expect(seen).to_have_text([re.compile("Be brief.*Find both"), re.compile("2 found")])
    expect(seen.last).not_to_contain_text("confidential")
    expect(kept.locator("summary")).to_contain_text(["confidential", "confidential"])
    expect(page.locator(".tile strong")).to_have_text([re.compile(r"[\d,]+ saved"), "0 saved"])


def test_raw_traffic_is_shown_without_secrets(page, emulator):
    suspended(emulator).finish()
    page.goto(emulator.url)
    open_tab(page, "Raw")
    expect(page.locator("summary b")).to_have_text(["Request", "Response"] * 2)
    for number in (0, 1):
        page.locator("summary").nth(number).click()
    expect(page.locator(".opened")).to_contain_text(['"system": "Be brief."', "message_stop"])

    post(emulator, mcp_servers=[{"authorization_token": "mcp-secret"}])
    rows(page).filter(has_text="refused").click()
    expect(page.locator("summary b")).to_have_text(["Request", "Error 400"])
    page.locator("summary").first.click()
    expect(page.locator(".opened")).to_contain_text('"authorization_token": "[hidden]"')
    assert "mcp-secret" not in page.content()
    assert emulator.api_key not in page.content()


def test_refusals_come_with_their_rule_and_fix_in_a_conversation_or_outside_one(page, emulator):
    post(emulator, max_tokens=...)
    suspended(emulator).post(user("Never mind."))
    outside, inside = [entry for entry in emulator.journal() if entry["kind"] == "error"]
    assert outside["conversation"] is None
    page.goto(emulator.url)
    for number, error in enumerate([inside, outside]):
        rows(page).nth(number).click()
        for field in ("message", "hint", "rule"):
            expect(step(page, "Refused with 400")).to_contain_text(error[field])
        expect(page.locator(".fix").first).to_be_in_viewport()
    rows(page).first.click()
    expect(page.locator(".outcome .fix")).to_contain_text(inside["hint"])


def test_a_crashed_cell_is_not_green(page, emulator):
    emulator.script({"code": "{}['total']"}, {"text": "All is well."})
    Chat(emulator, tools=[CODE]).finish()
    page.goto(emulator.url)
    expect(rows(page).locator(".badge.bad")).to_have_text("code_failed")
    expect(rows(page).locator(".badge.good")).to_have_count(0)
    (problem,) = emulator.verify().problems
    for place in (page.locator(".outcome"), step(page, "Problem")):
        expect(place).to_contain_text(problem.message)


def test_images_from_the_agent_citations_and_redacted_thinking(page, emulator):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    source = {"type": "text", "media_type": "text/plain", "data": "High tide is at 06:40."}
    document = {"type": "document", "source": source, "title": "Tides"}
    document["citations"] = {"enabled": True}
    emulator.script(
        {"redacted_thinking": "secret", "call": {"name": "ask", "input": {"key": "q"}}},
        {"text": "High tide is early."},
    )
    prompt = [image, document, {"type": "text", "text": "When?"}]
    thinking = {"type": "enabled", "budget_tokens": 1024}
    Chat(emulator, prompt, tools=[direct_tool()], thinking=thinking).finish([image])
    page.goto(emulator.url)
    for title in ("User", "Direct call"):
        expect(step(page, title).locator("img")).to_have_js_property("naturalWidth", 8)
    expect(page.locator(".preview")).to_have_text("image")
    expect(step(page, "Claude").first).to_contain_text("Redacted thinking")
    expect(page.locator(".citation")).to_have_text("Tides High tide is at 06:40.")


def test_batches_and_context_management_have_their_steps(page, emulator):
    emulator.script({"text": "One."}, match={"user": "Batched"})
    params = {"model": MODEL, "max_tokens": 99, "messages": [user("Batched")]}
    requests = [{"custom_id": "first", "params": params}]
    send(emulator, "POST", "/v1/messages/batches", json={"requests": requests})
    page.goto(emulator.url)
    expect(rows(page)).to_contain_text(["queued"])
    emulator.advance(60)
    expect(page.locator(".step h3")).to_have_text(["Batch created", "Batch ended"])
    rows(page).filter(has_text="Batched").click()
    expect(step(page, "In a batch")).to_contain_text("first")

    call = {"call": {"name": "ask", "input": {"key": "q"}}}
    steps = [call, call, {**call, "fault": "compaction"}, {"text": "Done."}]
    emulator.script(*steps, match={"user": "Long"})
    options = context.compacting()
    uses = {"type": "tool_uses", "value": 1}
    clearing = {"type": "clear_tool_uses_20250919", "trigger": uses, "keep": uses}
    options["context_management"]["edits"].insert(0, clearing)
    options["betas"] += [context.CLEARING, context.INLINE_TOOLS]
    tools = [direct_tool(), direct_tool("old")]
    messages = [user("Long"), context.system([context.removal("old")])]
    chat = Chat(emulator, messages=messages, model=context.NEW_MODEL, tools=tools, **options)
    chat.finish("a long result " * 200)
    rows(page).filter(has_text="Long").click()
    expect(step(page, "Tools changed")).to_contain_text("removed old")
    expect(step(page, "Context cleared").first).to_contain_text("tool results: 1")
    step(page, "Compaction").get_by_text("Summary").click()
    expect(step(page, "Compaction").locator("pre")).to_contain_text("Long")


def test_bash_server_tools_direct_calls_and_thinking_each_have_a_step(page, emulator):
    emulator.script(
        {"thinking": "Hmm.", "bash": "echo hi; exit 3"},
        {"editor": {"command": "view", "path": "/tmp/absent"}},
        {"call": {"name": "ask", "input": {"key": "q"}}},
        {"text": "Bye."},
    )
    thinking = {"type": "enabled", "budget_tokens": 1024}
    Chat(emulator, tools=[CODE, direct_tool()], thinking=thinking).finish("an answer")
    page.goto(emulator.url)
    expect(step(page, "Bash")).to_contain_text("echo hi; exit 3")
    expect(step(page, "Output").locator(".badge")).to_have_text("exit 3")
    expect(step(page, "Server tool").locator(".preview")).to_contain_text("error:")
    expect(step(page, "Direct call").locator(".preview")).to_have_text("an answer")
    page.get_by_text("Thinking").click()
    expect(page.get_by_text("Hmm.")).to_be_visible()


def test_images_are_shown_and_files_download(page, emulator):
    code = """\
import os
os.chdir(os.environ["OUTPUT_DIR"])
open("chart.svg", "w").write('<svg xmlns="http://www.w3.org/2000/svg" width="120" height="40"/>')
open("table.csv", "w").write("a,b")
for name in ("chart.svg", "lost.png"):
    open(os.path.expanduser(f"~/{name}"), "w").close()"""
    emulator.script({"code": code}, {"text": "Drawn."})
    Chat(emulator, tools=[CODE]).finish()
    page.goto(emulator.url)
    expect(page.get_by_alt_text("chart.svg")).to_have_js_property("naturalWidth", 120)
    assert downloaded(page, lambda: press(page, "table.csv")).read_text() == "a,b"
    expect(page.locator(".hint")).to_have_text(
        re.compile(r"does not get \S+/lost.png. Production would not return it either")
    )


def test_workspaces_share_the_list_in_order_of_real_time(page, emulator):
    with Emulator(emulator.url) as other:
        emulator.advance(3600)
        for workspace, prompt in ((emulator, "Earlier"), (other, "Later")):
            workspace.script({"text": "Hi."})
            Chat(workspace, prompt).send()
        page.goto(emulator.url)
        expect(rows(page).locator(".title")).to_have_text(["Later", "Earlier"])
        assert len(set(rows(page).locator("code").all_text_contents())) == 2
        other.reset()
    expect(rows(page).locator(".title")).to_have_text(["Earlier"])
    expect(page.locator("main")).to_contain_text("This conversation is gone")


def test_a_conversation_that_reuses_a_seeded_id_is_not_mixed_with_the_old_one(page, emulator):
    page.goto(emulator.url)
    for answer in ("Before the reset.", "After the reset."):
        emulator.reset()
        emulator.seed(1)
        emulator.script({"text": answer})
        Chat(emulator).send()
        expect(step(page, "Claude").locator("pre")).to_have_text([answer])
