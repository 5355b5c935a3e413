"""Each report tells the same story, and an agent's output stays text in all of them."""

import json
from xml.etree import ElementTree

import pytest

from ptc_emulator.audit.reports import write_report
from ptc_emulator.audit.reports.scorecard import scorecard
from tests.audit.mistakes import TakesACutAnswerForAWholeOne
from tests.inspector.browser import CHROMIUM, chromium

HOSTILE = "</pre><script>document.title = 'ran'</script><img src=x> ]]> \x1b[2J\x00 {{ 7 * 7 }} é"


class Noisy(TakesACutAnswerForAWholeOne):
    def show(self, answer):
        print(answer, HOSTILE)


@pytest.fixture
def report(audit):
    return audit(Noisy, only=["max-tokens", "refusal", "pause-turn"], max_runs=3)


def test_the_scorecard_cannot_drive_a_terminal(report):
    text = scorecard(report, in_full=True)

    assert r"\x1b[2J\x00" in text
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


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_opens_offline_and_shows_each_timeline(report, tmp_path):
    write_report(report, tmp_path / "audit.html")
    with chromium() as browser:
        page, fetched = browser.new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "audit.html").as_uri())

        page.locator("a.run.failed").first.click()
        page.locator("article:target summary").first.click()

        shown = page.locator("details details[open]").inner_text()
        assert "injected cut_text" in shown
        assert HOSTILE.partition("\x1b")[0] in shown
        assert page.get_by_role("heading", level=1).inner_text().startswith("1 bug found.")
        assert not page.locator("script, img").count()
        assert len(fetched) == 1
