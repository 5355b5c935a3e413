"""What an audit costs, by command and under pytest."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import figure, table

ROOT = Path(__file__).parents[1]
AGENTS = {"SDK, own loop": "Sdk", "SDK, tool runner, streamed": "StreamedRunner"}
# Notes the CPU time that the agent used, so that the rest can be put down to the emulator.
TIMED_AGENT = """
import atexit, runpy, sys, time
log = open(sys.argv.pop(1), "a")
atexit.register(lambda: print(time.process_time(), file=log, flush=True))
runpy.run_module("tests.audit.agents", run_name="__main__")
"""
TEST = """
import pytest
from tests.audit.agents import Sdk

@pytest.mark.parametrize("repeat", range(10))
def test_agent(ptc, capsys, repeat):
    ptc.script({"code": "print(await count_stock({'item': 'a'}))"}, {"text": "{{ stdout }}"})
    Sdk(ptc.url, ptc.api_key).main()
    assert capsys.readouterr().out.strip() == "97 of a"
"""


def python(*arguments, sandbox, cwd=ROOT):
    """The seconds that it took, and the CPU seconds of all its processes."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PTC_EMULATOR_SANDBOX": sandbox, "PYTHONPATH": path}
    before, started = os.times(), time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=env, cwd=cwd, check=True, capture_output=True)
    after = os.times()
    cpu = sum(after[2:4]) - sum(before[2:4])
    return time.perf_counter() - started, cpu


def by_command(name, sandbox, folder):
    log, results = folder / f"{name}-{sandbox}", folder / "audit.json"
    agent = [sys.executable, "-c", TIMED_AGENT, log, name]
    seconds, cpu = python(
        "-m", "ptc_emulator", "audit", "--report", results, "--", *agent, sandbox=sandbox
    )
    own = list(map(float, log.read_text("utf-8").split()))
    return len(own), figure(seconds), figure(sum(own)), f"{(cpu - sum(own)) / sum(own):.0%}"


def under_pytest(sandbox, folder):
    (folder / "test_agent.py").write_text(TEST, "utf-8")
    options = ["--ptc-audit", "--ptc-audit-report=audit.json"]
    python("-m", "pytest", *options, sandbox=sandbox, cwd=folder)
    runs = json.loads((folder / "audit.json").read_text("utf-8"))["runs"]
    # The first test also waits for the server.
    timed = [run for run in runs if not run["test"].endswith("[0]") and run["seconds"]]
    plain = statistics.mean(run["seconds"] for run in timed if run["id"] == "plain")
    reruns = [run["seconds"] for run in timed if run["id"] != "plain"]
    rerun = statistics.mean(reruns)
    return len(reruns) // 9, figure(plain * 1000), figure(rerun * 1000), f"{rerun / plain:.2f}"


def report(sandboxes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table(
            "An audit by command",
            [
                "agent",
                "sandbox",
                "runs",
                "seconds",
                "agent's CPU seconds",
                "emulator's CPU, of that",
            ],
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
