"""A pytest run of one test, against the same run without the fixture."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.timing import Times

_WITH = """
import anthropic

def test_it(ptc):
    ptc.script({"code": "print(7)"}, {"text": "{{ stdout }}"})
    tools = [{"type": "code_execution_20260120", "name": "code_execution"}]
    messages = [{"role": "user", "content": "Go."}]
    create = anthropic.Anthropic().messages.create
    reply = create(model="claude-sonnet-4-6", max_tokens=99, tools=tools, messages=messages)
    assert reply.content[-1].text == "7\\n"
"""
_WITHOUT = """
import anthropic

def test_it():
    assert anthropic.Anthropic(api_key="unused").messages.create
"""


def with_and_without(sandbox, rounds=9):
    """The two take turns, so that a busy spell slows both."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("ANTHROPIC_")
    }
    environment["PTC_EMULATOR_SANDBOX"] = sandbox
    measured = {_WITH: Times(), _WITHOUT: Times()}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        run = partial(
            subprocess.run, command, cwd=folder, env=environment, capture_output=True, check=True
        )
        for _ in range(rounds):
            for source, times in measured.items():
                Path(folder, "test_it.py").write_text(source, "utf-8")
                times.of(run)
    return measured[_WITH], measured[_WITHOUT]
