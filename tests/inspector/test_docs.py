"""The examples that open the pages on traces and on recording, run as those pages say."""

import re
import sys
from pathlib import Path

from playwright.sync_api import expect

from ptc_emulator.recording.export import to_yaml
from ptc_emulator.recording.importing import import_scripts
from tests.inspector.browser import step
from tests.support.commands import execute

DOCS = Path(__file__).parents[2] / "docs"


def first_block(page, language):
    text = (DOCS / page).read_text("utf-8")
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return next(block for name, block in blocks if name == language)


def test_a_failed_test_is_explained_by_its_timeline_and_its_trace(page, tmp_path):
    (tmp_path / "test_orders.py").write_text(first_block("traces.md", "python"))
    command = first_block("traces.md", "sh").split()
    finished = execute(sys.executable, "-m", *command, cwd=tmp_path, status=1)
    for line in first_block("traces.md", "").splitlines():
        assert re.sub(r"container_\w+|\.\.\.", "", line) in finished.stdout
    (trace,) = (tmp_path / "traces").iterdir()
    page.goto(trace.as_uri())
    expect(page.locator("#report")).to_contain_text(
        re.compile("It is late.*code_failed", re.DOTALL)
    )
    expect(step(page, "Output")).to_contain_text("KeyError: 'status'")


def test_the_imported_script_is_the_one_shown():
    (script,) = import_scripts(first_block("recording.md", "json").encode())
    assert to_yaml(script) == first_block("recording.md", "yaml")
