"""A trace is the inspector in one file: it opens offline, and holds no credential."""

import base64
import json
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from ptc_emulator import Emulator
from ptc_emulator.inspector import page as packing
from tests.inspector.browser import downloaded, open_tab, press, rows, step
from tests.inspector.test_timeline import PNG
from tests.support.agents import CODE, Chat, post, send, tool, user
from tests.support.upstream import UPSTREAM_KEY

MARKUP = "</script><!--<script></noscript></title><img class=planted src=x onerror=alert(1)>"
CHART = """\
import os
late = await lookup({"key": "oslo"})
os.chdir(os.environ["OUTPUT_DIR"])
open("chart.svg", "w").write('<svg xmlns="http://www.w3.org/2000/svg" width="120" height="40"/>')
open("late.csv", "w").write(late)
print({}["total"])"""


def trace_of(emulator, query="", **body):
    answer = send(emulator, "POST", f"/_emulator/trace{query}", json=body)
    assert answer.status_code == 200, answer.text
    return answer


def crash(emulator, prompt="Any late orders?", answer="3 late"):
    emulator.script({"code": CHART}, {"text": "None."})
    return Chat(emulator, prompt, tools=[CODE, tool()], system="Be brief.").finish(answer)


@pytest.fixture
def open_offline(page, tmp_path):
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    def open_file(html):
        (file := tmp_path / "trace.html").write_text(html, "utf-8")
        page.context.set_offline(True)
        page.goto(file.as_uri())

    yield open_file
    assert [url for url in requested if not url.startswith(("file:", "data:", "blob:"))] == []


def test_a_trace_explains_a_failure_once_its_workspace_is_gone(page, emulator, open_offline):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    result = "row," * 2000 + "last"
    prompt = [image, {"type": "text", "text": "Any late orders?"}]
    container = crash(emulator, prompt, result)["container"]["id"]
    Chat(emulator, "A newer one.", tools=[CODE, tool()]).post(max_tokens=0)
    html = trace_of(emulator, title="test_orders", failure="assert 'None.' == '3'").text
    emulator.reset()

    open_offline(html)
    expect(page).to_have_title("test_orders")
    expect(page.locator("#report")).to_contain_text(re.compile("assert 'None.'.*code_failed"))
    expect(page.get_by_role("heading", level=1)).to_have_text("Any late orders?")
    expect(page.locator(".containers")).to_contain_text(container)
    assert step(page, "Python").locator("pre").text_content() == CHART
    expect(page.locator(".stderr")).to_contain_text("KeyError: 'total'")
    expect(step(page, "User").locator("img")).to_have_js_property("naturalWidth", 8)
    expect(page.get_by_alt_text("chart.svg")).to_have_js_property("naturalWidth", 120)
    assert downloaded(page, lambda: press(page, "late.csv")).read_text() == result
    step(page, "Suspended").locator("summary").click()
    expect(page.locator(".opened pre").last).to_have_text(result)
    expect(page.get_by_role("button", name=re.compile("Inject|Advance|Expire"))).to_have_count(0)

    open_tab(page, "What the model saw")
    expect(page.locator(".read").first).to_contain_text("Be brief.")
    open_tab(page, "Raw")
    page.locator("main summary").nth(2).click()
    expect(page.locator(".opened")).to_contain_text("tool_result")
    assert json.loads(page.locator(".opened pre").text_content())["container"] == container
    page.get_by_role("searchbox").fill("newer")
    expect(rows(page).locator(".title")).to_have_text(["A newer one."])


def test_markup_stays_text_with_scripts_and_without(page, browser, emulator, open_offline):
    crash(emulator, MARKUP, MARKUP)
    open_offline(trace_of(emulator, title=MARKUP, failure=MARKUP).text)
    for selector in ("#report h2", "#report pre", "h1", ".preview"):
        expect(page.locator(selector)).to_have_text(MARKUP)
    expect(page.locator(".planted")).to_have_count(0)
    with browser.new_context(java_script_enabled=False) as context:
        plain = context.new_page()
        plain.goto(page.url)
        text = plain.locator("noscript pre").inner_text()
        assert MARKUP in text
        assert "KeyError: 'total'" in text
        assert plain.locator(".planted").count() == 0


def test_no_credential_is_in_a_trace_or_its_timeline(inspected_server):
    key, token, other = "the-key-of-this-test-0123456789", "mcp-t0ken", "handed-in-secret"
    secrets = [key, token, "query-secret", UPSTREAM_KEY, "sk-ant-api03-abcdefghij", "pa55word"]
    leak = " ".join([*secrets[:-1], "https://me:pa55word@shop.example/"])
    url = "https://shop.example/mcp?key=query-secret"
    with Emulator(inspected_server.url, api_key=key) as emulator:
        crash(emulator, "x" * 175 + leak, "y" * 230 + leak + other)  # Excerpts end within the key.
        server = {"authorization_token": token, "type": "url", "name": "shop", "url": url}
        post(emulator, mcp_servers=[server], headers={"x-gateway-token": "header-secret"})
        options = {"title": leak, "failure": leak, "hide": [other]}
        trace = trace_of(emulator, "?format=json", **options).json()
        files = [base64.b64decode(content).decode() for _, content in trace["files"].values()]
        html = trace_of(emulator, **options).text
        timeline = send(emulator, "GET", "/_emulator/timeline").text
        emulator.reset()
    assert "y" * 230 + "[hidden]" in "".join(files)
    for secret in (*secrets, key[:10], "header-secret"):
        assert secret not in "".join([html, timeline, *files])
    assert other not in "".join([html, *files])


def test_a_whole_servers_trace_has_the_workspaces_that_were_reset(page, open_offline):
    with Emulator() as emulator:
        emulator.expect("code_failed")  # For the whole run.
        emulator.keep_for_trace()
        crash(emulator, "Crash")
        emulator.reset()
        miss(emulator, "Miss")
        emulator.verify(expected=["script_miss"])  # For one test.
        for prompt in ("First", "Second", "Third"):
            emulator.reset()
            emulator.seed(1)
            emulator.script({"text": f"{prompt} answer."})
            Chat(emulator, prompt).send()
        open_offline(trace_of(emulator, "?everywhere=true").text)
    titles = ["Third", "Second", "First", re.compile("Miss"), "Crash"]
    expect(rows(page).locator(".title")).to_have_text(titles)
    expect(page.locator("#report summary")).to_have_text(["2 expected problems"])
    rows(page).nth(2).click()
    expect(step(page, "Claude")).to_contain_text("First answer.")


def miss(emulator, prompt):
    assert post(emulator, messages=[user(prompt)]).status_code == 422


def test_an_expected_problem_is_not_shown_as_a_failure(page, emulator, open_offline, tmp_path):
    crash(emulator)
    emulator.expect("script_miss")
    miss(emulator, "On purpose.")
    emulator.fault("bad_request")
    assert post(emulator, messages=[user("Injected.")]).status_code == 400
    emulator.write_trace(file := tmp_path / "written.html")
    open_offline(file.read_text("utf-8"))
    expect(page.locator("#report summary")).to_have_text(["1 problem", "1 expected problem"])
    expect(page.locator("#report").get_by_text("script_miss")).to_be_hidden()
    expect(page.get_by_role("heading", level=1)).to_have_text("Any late orders?")
    expect(rows(page).nth(1).locator(".badge")).to_have_text(["refused", "expected"])
    expect(rows(page).nth(1).locator(".bad")).to_have_count(0)


def test_a_runs_trace_does_not_deny_a_problem_that_a_test_reported(tmp_path):
    test = (
        "import os; from ptc_emulator import Emulator\n"
        "ptc = Emulator(os.environ['ANTHROPIC_BASE_URL'])\n"
        "try: ptc.client().messages.create(model='gpt', max_tokens=1, messages=[])\n"
        "finally: ptc.verify(); ptc.reset()"
    )
    run = [sys.executable, "-m", "ptc_emulator", "run", "--trace", tmp_path, "--"]
    subprocess.run([*run, sys.executable, "-c", test], capture_output=True, check=False)
    (trace,) = tmp_path.glob("*.html")
    assert "The command exited with 1.\n\nrefused_request: " in trace.read_text("utf-8")


def test_a_trace_has_uploaded_and_deleted_files(page, emulator, open_offline):
    files = emulator.client().files
    files.upload(file=("orders.csv", b"187,sk-ant-api03-abcdefghij"))
    crash(emulator)
    for each in list(files.list()):
        files.delete(each.id)
    assert list(files.list()) == []
    files.upload(file=("huge.bin", bytes((10 << 20) + 1)))
    open_offline(trace_of(emulator).text)
    assert downloaded(page, lambda: press(page, "late.csv")).read_text() == "3 late"
    page.get_by_text("2 uploaded files").click()
    assert downloaded(page, lambda: press(page, "orders.csv")).read_text() == "187,[hidden]"
    press(page, "huge.bin")
    expect(page.locator("#toast")).to_have_text("The trace does not hold this.")


def test_a_test_that_sent_nothing_still_has_a_trace(page, emulator, open_offline):
    emulator.script({"text": "Unused."})
    open_offline(trace_of(emulator, failure="ImportError").text)
    expect(page.locator("#report")).to_contain_text("unreached_steps")
    expect(page.locator("main")).to_have_text("No request reached the emulator.")


def test_traces_sit_in_another_page_whatever_its_styles(page, emulator, open_offline):
    parts = []
    for prompt in ("First", "Second"):
        emulator.reset()
        crash(emulator, prompt)
        embedded = packing.embed(trace_of(emulator, "?format=json&raw=false").json())
        parts.append(f"<details><summary>{prompt} run</summary>{embedded}</details>")
    policy = f"script-src {packing.script_hash()}; img-src data:"
    open_offline(
        f'<!doctype html><meta http-equiv="content-security-policy" content="{policy}">'
        '<meta charset="utf-8"><style>.step { display: none }</style><p class="bad">Ours</p>'
        f"{packing.viewer()}{''.join(parts)}"
    )
    page.get_by_text("Second run").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(["Second"])
    expect(page.get_by_alt_text("chart.svg")).to_be_visible()
    expect(page.get_by_text("Ours", exact=True)).to_have_css("color", "rgb(0, 0, 0)")
    open_tab(page, "What the model saw")
    expect(page.locator(".read").first).to_contain_text("Be brief.")
    assert "#" not in page.url


def test_a_trace_holds_a_repeated_history_once(emulator):
    emulator.script({"code": "for n in range(30): await lookup({'key': n})"}, {"text": "Done."})
    Chat(emulator, "a long prompt " * 10_000, tools=[CODE, tool()]).finish()
    assert len(trace_of(emulator).content) < 8 * 140_000


def test_the_text_timeline_has_the_message_the_container_and_the_code(emulator):
    container = crash(emulator)["container"]["id"]
    post(emulator, model="gpt", messages=[user("Never read.")])
    timeline = send(emulator, "GET", "/_emulator/timeline").json()["timeline"]
    lines = [line.partition("| ")[2] or line for line in timeline.splitlines()]
    assert CHART in "\n".join(lines)
    for part in ('user      "Any late orders?"', container, "KeyError: 'total'", '"Never read."'):
        assert part in timeline


@pytest.mark.parametrize(
    ("query", "body"),
    [("?format=pdf", {}), ("?raw=no", {}), ("", {"title": 1}), ("", {"expect": ["typo"]})],
)
def test_bad_options_are_refused(emulator, query, body):
    assert send(emulator, "POST", f"/_emulator/trace{query}", json=body).status_code == 422
