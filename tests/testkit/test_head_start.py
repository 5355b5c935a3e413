"""The server starts while a test file is imported, but only if a test is sure to use it."""

import pytest

from ptc_emulator.testkit.forecast import will_use_fixture

BOTH = "def test_a(ptc): pass\nclass TestB:\n    def test_b(self, tmp_path): pass\n"


@pytest.mark.parametrize(
    ("source", "arguments", "expected"),
    [
        (BOTH, [], True),
        (BOTH, ["test_it.py::test_a"], True),
        (BOTH, ["test_it.py::TestB"], False),
        (BOTH, ["-k", "test_b"], False),
        (BOTH, ["--collect-only"], False),
        (BOTH, ["-n2"], False),
        ("class TestA:\n    async def test_a(self, ptc): pass", ["test_it.py::TestA"], True),
        ("# def test_a(ptc): pass\ndef helper(ptc): pass", [], False),
        ("@pytest.mark.skip\ndef test_a(ptc): pass", [], False),
        ("@pytest.mark.parametrize('a, ptc', [])\ndef test_a(a, ptc): pass", [], False),
        ("@pytest.fixture\ndef ptc(): pass\ndef test_a(ptc): pass", [], False),
    ],
)
def test_the_forecast(pytester, monkeypatch, source, arguments, expected):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    file = pytester.makepyfile(test_it=source).resolve()
    assert will_use_fixture(pytester.parseconfig(*arguments), file) is expected


def test_it_has_started_by_import_and_still_gets_what_is_set_later(project):
    outcome = project("""
        import os, time
        import psutil
        from agent import REQUEST

        (EARLY,) = psutil.Process().children()
        os.environ["PTC_EMULATOR_CONTAINER_TTL"] = "6000"

        def test_it(ptc):
            ptc.script({"code": "pass"}, {"text": "Hi."})
            container = ptc.client().messages.create(**REQUEST).container
            assert container.expires_at.timestamp() > time.time() + 5000
            assert not EARLY.is_running()
    """)
    outcome.assert_outcomes(passed=1)


def test_a_projects_own_fixture_of_that_name_starts_nothing(project, pytester):
    pytester.makeconftest("import pytest\n@pytest.fixture\ndef ptc(): return 7")
    outcome = project("""
        import psutil

        def test_it(ptc):
            assert (ptc, psutil.Process().children()) == (7, [])
    """)
    outcome.assert_outcomes(passed=1)
