"""The examples in docs/faults.md run, and its tables are complete."""

import re
from pathlib import Path

import pytest

from ptc_emulator.variations.faults import FAULT_NAMES
from ptc_emulator.variations.table import AUDITED

PAGE = (Path(__file__).parents[2] / "docs/faults.md").read_text("utf-8")


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("source", examples("python"), ids=lambda source: source[4:].split("(")[0])
def test_each_example_passes(emulator, source):
    exec(source, names := {})
    [test] = (value for name, value in names.items() if name.startswith("test_"))
    test(emulator)
    emulator.check()


def test_the_script_loads(emulator, tmp_path):
    (script := tmp_path / "script.yaml").write_text(examples("yaml")[0])
    emulator.load(script)
    assert {problem.kind for problem in emulator.verify().problems} == {"unreached_steps"}


def test_every_fault_is_listed():
    listed = set(re.findall(r"^\| `([\w-]+)`", PAGE, re.MULTILINE))
    assert set(FAULT_NAMES) - listed - set(AUDITED) == {"silent-refusal"}
    assert {each.id for each in AUDITED.values() if each.adds_calls} - listed == {"many-in-turn"}
