"""Buttons, the keyboard, themes and small screens."""

import re

from playwright.sync_api import expect

from ptc_emulator import Emulator
from ptc_emulator.variations.table import VARIATIONS
from tests.inspector.browser import downloaded, open_tab, press, rows, step
from tests.support.agents import (
    CODE,
    Chat,
    calls_in,
    direct_tool,
    post,
    results_in,
    text_in,
    tool,
    user,
)

LOOKUP = [{"code": "print(await lookup({'key': 'a'}))"}, {"text": "Finished."}]


def say(emulator, *prompts):
    emulator.script({"text": "Hello."})
    for prompt in prompts:
        Chat(emulator, prompt).send()


def test_a_container_counts_down_and_can_be_expired(page, emulator):
    emulator.script(*LOOKUP)
    chat = Chat(emulator, "Look it up.", tools=[CODE, tool()])
    container = chat.send()["container"]["id"]
    page.goto(f"{emulator.url}/#/containers")
    row = page.get_by_role("listitem").filter(has_text=container)
    expect(row).to_contain_text(re.compile("suspended.*awaits 1 result · expires in 4 min"))
    emulator.advance(120)
    expect(row).to_contain_text("expires in 2 min")

    press(page, "Expire now")
    expect(row.get_by_role("button")).to_be_disabled()
    row.get_by_role("link", name="Look it up.").click()
    expect(step(page, "Suspended")).to_contain_text("container expired after 2 min")
    expect(rows(page)).to_contain_text(["expired"])
    assert "TimeoutError" in results_in(chat.answer())[0]["stderr"]


def test_faults_can_be_queued_seen_and_cancelled_before_the_first_request(page, emulator):
    queued = page.get_by_role("list", name="Queued faults").get_by_role("listitem")
    page.goto(emulator.url)
    press(page, "Inject fault")
    injectable = [each for each in VARIATIONS.values() if each.at]
    expect(page.locator("[name=type] option")).to_have_count(len(injectable))
    page.get_by_role("combobox").select_option("rate_limit")
    expect(page.get_by_role("dialog")).to_contain_text(VARIATIONS["rate-limit"].what)
    page.get_by_label("Times").fill("2")
    page.get_by_label("Retry after").fill("7")
    page.keyboard.press("Enter")
    expect(queued).to_contain_text(["rate_limit × 2"])  # noqa: RUF001
    emulator.script({"text": "Hello."})
    emulator.fault("overloaded")
    press(page, "Cancel overloaded")
    expect(queued).to_have_count(1)

    answers = [post(emulator) for _ in range(3)]
    assert [each.status_code for each in answers] == [429, 429, 200]
    assert answers[0].headers["retry-after"] == "7"
    expect(step(page, "Fault injected")).to_contain_text(["rate_limit", "rate_limit"])
    expect(queued).to_have_count(0)

    press(page, "Inject fault")
    page.get_by_role("combobox").select_option("max_tokens")
    page.get_by_role("button", name="Inject", exact=True).click()
    expect(queued).to_contain_text(["queued for workspace"])
    post(emulator)
    expect(rows(page).first).to_contain_text("cut short")
    emulator.fault("stream-ends")
    post(emulator, stream=True)
    expect(rows(page).first.locator(".badge").first).to_have_text("cut")


def test_a_button_admits_a_tool_that_the_improviser_left_alone(page):
    description = "<b>Deletes</b> an order."
    tools = [direct_tool("drop_order", description=description), direct_tool("get_order")]
    with Emulator(improvise=True) as emulator:
        assert calls_in(Chat(emulator, tools=tools).send()) == []
        page.goto(emulator.url)
        press(page, "Admit tools")
        expect(page.get_by_role("dialog")).to_contain_text(description)
        press(page, "Admit get_order")
        expect(page.locator(".keep code")).to_have_text("--may-call get_order")
        expect(page.locator("#unadmitted")).to_contain_text("left 1 tool alone")
        Chat(emulator, tools=tools).finish()
        assert {call.name for call in emulator.calls} == {"get_order"}


def test_the_filter_finds_tools_later_prompts_and_refusals_and_survives_a_reload(page, emulator):
    emulator.script(*LOOKUP, {"text": "Yes."})
    Chat(emulator, "Alpha", tools=[CODE, tool()]).send()
    chat = Chat(emulator, "Beta", tools=[CODE, tool()])
    chat.finish()
    chat.send(user("And in " + "northern " * 100 + "Tromsø?"))
    emulator.fault("overloaded")
    assert chat.post(user("Or in Lima?")).status_code == 529
    post(emulator, max_tokens=..., messages=[user("Gamma")], tools=[tool("ship_order")])
    refused = "max_tokens: Field required"
    page.goto(emulator.url)
    for words, titles in {
        "lookup": ["Beta", "Alpha"],
        "TROMSØ": ["Beta"],
        "gamma ship_order 400": [refused],
        "lima": ["Beta"],
        "nowhere": [],
        "lookup waiting": ["Alpha"],
    }.items():
        page.get_by_role("searchbox").fill(words)
        expect(rows(page).locator(".title")).to_have_text(titles)
    page.reload()
    expect(rows(page).locator(".title")).to_have_text(["Alpha"])


def test_a_downloaded_script_replays(page, emulator, tmp_path):
    emulator.script(*LOOKUP)
    Chat(emulator, tools=[CODE, tool()]).finish()
    page.goto(emulator.url)
    saved = downloaded(page, lambda: press(page, "Download as script"))

    emulator.reset()
    (tmp_path / "saved.yaml").write_bytes(saved.read_bytes())
    emulator.load(tmp_path / "saved.yaml")
    assert text_in(Chat(emulator, tools=[CODE, tool()]).finish("replayed")) == "Finished."
    assert emulator.stdout == "replayed\n"


def test_the_keyboard_alone_is_enough(page, emulator):
    say(emulator, "Apples", "Jackfruit", "Cherries")
    page.goto(emulator.url)
    title, keys = page.get_by_role("heading", level=1), page.keyboard
    expect(title).to_have_text("Cherries")
    for key, expected in (("j", "Jackfruit"), ("j", "Apples"), ("k", "Jackfruit")):
        keys.press(key)
        expect(title).to_have_text(expected)

    keys.press("/")
    keys.press("Tab")
    expect(page.get_by_role("listbox")).to_be_focused()
    for key, expected in (("End", "Apples"), ("Home", "Cherries"), ("ArrowDown", "Jackfruit")):
        keys.press(key)
        expect(page.get_by_role("option", selected=True)).to_contain_text(expected)

    keys.press("/")
    keys.type("cherr")  # Begins with a shortcut, which must not fire here.
    expect(rows(page)).to_have_count(1)
    keys.press("Enter")
    expect(title).to_have_text("Cherries")

    keys.press("3")
    expect(page.locator("summary")).to_have_count(2)
    keys.press("Enter")
    for _ in ("Inject fault", "Clock", "Download", "Timeline", "Model", "Raw", "Request"):
        keys.press("Tab")
    keys.press("Enter")
    expect(page.locator(".opened")).to_contain_text('"content": "Cherries"')

    for key, dialog in (("f", "Inject a fault"), ("?", "Keyboard shortcuts")):
        keys.press(key)
        expect(page.get_by_role("dialog", name=dialog)).to_be_visible()
        keys.press("Escape")
    keys.press("c")
    expect(title).to_have_text("Containers")


def test_the_theme_follows_the_system_until_it_is_switched(page, emulator):
    body, white = page.locator("body"), "rgb(255, 255, 255)"
    page.goto(emulator.url)
    expect(body).to_have_css("background-color", white)
    page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", white)
    press(page, "Switch between light and dark")
    page.reload()
    expect(body).to_have_css("background-color", white)


def test_a_small_screen_shows_one_pane_and_never_scrolls_sideways(page, emulator):
    emulator.script(*LOOKUP)
    Chat(emulator, "long" * 100, tools=[CODE, tool()]).finish("wide" * 500)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(emulator.url)
    rows(page).click()
    expect(step(page, "Stopped")).to_be_visible()
    expect(page.get_by_role("listbox")).to_be_hidden()
    for tab in ("Timeline", "What the model saw", "Raw"):
        open_tab(page, tab)
        expect(page.locator(".tabs [aria-current]")).to_have_text(tab)
        for part in ("html", "main"):
            assert page.locator(part).evaluate("each => each.scrollWidth <= each.clientWidth")
    link = page.url
    open_tab(page, "← Conversations")
    expect(rows(page)).to_be_visible()

    page.goto("about:blank")
    page.goto(link)
    for _ in ("from a link", "from the keyboard"):
        expect(page.locator(".tabs")).to_be_visible()
        page.go_back()
        expect(rows(page)).to_be_visible()
        page.keyboard.press("j")
