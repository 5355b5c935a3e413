"""However much there is, the page builds only a little of it, and the rest can be reached."""

from playwright.sync_api import expect

from ptc_emulator import Emulator
from tests.inspector import loads
from tests.inspector.browser import downloaded, open_tab, press, rows, step
from tests.support.agents import Chat, assistant, user


def assert_is_light(page, elements=2500):
    assert page.locator("*").count() < elements
    assert len(page.locator("body").text_content()) < 100_000


def test_a_thousand_conversations(page, emulator):
    loads.many_conversations(emulator)
    page.goto(emulator.url)
    expect(page.locator("#to-conversations")).to_contain_text("1,000")
    assert_is_light(page)
    page.get_by_role("listbox").press("End")
    oldest = page.get_by_role("option", selected=True)
    expect(oldest).to_contain_text("Question 0.")

    place = oldest.bounding_box()
    Chat(emulator, "One more.").send()
    expect(page.locator("#to-conversations")).to_contain_text("1,001")
    expect(oldest).to_have_attribute("aria-posinset", "1001")
    assert oldest.bounding_box() == place

    page.get_by_role("searchbox").fill("question 567.")
    expect(rows(page).locator(".title")).to_have_text(["Question 567."])


def test_a_gather_of_five_thousand(page, emulator):
    loads.wide_gather(emulator)
    page.goto(emulator.url)
    expect(step(page, "Stopped")).to_be_visible()
    expect(step(page, "Suspended")).to_contain_text("5,000 calls in parallel · waited")
    press(page, "Show more (4,990 left)")
    expect(page.locator(".preview")).to_have_text([f"value {number}" for number in range(60)])
    assert_is_light(page)
    open_tab(page, "What the model saw")
    expect(page.get_by_role("button", name="Show more (4,990 left)")).to_be_visible()
    assert_is_light(page)


def test_a_long_loop(page, emulator):
    loads.long_loop(emulator, 150)
    page.goto(emulator.url)
    expect(page.locator(".outcome")).to_have_text("Answer Done.")
    expect(page.locator(".outcome")).to_be_in_viewport()
    press(page, "Latest")
    expect(step(page, "Stopped")).to_be_in_viewport()
    expect(page.locator(".step")).to_have_count(38)
    press(page, "Show more (118 left)")
    expect(step(page, "Suspended")).to_have_count(150)
    expect(step(page, "Suspended").last).to_contain_text("1 call · waited")


def test_a_huge_result(page, emulator):
    loads.huge_result(emulator)
    page.goto(emulator.url)
    step(page, "Suspended").locator("summary").click()
    expect(page.locator(".opened")).to_contain_text("of 10,000,000 characters")
    press(page, "Show more")
    expect(page.locator(".opened")).to_contain_text("40,000 of 10,000,000")
    assert page.locator(".opened pre").last.text_content() == loads.HUGE[:40_000]
    assert_is_light(page, elements=10_000)  # Each key and number in view has its colour.
    save = page.get_by_role("button", name="Download", exact=True)
    assert downloaded(page, save.click).read_text() == loads.HUGE


def test_a_full_journal_is_reported(page):
    with Emulator() as emulator:
        emulator.script(*[{"text": f"Answer {number}."} for number in range(8)])
        Chat(emulator, "Forgotten").send()
        page.goto(emulator.url)
        expect(rows(page)).to_have_count(1)
        history = [user("Kept in part")]
        Chat(emulator, messages=history).send()
        rows(page).filter(has_text="Kept in part").click()
        for number in range(7):
            history += [assistant(f"Answer {number}."), user("More.")]
            Chat(emulator, messages=[*history[:-1], user(" " * 10_000_000 + "More.")]).post()
        expect(page.locator("#limits")).to_contain_text("journals keep 64 MB")
        expect(rows(page).filter(has_text="Forgotten")).to_have_count(0)
        expect(page.get_by_text("the start of this conversation has been dropped")).to_be_visible()
        open_tab(page, "Raw")
        page.locator("summary").first.click()
        expect(page.locator(".opened")).to_contain_text("The journal does not hold this.")
        press(page, "Download as script")
        expect(page.locator("#toast")).to_contain_text("needs the whole conversation")
