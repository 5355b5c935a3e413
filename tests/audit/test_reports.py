"""Each report tells the same story, and an agent's output stays text in all of them."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from ptc_emulator.audit.reports import scorecard, write_report
from ptc_emulator.audit.results import Status
from tests.audit.mistakes import TakesACutAnswerForAWholeOne
from tests.inspector.browser import CHROMIUM, chromium

HOSTILE = "</pre><script>document.title = 'ran'</script><img src=x> ]]> \x1b[2J\x00 {{ 7 * 7 }} é"


class Noisy(TakesACutAnswerForAWholeOne):
    def show(self, answer):
        print(answer, HOSTILE)


@pytest.fixture
def report(audit):
    return audit(Noisy, only=["max-tokens", "refusal", "pause-turn"], max_runs=3, traces=True)


def test_the_scorecard_cannot_drive_a_terminal(report):
    text = scorecard(report, in_full=True)

    assert r"]]> \x00" in text
    assert "\x1b[2J" not in text
    assert "possible runs were sampled, with seed 0." in text


def test_junit_has_a_case_for_each_run(report, tmp_path):
    write_report(report, tmp_path / "audit.xml")
    write_report(report, tmp_path / "audit.json")

    suite = ElementTree.parse(tmp_path / "audit.xml").find("testsuite")
    data = json.loads((tmp_path / "audit.json").read_text("utf-8"))
    failed = [case.get("name") for case in suite.findall("testcase[failure]")]
    assert failed == data["causes"][0]["runs"]
    assert (suite.get("failures"), suite.get("tests")) == ("2", str(len(suite)))
    assert "<script>" in suite.find("testcase/failure").text
    assert suite.find("testcase[@name='pings']/skipped").get("message") == "never exercised"
    assert HOSTILE in data["causes"][0]["output"]


def with_every_status(report):
    failure = report.causes[0].example
    others = zip(("thinking", "tiny-deltas", "whole-deltas"), list(Status)[1:], strict=False)
    added = [replace(failure, id=name, variation=name, status=status) for name, status in others]
    return replace(report, results=[*report.results, *added])


def test_in_junit_only_a_pass_is_a_pass(report, tmp_path):
    write_report(with_every_status(report), tmp_path / "audit.xml")

    cases = ElementTree.parse(tmp_path / "audit.xml").findall("testsuite/testcase")

    plain_passes = {case.get("name") for case in cases if len(case) == 0}
    assert plain_passes == {each.id for each in report.results if each.status is Status.PASSED}


# The words that are drawn over more than one line, other than at a hyphen.
BROKEN_WORDS = """() => [...document.querySelectorAll("main .what, main .name")].flatMap(cell => {
    const walker = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), broken = [];
    while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(/\\w+/g)) {
        const range = new Range();
        range.setStart(walker.currentNode, word.index);
        range.setEnd(walker.currentNode, word.index + word[0].length);
        if (range.getClientRects().length > 1) broken.push(word[0]);
    }
    return broken;
})"""
LOOK = """dot => ["backgroundColor", "border", "borderRadius", "clipPath"]
    .map(name => getComputedStyle(dot)[name]).join()"""


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_opens_offline_and_reads_well_at_any_width(report, tmp_path):
    write_report(with_every_status(report), tmp_path / "audit.html")
    with chromium() as browser:
        page, fetched = browser.new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "audit.html").as_uri())

        page.locator("a.dot[data-status=failed]").first.click()
        page.locator("article:target summary").first.click()

        run = page.locator("article:target details details[open]")
        run.locator("ptc-trace").get_by_text("How many bolts").first.wait_for()
        assert HOSTILE.partition("\x1b")[0] in run.inner_text()
        assert page.locator("body > h1").inner_text().startswith("1 bug found.")
        assert page.title().startswith("Audit of")
        assert not page.locator("img").count()
        assert len(fetched) == 1
        legend = page.locator(".legend .dot").all()
        assert len({dot.evaluate(LOOK) for dot in legend}) == len(Status) - 1
        for width in (1200, 390):
            page.set_viewport_size({"width": width, "height": 900})
            rows = page.locator("main li").evaluate_all(
                "rows => rows.map(row => [row.dataset.status, row.offsetWidth])"
            )
            assert {status for status, _ in rows} == set(Status)
            assert len({row_width for _, row_width in rows}) == 1
            assert not page.evaluate(BROKEN_WORDS)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
