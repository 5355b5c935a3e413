"""`expect`, `output_drift`, and accepting new output into a script's file."""

import json
import sys

import pytest

from ptc_emulator.scripts.loading import load_file
from tests.support.agents import CODE, Chat, tool
from tests.support.commands import cli

COUNT = "print(await lookup({}))"


def problems_after(emulator, result):
    Chat(emulator, tools=[CODE, tool()]).finish(result)
    return emulator.verify().problems


def test_other_output_is_a_problem_with_a_diff(emulator):
    emulator.script({"code": COUNT, "expect": {"stdout": "glue\n2 units"}}, {"text": "2 units."})
    assert problems_after(emulator, "glue \n2 units") == []
    [problem] = problems_after(emulator, "glue\n999 units")
    assert problem.kind == "output_drift"
    assert "\n glue\n-2 units\n+999 units\n" in problem.message
    assert emulator.accept_output() == []  # It came from no file.


def test_each_execution_has_its_own_and_an_expected_failure_is_none(emulator):
    step = {"bash": ["exit 3", "echo a"], "code": "print('b')", "vars": {"unused": 1}}
    expect = [{"return_code": 3}, {"stdout": "a", "return_code": 1}, {"stdout": "b"}]
    emulator.script({**step, "expect": expect}, {"text": "Done."})
    [problem] = problems_after(emulator, "")
    assert "It exited with 0, not 1." in problem.message


FILES = {
    "block.yaml": f"""\
# Kept.
steps:
  - code: {json.dumps(COUNT)}
    expect:
      stdout: |
        old

  # Also kept.
  - text: Done.
""",
    "plain.yaml": f"""\
match: {{user: other}}
steps: [text: é😀]
---
steps:
  - code: {json.dumps(COUNT)}
    expect:
      stdout: old  # Also kept.
      return_code: 4
  - text: Done.
""",
    "flow.yaml": f"steps: [{{code: {json.dumps(COUNT)}, expect: [{{stdout: old}}]}}, text: Done.]",
    "a.json": json.dumps(
        {"steps": [{"text": "😀", "code": COUNT, "expect": {"stdout": "old"}}, {"text": "Done."}]},
        indent="\t",
    ),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("output", "newline", "encoding"),
    [
        ("a: 1\n\n# é", "\n", "utf-8"),
        ("a\nb", "\r\n", "utf-16"),
        (' \x1b"\x85\u2028😀', "\n", "utf-8"),
    ],
    ids=["lines", "windows", "odd"],
)
def test_accepting_changes_only_the_expectation(
    emulator, tmp_path, name, output, newline, encoding
):
    file = tmp_path / name
    file.write_text(FILES[name], encoding, newline=newline)
    emulator.load(file, optional=True)
    assert problems_after(emulator, output) == emulator.accept_output() != []
    assert emulator.verify().ok
    assert load_file(file)[-1].steps[0].expect[0].stdout == f"{output}\n"
    text = file.read_bytes().decode(encoding)
    assert text.count("ept.") == FILES[name].count("ept.")
    assert text.count("\n") == text.count(newline)


def test_one_option_of_run_accepts(tmp_path):
    file = tmp_path / "a.yaml"
    file.write_text("steps: [{code: print(2), expect: {stdout: 1}}, text: Done.]")
    agent = (
        "import anthropic; anthropic.Anthropic().messages.create(model='claude-sonnet-4-6', "
        f"max_tokens=99, tools=[{CODE}], messages=[dict(role='user', content='Go.')])"
    )
    cli("run", "--accept-output", f"--scripts={file}", "--", sys.executable, "-c", agent)
    assert file.read_text() == 'steps: [{code: print(2), expect: {stdout: "2\\n"}}, text: Done.]'
