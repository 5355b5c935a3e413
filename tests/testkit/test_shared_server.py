"""The fixture on a server that is already running."""

import pytest

TESTS = """
import os
import pytest
from agent import ask, cached_client

@pytest.mark.parametrize("word", "abcdefgh")
def test_word(ptc, word, worker_id):
    assert ptc.url == os.environ["EXPECTED_URL"]
    assert ptc.journal() == []
    ptc.script({"text": word})
    assert ask(cached_client()).text == word
    with open(f"{worker_id}.key", "w") as note:
        note.write(os.environ["ANTHROPIC_API_KEY"])
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
"""


@pytest.fixture
def url(servers, monkeypatch):
    monkeypatch.setenv("EXPECTED_URL", servers().url)
    return servers().url


def test_each_test_and_each_worker_is_kept_apart(url, project, pytester, monkeypatch):
    monkeypatch.setenv("PTC_EMULATOR_URL", url + "/")
    project(TESTS, "-n2", settings="ptc_url = http://127.0.0.1:1").assert_outcomes(passed=8)
    assert len({note.read_text() for note in pytester.path.glob("*.key")}) == 2


def test_the_settings_scripts_serve_every_test_and_need_not_be_used(url, project, pytester):
    pytester.makefile(".yaml", hi="{match: {user: Go}, steps: [text: Hi.]}")
    tests = """
        from agent import ask

        def test_used(ptc):
            assert ask(ptc.client()).text == "Hi."

        def test_outranked(ptc):
            ptc.script({"text": "Mine."})
            assert ask(ptc.client()).text == "Mine."
    """
    project(tests, settings=f"ptc_url = {url}\nptc_scripts = hi.yaml").assert_outcomes(passed=2)


def test_workers_refuse_to_share_one_workspace(servers, request):
    url = servers(single_workspace=True).url
    outcome = request.getfixturevalue("project")(TESTS, "-n1", settings=f"ptc_url = {url}")
    outcome.assert_outcomes(errors=8)
    outcome.stdout.fnmatch_lines(["*has one workspace*"])


def test_a_server_that_is_not_there_is_named(project):
    outcome = project("def test_it(ptc): pass", settings="ptc_url = http://127.0.0.1:1")
    outcome.assert_outcomes(errors=1)
    outcome.stdout.fnmatch_lines(["no emulator answers at http://127.0.0.1:1*"])


def test_requests_under_another_key_are_named(url, project):
    tests = """
        import httpx2
        from agent import REQUEST

        def test_it(ptc):
            headers = {"x-api-key": "the-services-own", "anthropic-version": "2023-06-01"}
            httpx2.post(ptc.url + "/v1/messages", json=REQUEST, headers=headers).raise_for_status()
    """
    outcome = project(tests, settings=f"ptc_url = {url}")
    outcome.assert_outcomes(failed=1)
    outcome.stdout.re_match_lines([".*ptc-emulator timeline.*", ".*other (API )?key"])
