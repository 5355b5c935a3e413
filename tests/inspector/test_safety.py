"""Text stays text, secrets stay secret, and the page does the server no harm."""

import pytest
from playwright.sync_api import expect

from ptc_emulator import Emulator
from tests.inspector.browser import open_tab, press, rows, step
from tests.support.agents import CODE, Chat, post, send, tool

INSPECTOR = "/_emulator/inspector"
CLIENT_KEY = "the-client-key"


def markup(field):
    return f"<img class=planted src=x onerror=alert(1)>{field}"


def open_everything(page):
    for summary in page.locator("summary").all():
        summary.click()


def only_row(emulator):
    (row,) = send(emulator, "GET", f"{INSPECTOR}/overview").json()["rows"]
    return row


def test_markup_in_any_field_stays_text(page, emulator):
    code = f"""\
import os, sys  # {markup("code")}
await lookup({{"key": {markup("input")!r}}})
print({markup("stdout")!r})
open(os.path.join(os.environ["OUTPUT_DIR"], {markup("file")!r}), "w").close()
sys.exit({markup("stderr")!r})"""
    emulator.script(
        {"thinking": markup("thinking"), "text": markup("text"), "code": code},
        {"text": "Done."},
        name=markup("script"),
    )
    post(emulator, **{markup("field"): 1})
    thinking = {"type": "enabled", "budget_tokens": 1024}
    options = {"system": markup("system"), "thinking": thinking, "tools": [CODE, tool()]}
    Chat(emulator, markup("prompt"), **options).finish(markup("result"))
    page.goto(emulator.url)
    expect(step(page, "Stopped")).to_be_visible()

    places = {
        "Timeline": {
            "h1": "prompt",
            ".row:first-child .title": "prompt",
            ".row:first-child .facts": "script",
            ".row:last-child .title": "field",
            ".lane-user pre": "prompt",
            ".lane-model .facts >> nth=0": "script",
            ".lane-model > .text >> nth=0": "text",
            ".aside pre": "thinking",
            "pre.code": "code",
            ".signature": "input",
            ".preview": "result",
            ".opened pre >> nth=0": "input",
            ".opened pre >> nth=1": "result",
            ".stdout": "stdout",
            ".stderr": "stderr",
            "figcaption": "file",
            ".outcome": "stderr",
        },
        "What the model saw": {".card > .stream >> nth=0": "system", ".calls .opened": "result"},
        "Raw": {".opened >> nth=0": "prompt", ".opened >> nth=3": "stdout"},
    }
    for tab, fields in places.items():
        open_tab(page, tab)
        expect(page.locator(".tabs [aria-current]")).to_have_text(tab)
        open_everything(page)
        for selector, field in fields.items():
            expect(page.locator(selector)).to_contain_text(markup(field))
        expect(page.locator(".planted")).to_have_count(0)
    page.keyboard.press("c")
    expect(page.locator(".containers a")).to_have_text(markup("prompt"))
    page.go_back()
    rows(page).last.click()
    open_tab(page, "Timeline")
    expect(page.locator(".step .callout")).to_contain_text(markup("field"))
    expect(page.locator(".planted")).to_have_count(0)


def test_the_page_may_not_be_framed_or_parse_html(browser, emulator):
    with browser.new_context() as context:
        page = context.new_page()
        policy = page.goto(emulator.url).headers["content-security-policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert "unsafe" not in policy
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>bold</b>'")


def test_a_page_that_code_wrote_is_served_inert(emulator):
    emulator.script({"bash": 'echo "<script></script>" > "$OUTPUT_DIR/a.html"'}, {"text": "Ok."})
    Chat(emulator, tools=[CODE]).finish()
    file_id = emulator.executions[0].files["a.html"]
    answer = send(emulator, "GET", f"{INSPECTOR}/{only_row(emulator)['workspace']}/files/{file_id}")
    assert answer.text == "<script></script>\n"
    assert answer.headers["content-security-policy"] == "sandbox"
    assert answer.headers["content-disposition"].startswith("attachment")


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "page/..%2Froutes.py", 404),
        ("GET", "page/absent.js", 404),
        ("GET", "overview?cursor=nonsense.%C2%B2", 200),
        ("GET", "absent/entries/1/raw", 404),
        ("GET", "{workspace}/entries/0/raw", 404),
        ("GET", "{workspace}/entries/99999999999999999999999/raw", 404),
        ("GET", "{workspace}/entries/2/saw.x.text", 404),
        ("GET", "{workspace}/entries/2/seq.0", 404),
        ("GET", "{workspace}/conversations/absent/after/0", 404),
        ("GET", "{workspace}/conversations/absent/script", 404),
        ("GET", "{workspace}/files/absent", 404),
        ("POST", "{workspace}/containers/absent/expire", 409),
        ("GET", "{workspace}/conversations/{id}/attachments/0", 404),
        ("GET", "{workspace}/conversations/{id}/attachments/99", 404),
        ("POST", "{workspace}/faults", 422),
        ("POST", "{workspace}/clock", 422),
        ("POST", "faults/absent/cancel", 200),
    ],
)
def test_bad_requests_get_a_plain_answer(emulator, method, path, status):
    emulator.script({"text": "Hi."})
    post(emulator)
    route = f"{INSPECTOR}/{path.format(**only_row(emulator))}"
    assert send(emulator, method, route, json={"type": "absent"}).status_code == status


def test_another_origin_can_not_inject_a_fault(emulator):
    emulator.script({"text": "Hi."})
    post(emulator)
    route = f"{INSPECTOR}/{only_row(emulator)['workspace']}/faults"
    foreign = {"origin": "http://elsewhere.test"}
    assert send(emulator, "POST", route, json="overloaded", headers=foreign).status_code == 403
    assert post(emulator).status_code == 200


@pytest.fixture
def locked():
    with Emulator(client_key=CLIENT_KEY, api_key=CLIENT_KEY) as emulator:
        yield emulator


def test_a_client_key_guards_everything_but_the_page_itself(page, locked):
    locked.script({"text": "Private."})
    post(locked)
    row = only_row(locked)
    conversation = f"{row['workspace']}/conversations/{row['id']}"
    for method, path in [
        ("GET", "overview"),
        ("GET", "containers"),
        ("GET", "search?words=private"),
        ("GET", f"{conversation}/after/0"),
        ("GET", f"{conversation}/script"),
        ("GET", f"{row['workspace']}/entries/1/raw"),
        ("GET", f"{row['workspace']}/files/any"),
        ("POST", f"{row['workspace']}/containers/any/expire"),
        ("POST", "next/faults"),
    ]:
        answer = send(locked, method, f"{INSPECTOR}/{path}", headers={"x-api-key": None})
        assert answer.status_code == 401, path

    page.goto(locked.url)
    page.get_by_label("Client key").fill("wrong")
    press(page, "Unlock")
    expect(page.get_by_role("alert")).to_have_text("That is not the key.")
    page.get_by_label("Client key").fill(CLIENT_KEY)
    press(page, "Unlock")
    expect(step(page, "Claude")).to_contain_text("Private.")
    locked.reset()
    expect(page.locator("main")).to_contain_text("ANTHROPIC_API_KEY=YOUR_CLIENT_KEY")
    assert CLIENT_KEY not in page.content() + page.url


def test_an_open_page_outlives_its_server_and_finds_the_next(page):
    with Emulator() as first:
        first.script({"text": "Hi."})
        Chat(first, "To the first server").send()
        page.goto(first.url)
        expect(rows(page)).to_have_count(1)
        port = first.url.rpartition(":")[2]
    expect(page.locator("#connection")).to_have_text("offline")
    with Emulator(port=port) as second:
        second.script({"text": "Hi."})
        Chat(second, "To the second server").send()
        expect(rows(page).locator(".title")).to_have_text(["To the second server"])
        expect(page.locator("#connection")).to_have_text("live")
