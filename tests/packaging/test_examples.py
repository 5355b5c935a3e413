"""The examples, run as their README says."""

import sys

import pytest

from tests.support.commands import EXAMPLES, cli, execute, program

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


@pytest.mark.timeout(600)
def test_the_typescript_example_passes():
    npm, folder = program("npm"), EXAMPLES / "typescript"
    if not (folder / "node_modules").exists():
        execute(npm, "ci", cwd=folder)
    finished = cli("run", "--scripts", "scripts", "--", npm, "test", cwd=folder)
    assert "pass 2" in finished.stdout
    assert finished.stderr.endswith("4 requests, no problems.\n")


def test_the_lock_file_leaves_the_registry_to_the_user():
    assert '"resolved"' not in (EXAMPLES / "typescript/package-lock.json").read_text()
