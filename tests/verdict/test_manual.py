"""The examples in docs/verdict.md and docs/control-api.md, and their lists of names."""

import json
import re
import sys
from typing import get_args

from ptc_emulator.http.control import ROUTES
from ptc_emulator.journal.records import NoticeKind, ProblemKind
from tests.support.agents import CODE, Chat, text_in
from tests.support.commands import ROOT, code_blocks, execute, posix, program


def test_the_first_example_fails_as_shown(emulator, tmp_path):
    (tmp_path / "test_it.py").write_text(code_blocks("verdict.md", "python")[0], "utf-8")
    shown = code_blocks("verdict.md", "text")[0].partition("...")[0]
    environment = {"PTC_EMULATOR_URL": emulator.url}
    finished = execute(sys.executable, "-m", "pytest", cwd=tmp_path, env=environment, status=1)
    assert shown in finished.stdout


def test_the_script_that_reads_its_failure(emulator, tmp_path):
    (tmp_path / "script.yaml").write_text(code_blocks("verdict.md", "yaml")[0], "utf-8")
    emulator.load(tmp_path)
    assert "ZeroDivisionError" in text_in(Chat(emulator, tools=[CODE]).finish())
    emulator.check()


@posix
def test_the_control_apis_first_commands(emulator):
    program("curl")
    commands = code_blocks("control-api.md", "sh")[0].replace("localhost:4270", emulator.url)
    printed = execute("sh", "-c", commands.replace("key: test", f"key: {emulator.api_key}")).stdout
    verdict = json.loads(printed[printed.index('{"ok"') :])
    assert ("Hello." in printed, verdict["ok"], verdict["requests"]) == (True, True, 1)


def test_every_kind_and_route_is_listed():
    verdict, api = (
        (ROOT / "docs" / page).read_text("utf-8") for page in ("verdict.md", "control-api.md")
    )
    listed = set(re.findall(r"(?m)^\| `(\w+)` \|", verdict)) - {"kind"}
    assert listed == {*get_args(ProblemKind), *get_args(NoticeKind)}
    paths = [route.path.removeprefix("/_emulator") for route in ROUTES]
    assert [path for path in paths if f" {path}`" not in api] == []
