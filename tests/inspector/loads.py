"""Heavy traffic. `python -m tests.inspector.loads` measures the page under each kind."""

import statistics

from ptc_emulator import Emulator
from tests.inspector.browser import chromium
from tests.support.agents import CODE, Chat, post, tool, user

HUGE = '{"id": 1234, "a": 1}' * 500_000


def many_conversations(emulator):
    emulator.script({"text": "An answer."})
    for number in range(1000):
        post(emulator, messages=[user(f"Question {number}.")])


def wide_gather(emulator):
    _run(emulator, "await asyncio.gather(*(lookup({'key': n}) for n in range(5000)))")


def long_loop(emulator, calls=300):
    _run(emulator, f"for n in range({calls}): await lookup({{'key': n}})")


def huge_result(emulator):
    _run(emulator, "print(len(await lookup({'key': 0})))", HUGE)


def _run(emulator, code, answer=lambda arguments: f"value {arguments['key']}"):
    emulator.script({"code": f"import asyncio\n{code}"}, {"text": "Done."})
    Chat(emulator, tools=[CODE, tool()]).finish(answer)


# Chromium reports only tasks of 50 ms or more.
_OBSERVE = """
window.longest = 0;
new PerformanceObserver((tasks) => {
  for (const task of tasks.getEntries()) longest = Math.max(longest, task.duration);
}).observe({ type: "longtask" });
const watch = new MutationObserver(() => {
  if (document.querySelector(READY)?.textContent.includes(TEXT)) window.ready ??= performance.now();
});
watch.observe(document, { childList: true, subtree: true });
"""
_CASES = [
    (many_conversations, "#to-conversations", "1,000"),
    (wide_gather, ".lane-end", "end_turn"),
    (long_loop, ".lane-end", "end_turn"),
    (huge_result, ".lane-end", "end_turn"),
]


def _measure(browser, emulator, load, selector, text):
    emulator.reset()
    load(emulator)
    with browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(f"const READY = {selector!r}, TEXT = {text!r};{_OBSERVE}")
        page.goto(emulator.url)
        page.locator(selector).filter(has_text=text).wait_for()
        if load is huge_result:
            page.locator("summary").click()
            page.get_by_text("of 10,000,000").wait_for()
        page.wait_for_timeout(500)
        return page.evaluate("[ready, longest]")


if __name__ == "__main__":
    with Emulator() as server, chromium() as launched:
        for case in _CASES:
            runs = [_measure(launched, server, *case) for _ in range(3)]
            shown, longest = map(statistics.median, zip(*runs, strict=True))
            print(f"{case[0].__name__:20} shown in {shown:4.0f} ms, longest task {longest:3.0f} ms")
