import pytest
from playwright.sync_api import expect

from ptc_emulator import Emulator
from tests.inspector.browser import CHROMIUM, chromium, reload_if_the_network_changes
from tests.support.upstream import UPSTREAM_KEY

expect.set_options(timeout=20_000)


@pytest.fixture(scope="session")
def inspected_server(upstream):
    """The page shows every workspace, so these tests share a server with no others."""
    with Emulator(upstream=upstream.url, upstream_key=UPSTREAM_KEY) as server:
        yield server


@pytest.fixture
def emulator(inspected_server):
    with Emulator(inspected_server.url) as workspace:
        yield workspace
        workspace.reset()


# Playwright keeps an event loop running in this thread, which must end before async tests start.
@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fails its test if the page throws, or tries something that its policy forbids."""
    problems = []

    def on_console(message):
        if "Error" in message.text or message.type == "error":
            problems.append(message.text)

    with browser.new_context(viewport={"width": 1200, "height": 900}) as context:
        page = context.new_page()
        reload_if_the_network_changes(page)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", on_console)
        yield page
    network_failures = ("Failed to load resource", "TypeError: Failed to fetch")
    assert [each for each in problems if not each.startswith(network_failures)] == []
