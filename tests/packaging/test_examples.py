"""The examples, run as their README says."""

import sys

import pytest

from tests.support.commands import EXAMPLES, cli, execute

ANSWERS = {
    "batch": "The best store was store-06, with 1822 euros.\n",
    "first_success": "Use eu-west.\n",
    "choose_tool": "It says: Sales rose by 4%.\n",
    "filter_log": "The log has 4 errors. The latest:\n9000 ERROR disk full\n",
}


@pytest.mark.parametrize("name", ANSWERS)
def test_each_pattern_gives_its_answer(name):
    agent = [sys.executable, EXAMPLES / f"{name}.py"]
    finished = cli("run", "--scripts", EXAMPLES / "scripts", "--", *agent)
    assert finished.stdout.startswith(ANSWERS[name])


def test_their_own_tests_pass():
    finished = execute(sys.executable, "-m", "pytest", EXAMPLES / "test_examples.py")
    assert "6 passed" in finished.stdout


def test_the_service_example_passes_in_parallel():
    finished = execute(sys.executable, "-m", "pytest", "-n2", EXAMPLES / "service")
    assert "3 passed" in finished.stdout
