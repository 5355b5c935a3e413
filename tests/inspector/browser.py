"""Headless Chromium, from PATH."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import Error, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_NETWORK_CHANGED = "net::ERR_NETWORK_CHANGED"
CHROMIUM = next(filter(None, map(shutil.which, _NAMES)), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # The address bar's pop-ups are web pages too, which each new window would load.
        pop_ups = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup"
        arguments = ["--disable-gpu", "--disable-quic", f"--disable-features={pop_ups}"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)


def reload_if_the_network_changes(page):
    """Chromium drops its requests when an interface appears, as when another test runs Compose."""
    goto, failures = page.goto, []
    page.on("requestfailed", lambda request: failures.append(request.failure))

    def goto_until_whole(url):
        while True:
            failures.clear()
            try:
                response = goto(url)
            except Error as error:
                if _NETWORK_CHANGED not in error.message:
                    raise
            else:
                if _NETWORK_CHANGED not in failures:
                    return response
            goto("about:blank")

    page.goto = goto_until_whole


def rows(page):
    return page.locator("#list").get_by_role("option")


def step(page, title):
    """The timeline's steps with this title."""
    return page.locator(".step").filter(has=page.get_by_role("heading", name=title, exact=True))


def press(page, name):
    page.get_by_role("button", name=name).click()


def open_tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def downloaded(page, action):
    with page.expect_download() as download:
        action()
    return download.value.path()
