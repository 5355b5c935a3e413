"""Accepting new output into script files."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptc_emulator import EmulatorError
from ptc_emulator.scripts.accepting import accept_outputs
from ptc_emulator.scripts.loading import load_file
from tests.support.agents import CODE, MODEL, Chat, tool
from tests.support.commands import cli, execute, posix
from tests.support.sandboxes import QUICKEST

COUNT = json.dumps("print(await lookup({}))")
FILES = {
    "block.yaml": f"""\
# Kept.
steps:
  - code: {COUNT}
    expect:
      stdout: |  # Kept.
        old

  # Kept.
  - text: Done.
""",
    "plain.yaml": f"""\
match: {{user: other}}
steps: [text: é😀]
---
steps:
  - code: {COUNT}
    expect:
      stdout: "old"  # Kept.
                     # Kept.
      return_code: 4
  - text: Done.
""",
    "flow.yaml": f"steps: [{{code: {COUNT}, expect: [{{stdout: old}}]}}, text: Done.]",
    "a.json": json.dumps(
        {
            "steps": [
                {"text": "😀", "code": json.loads(COUNT), "expect": {"stdout": "old"}},
                {"text": "Done."},
            ]
        },
        indent="\t",
    ),
}


def converse(emulator, result):
    Chat(emulator, tools=[CODE, tool()]).finish(result)


def expected_in(file, script=-1, step=0):
    return load_file(file)[script].steps[step].expect[0].stdout


def output_of(script, stdout, step=0):
    """The record that the server keeps of an execution that printed this."""
    return {
        "script": script.content_digest,
        "step": step,
        "execution": 0,
        "expected": script.steps[step].expect[0].model_dump(exclude_none=True),
        "actual": {"stdout": stdout},
        "succeeded": True,
    }


@pytest.fixture
def load(emulator, tmp_path):
    def load_text(text):
        (file := tmp_path / "a.yaml").write_text(text, "utf-8")
        emulator.load(file, optional=True)
        return file

    return load_text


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
def test_only_the_expectation_changes(emulator, tmp_path, name, output, newline, encoding):
    file = tmp_path / name
    file.write_text(FILES[name], encoding, newline=newline)
    emulator.load(file, optional=True)
    converse(emulator, output)
    assert emulator.verify().problems == emulator.accept_output() != []
    assert emulator.verify().ok
    assert expected_in(file) == f"{output}\n"
    text = file.read_bytes().decode(encoding)
    assert text.count("# Kept.") == FILES[name].count("# Kept.")
    assert text.count("\n") == text.count(newline)


@given(
    st.sampled_from(list(FILES)), st.text(" \t\n\r#:|>-'\"\\{}&*aé\x85\u2028\ufeff", max_size=12)
)
def test_any_output_is_read_back_as_it_was(tmp_path_factory, name, stdout):
    (file := tmp_path_factory.mktemp("any") / name).write_text(FILES[name], "utf-8")
    outcome = accept_outputs(([file], [output_of(load_file(file)[-1], f"{stdout}\n")]))
    assert (outcome.refused, expected_in(file)) == ([], f"{stdout}\n")
    assert file.read_text("utf-8").count("# Kept.") == FILES[name].count("# Kept.")


ASKS = f"{{code: {COUNT}, expect: {{stdout: old}}}}"


@pytest.mark.parametrize(
    ("steps", "results", "reason"),
    [
        ("{code: print(1/0), expect: {stdout: old, return_code: 0}}", [""], "failed"),
        (ASKS, ["a", "b"], "different output"),
        (ASKS, ["old", "b"], "different output"),
        ("{code: print(1), expect: &e {stdout: 2}}, {code: print(2), expect: *e}", [""], "anchor"),
        ("{code: print(1), expect: {stdout: &e old}}, text: *e", [""], "anchor"),
        ("&s {code: print(1), expect: {stdout: 2}}, {<<: *s, code: print(2)}", [""], "anchor"),
    ],
)
def test_what_would_be_wrong_is_not_written(emulator, load, steps, results, reason):
    file = load(text := f"steps: [{steps}, text: Done.]")
    for result in results:
        converse(emulator, result)
    with pytest.raises(EmulatorError, match=reason):
        emulator.accept_output()
    assert file.read_text() == text
    assert not emulator.verify().ok


def test_a_key_is_masked_and_the_next_run_agrees(emulator, load):
    file = load(FILES["flow.yaml"])
    converse(emulator, "key sk-ant-api03-abcdefghijkl")
    emulator.accept_output()
    assert expected_in(file) == "key sk-ant-hidden\n"
    emulator.reset()
    emulator.load(file)
    converse(emulator, "key sk-ant-api03-abcdefghijkl")
    assert emulator.verify().ok


@posix
def test_a_write_that_fails_loses_nothing(tmp_path):
    (file := tmp_path / "a.yaml").write_text(FILES["block.yaml"])
    output = output_of(load_file(file)[0], "x" * 5000)
    program = f"""
import pathlib, resource
from ptc_emulator.scripts.accepting import accept_outputs
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
print(accept_outputs(([pathlib.Path({str(file)!r})], [{output}])).refused)
"""
    assert "a.yaml is unchanged: File too large" in execute(sys.executable, "-Bc", program).stdout
    assert file.read_text() == FILES["block.yaml"]
    assert list(tmp_path.iterdir()) == [file]


@posix
def test_a_file_keeps_its_mode_and_its_links(tmp_path):
    (file := tmp_path / "a.yaml").write_text(FILES["flow.yaml"])
    file.chmod(0o664)
    (link := tmp_path / "link.yaml").symlink_to(file)
    accept_outputs(([link], [output_of(load_file(file)[0], "new\n")]))
    assert (expected_in(file), link.is_symlink()) == ("new\n", True)
    assert file.stat().st_mode & 0o777 == 0o664


def test_writers_at_once_lose_no_update(tmp_path):
    (file := tmp_path / "a.yaml").write_text("steps:\n" + "- {code: a, expect: {stdout: b}}\n" * 12)
    [script] = load_file(file)
    runs = [([file], [output_of(script, str(step), step)]) for step in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert [outcome.refused for outcome in pool.map(accept_outputs, runs)] == [[]] * 12
    assert [expected_in(file, step=step) for step in range(12)] == list(map(str, range(12)))
    [late] = accept_outputs(([file], [output_of(script, "other")])).refused
    assert "no longer the one that this run was held to" in late


def test_scripts_that_look_alike_are_kept_apart(tmp_path):
    files = [tmp_path / "a.yaml", tmp_path / "b.yaml"]
    for file in files:
        file.write_text(FILES["flow.yaml"])
    accept_outputs(*(([file], [output_of(load_file(file)[0], file.stem)]) for file in files))
    assert list(map(expected_in, files)) == ["a", "b"]


AGENT = f"""
import anthropic

def ask(prompt):
    messages = [dict(role="user", content=prompt)]
    anthropic.Anthropic().messages.create(
        model={MODEL!r}, max_tokens=99, tools=[{CODE}], messages=messages
    )
"""
ECHO = """\
- match: {{user: {0}}}
  steps: [{{vars: {{said: "{{{{ user }}}}"}}, code: print(said), expect: {{stdout: old}}}}, text: A]
"""


@pytest.mark.parametrize(("status", "stdout"), [(0, "go\n"), (3, "old")])
def test_run_accepts_only_from_a_command_that_succeeded(tmp_path, status, stdout):
    (file := tmp_path / "a.yaml").write_text(ECHO.format("go"))
    agent = [sys.executable, "-c", f"{AGENT}ask('go'); exit({status})"]
    cli("run", "--accept-output", f"--scripts={file}", "--", *agent, status=status)
    assert expected_in(file) == stdout


def test_pytest_accepts_once_from_the_passing_tests_of_all_workers(tmp_path):
    names = ["one", "two", "three", "failing", "split"]
    (file := tmp_path / "a.yaml").write_text("".join(map(ECHO.format, names)))
    (tmp_path / "test_a.py").write_text(f"""{AGENT}
import pytest

@pytest.mark.parametrize("prompt", {[*names, "split again"]})
def test_a(ptc, prompt):
    ptc.load("a.yaml", optional=True)
    ask(prompt)
    assert prompt != "failing"
""")
    command = [sys.executable, "-m", "pytest", "-n2", "--ptc-accept-output"]
    output = execute(
        *command, cwd=tmp_path, env={"PTC_EMULATOR_SANDBOX": QUICKEST}, status=1
    ).stdout
    assert [expected_in(file, n) for n in range(5)] == ["one\n", "two\n", "three\n", "old", "old"]
    assert "its conversations gave different output" in output
