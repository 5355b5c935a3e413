"""A machine with no sandbox: all starts, and running code fails with advice that fits."""

import json
import sys

import pytest

from ptc_sandbox import SandboxUnavailable, choose_launcher, remedies
from tests.support import sandboxes
from tests.support.commands import CLI, DEMO_ANSWER, execute, posix, program

# It has no SDK, whose import would take longer than all the rest.
AGENT = """
import http.client, json, os

def ask(prompt, env=os.environ):
    body = {"model": "claude-sonnet-4-6", "max_tokens": 99}
    body["tools"] = [{"type": "code_execution_20260120", "name": "code_execution"}]
    body["messages"] = [{"role": "user", "content": prompt}]
    headers = {"x-api-key": env["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    headers["content-type"] = "application/json"
    connection = http.client.HTTPConnection(env["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    connection.request("POST", "/v1/messages", json.dumps(body), headers)
    answer = json.load(response := connection.getresponse())
    assert response.status == 200, f"{response.status} {answer['error']['message']}"
    return answer["content"][-1]["text"]
"""
SCRIPTS = [
    {"name": "talk", "match": {"user": "talk"}, "steps": [{"text": "Hello."}]},
    {"name": "code", "match": {"user": "code"}, "steps": [{"code": "1"}, {"text": "Done."}]},
]
CAUSE = "The `docker` sandbox can't be used: no Docker engine answers"


@pytest.fixture
def without_sandbox(tmp_path):
    """Runs a command where no engine answers and no user namespace can be made."""
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "scripts.json").write_text(json.dumps(SCRIPTS))
    # A process that has no identity in its own user namespace may not make another.
    prefix = [] if sandboxes.obstacle("local") else [program("unshare"), "--user"]
    env = {"DOCKER_HOST": sandboxes.nowhere(tmp_path), "PTC_EMULATOR_SANDBOX": ""}
    return lambda *command, **options: execute(*prefix, *command, env=env, cwd=tmp_path, **options)


@posix
def test_under_pytest_only_the_test_that_runs_code_fails(without_sandbox, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nptc_scripts = scripts.json")
    (tmp_path / "test_it.py").write_text("""
from agent import ask

def test_talk(ptc):
    assert ask("talk") == "Hello."
    assert ptc.health()["sandbox"] == "none"

def test_code(ptc):
    ask("code")
""")
    report = without_sandbox(sys.executable, "-m", "pytest", status=1).stdout
    assert "1 failed, 1 passed" in report
    assert "FAILED test_it.py::test_code" in report
    assert CAUSE in report
    assert "`ptc_options = --sandbox unconfined`" in report
    assert "pass `--sandbox" not in report


@posix
def test_an_emulator_object_is_told_of_its_argument(without_sandbox):
    code = """
from agent import ask
from ptc_emulator import Emulator

with Emulator(scripts="scripts.json") as emulator:
    ask("code", emulator.env)
"""
    complaint = without_sandbox(sys.executable, "-c", code, status=1).stderr
    assert "422 ptc-emulator: " in complaint
    assert CAUSE in complaint
    assert 'pass `sandbox="unconfined"`' in complaint


@posix
def test_run_warns_at_the_start_and_serves(without_sandbox):
    code = "from agent import *; print(ask('talk'))"
    finished = without_sandbox(*CLI, "run", "--scripts", "scripts.json", sys.executable, "-c", code)
    assert finished.stdout == "Hello.\n"
    assert finished.stderr.startswith(f"No code can run. {CAUSE}")
    assert "pass `--sandbox unconfined`" in finished.stderr


def test_doctor_names_each_cause(without_sandbox):
    complaint = without_sandbox(*CLI, "doctor", status=1).stderr
    assert complaint.startswith(f"Error: {CAUSE}")
    assert ("`local` sandbox can't" in complaint) == (sys.platform == "linux")
    assert ("`--sandbox unconfined`" in complaint) == (sys.platform != "win32")


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_a_sandbox_that_was_asked_for_is_never_replaced(without_sandbox, command):
    refusal = without_sandbox(*CLI, command, "--sandbox", "docker", status=1)
    assert refusal.stderr.startswith(f"Error: {CAUSE}")


def test_the_demo_runs_unconfined_where_it_can_and_says_so(without_sandbox):
    if sys.platform == "win32":
        assert without_sandbox(*CLI, "demo", status=1).stderr.startswith(f"Error: {CAUSE}")
        return
    shown = without_sandbox(*CLI, "demo").stdout
    assert shown.startswith("No sandbox can be had here, so the demo runs its own code unconfined.")
    assert DEMO_ANSWER in shown


@pytest.mark.parametrize(
    ("platform", "machine", "advice", "no_advice"),
    [
        ("darwin", {"docker"}, "Start Docker Desktop", "local"),
        ("darwin", set(), "Install and start Docker Desktop", "local"),
        ("win32", {"docker"}, "Start Docker Desktop", "unconfined"),
        ("linux", {"apparmor"}, "sysctl kernel.apparmor_restrict_unprivileged_userns=0", "Desktop"),
        ("linux", {"container", "apparmor"}, "mount its socket", "sysctl"),
    ],
)
def test_the_advice_fits_a_simulated_machine(
    monkeypatch, tmp_path, platform, machine, advice, no_advice
):
    def refuse(_):
        raise SandboxUnavailable("could not set up Linux namespaces")

    if "apparmor" in machine:
        (tmp_path / "kernel").mkdir()
        (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setattr("ptc_sandbox.choice._may_have_docker", lambda: False)
    monkeypatch.setattr("ptc_sandbox.choice.LocalLauncher.probe", refuse)
    monkeypatch.setattr(remedies, "_SYSCTL", tmp_path)
    monkeypatch.setattr(remedies, "_in_a_container", lambda: "container" in machine)
    monkeypatch.setattr("shutil.which", machine.__contains__)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        with pytest.raises(SandboxUnavailable) as refusal:
            choose_launcher()
    assert advice in str(refusal.value)
    assert no_advice not in str(refusal.value)
