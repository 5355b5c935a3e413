"""`pytest --ptc-audit`, in a project of its own."""

import json
import os

import pytest

from tests.support.commands import ROOT

TESTS = '''
import asyncio
import itertools

import pytest
import uvloop

from tests.audit import agents, mistakes

CODE = """
import asyncio
print(*await asyncio.gather(*(count_stock({"item": item}) for item in "abc")), sep=", ")
"""
runs = itertools.count()


@pytest.fixture(scope="module")
def module_wide():
    with open("events", "a") as file:
        print("set up", file=file, flush=True)
        yield
        print("torn down", file=file)


@pytest.fixture
def check(ptc, module_wide):
    answers = []

    def run(kind):
        ptc.script({"text": "Counting.", "code": CODE}, {"text": "We have {{ stdout | trim }}."})
        agent = kind(ptc.url, ptc.api_key)
        agent.show = answers.append
        agent.main()
        assert answers == ["We have 97 of a, 98 of b, 99 of c."]
        assert [call.input["item"] + call.result[-1] for call in ptc.calls] == ["aa", "bb", "cc"]
        assert len(ptc.executions) == 1

    return run


@pytest.mark.parametrize("kind", [agents.Plain, agents.Streamed, mistakes.SwallowsAStreamError])
def test_passes(check, kind):
    check(kind)


def test_pairs_by_position(check):
    check(mistakes.PairsByPosition)


def test_retries_for_ever(check):
    check(mistakes.RetriesForEver)


def test_hangs(check):
    check(mistakes.WaitsForMessageStop)


@pytest.mark.no_ptc_audit
def test_opted_out(check):
    check(mistakes.PairsByPosition)


@pytest.mark.no_ptc_audit("calls-reordered")
def test_one_variation_opted_out(check):
    check(mistakes.PairsByPosition)


def test_has_a_fault_of_its_own(check, ptc):
    ptc.fault("overloaded", times=2)
    check(agents.Plain)


def test_passes_only_once(check):
    check(agents.Plain)
    assert next(runs) == 0


def test_hangs_under_uvloop(check):
    class Waits(agents.Streamed):
        def check_the_stream(self):
            if not self.ended:
                uvloop.run(asyncio.Event().wait())

    check(Waits)


def test_has_subtests(check, subtests):
    with subtests.test("only"):
        check(agents.Plain)


def test_fails_anyway(check):
    check(mistakes.ForgetsTheContainer)


def test_has_no_emulator():
    assert not agents.Plain.stream


class TestMethod:
    def test_gets_a_new_self(self, check):
        assert not vars(self)
        self.used = True
        check(agents.Plain)
'''


@pytest.fixture
def run(pytester, monkeypatch, quick_sandbox):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    pytester.makepyfile(test_agent=TESTS)
    return lambda *arguments: pytester.runpytest_subprocess(
        "-p", "no:hypothesispytest", "--strict-markers", *arguments
    )


def test_assertions_judge_each_variation(run, pytester):
    result = run("--ptc-audit", "--ptc-audit-report=audit.json", "--ptc-audit-timeout=2")

    result.assert_outcomes(passed=10, failed=5)
    runs = json.loads((pytester.path / "audit.json").read_text("utf-8"))["runs"]

    def having(status):
        found = (each for each in runs if each["status"] == status)
        return {(each["test"].rpartition("::")[2], each["variation"]) for each in found}

    assert having("failed") == {
        ("test_pairs_by_position", "calls-reordered"),
        ("test_retries_for_ever", "bad-request"),
        ("test_retries_for_ever", "container-gone"),
        ("test_hangs", "stream-ends"),
        ("test_hangs_under_uvloop", "stream-ends"),
    }
    assert {test for test, _ in having("warning")} == {
        "test_passes_only_once",
        "test_has_a_fault_of_its_own",
    }
    assert ("test_gets_a_new_self", "calls-reordered") in having("passed")
    assert ("test_has_subtests", "max-tokens") in having("not judged")
    assert ("test_passes[Streamed]", "stream-error") in having("passed")
    assert ("test_passes[SwallowsAStreamError]", "stream-error") in having("not judged")
    assert (pytester.path / "events").read_text() == "set up\ntorn down\n"
    result.stdout.fnmatch_lines(
        ["*Repeat*pytest --ptc-audit --ptc-audit-only=calls-reordered@1 *::test_pairs_by_*"]
    )


def test_workers_send_their_results_to_one_scorecard(run):
    result = run("--ptc-audit", "--ptc-audit-only=calls-reordered", "-n2", "-k", "pairs or passes")

    result.assert_outcomes(passed=4, failed=1)
    result.stdout.fnmatch_lines(["1 bug found. 9 runs in *: 1 failed, 1 warning, 7 passed, *"])


def test_a_run_that_no_test_has_is_status_2(run):
    result = run("--ptc-audit", "--ptc-audit-only=pause-turn@9", "-k", "new_self")

    assert result.ret == 2
    result.stdout.fnmatch_lines(["*there is no run pause-turn@9*There is pause-turn@1."])


def test_without_the_option_nothing_is_rerun(run):
    result = run()

    result.assert_outcomes(passed=14, failed=1)
    result.stdout.no_fnmatch_line("*ptc-emulator audit*")
