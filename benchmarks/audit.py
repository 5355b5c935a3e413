"""What an audit costs, by command and under pytest."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.timing import figure, table

ROOT = Path(__file__).parents[1]
AGENTS = {"SDK, own loop": "Sdk", "SDK, tool runner, streamed": "StreamedRunner"}
TESTS = 6
TEST = """
import pytest
from tests.audit.agents import Sdk

@pytest.mark.parametrize("repeat", range(TESTS))
def test_agent(ptc, capsys, repeat):
    ptc.script({"code": "print(await count_stock({'item': 'a'}))"}, {"text": "{{ stdout }}"})
    Sdk(ptc.url, ptc.api_key).main()
    assert capsys.readouterr().out.strip() == "97 of a"
"""


def start(*arguments, sandbox, cwd=ROOT):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PTC_EMULATOR_SANDBOX": sandbox, "PYTHONPATH": path}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return psutil.Popen([sys.executable, *arguments], env=env, cwd=cwd, **quiet)


def runs_in(folder, process):
    if process.wait():
        raise RuntimeError("the audit of a sound agent failed")
    return json.loads((folder / "audit.json").read_text("utf-8"))["runs"]


def by_command(name, sandbox, folder):
    """The emulator's CPU time is that of the audit and its server. The agents are its children."""
    agent = [sys.executable, "-m", "tests.audit.agents", name]
    words = ["-m", "ptc_emulator", "audit", "--report", folder / "audit.json", "--", *agent]
    started, audit = time.perf_counter(), start(*words, sandbox=sandbox)
    server, ours, agents = None, 0, 0
    while audit.poll() is None:
        time.sleep(0.25)
        with suppress(psutil.Error, IndexError):
            server = server or audit.children()[0]
            served, own = server.cpu_times(), audit.cpu_times()
            ours, agents = sum(served[:2] + own[:2]), sum(own[2:4])
    seconds, runs = time.perf_counter() - started, runs_in(folder, audit)
    return len(runs), figure(seconds), figure(agents), figure(ours), f"{ours / agents:.0%}"


def under_pytest(sandbox, folder):
    (folder / "test_agent.py").write_text(f"TESTS = {TESTS}{TEST}", "utf-8")
    words = ["-m", "pytest", "--ptc-audit", "--ptc-audit-report=audit.json"]
    runs = runs_in(folder, start(*words, sandbox=sandbox, cwd=folder))
    # The first test also waits for the server.
    timed = [run for run in runs if not run["test"].endswith("[0]")]
    plain = statistics.mean(run["seconds"] for run in timed if run["id"] == "plain")
    reruns = [run["seconds"] for run in timed if run["id"] != "plain"]
    rerun = statistics.mean(reruns)
    count = len(reruns) // (TESTS - 1)
    return count, figure(plain * 1000), figure(rerun * 1000), f"{rerun / plain:.2f}"


def report(sandboxes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table(
            "An audit by command",
            ["agent", "sandbox", "runs", "seconds", "agents' CPU s", "emulator's CPU s", "share"],
            (
                [title, sandbox, *by_command(name, sandbox, folder)]
                for title, name in AGENTS.items()
                for sandbox in sandboxes
            ),
        )
        table(
            "An audit under pytest, in mean milliseconds",
            ["sandbox", "reruns of a test", "plain test", "rerun", "ratio"],
            ([sandbox, *under_pytest(sandbox, folder)] for sandbox in sandboxes),
        )
