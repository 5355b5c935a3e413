"""`ptc-emulator run`."""

import os
import re
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.support.commands import CLI, cli, posix
from tests.support.sandboxes import QUICKEST

# An agent without an SDK, which keeps these tests quick.
AGENT = """
import json, os, sys, time, urllib.request

def post(path, body, key=os.environ["ANTHROPIC_API_KEY"]):
    headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
    headers["content-type"] = "application/json"
    url = os.environ["ANTHROPIC_BASE_URL"] + path
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))

def get(path):
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + path, None, headers)
    return json.load(urllib.request.urlopen(request))

def ask(prompt, **options):
    body = {"model": "claude-sonnet-4-6", "max_tokens": 99}
    body["messages"] = [{"role": "user", "content": prompt}]
    body["tools"] = [{"name": "lookup", "input_schema": {"type": "object"}}]
    return post("/v1/messages", body, **options)
"""
SCRIPTS = """
- {match: {user: hello}, steps: [text: Hello yourself.]}
- {match: {user: look}, steps: [call: {name: lookup}, text: Found.]}
"""


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "scripts.yaml").write_text(SCRIPTS)
    start = ["run", "--sandbox", QUICKEST, "--scripts", str(tmp_path)]
    return lambda code, *more: [*start, *more, "--", sys.executable, "-c", AGENT + code]


def test_the_command_is_served_and_keeps_standard_output_to_itself(arguments):
    code = """
print(ask("hello")["content"][0]["text"], os.environ.get("ANTHROPIC_AUTH_TOKEN"))
print(os.environ["ANTHROPIC_BASE_URL"])
"""
    finished = cli(*arguments(code), env={"ANTHROPIC_AUTH_TOKEN": "made-up"})
    answer, url = finished.stdout.splitlines()
    assert answer == "Hello yourself. None"
    assert "step 1" in finished.stderr
    assert re.search(r"1 request, no problems. Tokens: \d+ input, \d+ output.\n$", finished.stderr)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(url).port))


def test_the_commands_own_failure_comes_first_and_the_totals_last(arguments, tmp_path):
    (tmp_path / "cut.yaml").write_text("match: {user: ticket}\nsteps:\n- text: No # 12 is closed\n")
    finished = cli(*arguments("ask('look'); ask('ticket'); sys.exit(7)", "--log=none"), status=7)
    notice, *problems, totals = finished.stderr.splitlines()
    assert notice.startswith("  notice: script: ")
    assert len(problems) == 2
    assert totals.startswith("ptc-emulator: 2 requests, 2 problems. Tokens: ")


def test_a_problem_in_any_workspace_fails_a_command_that_succeeded(arguments):
    finished = cli(*arguments("ask('hello'); ask('look', key='another')"), status=1)
    assert "\n  unanswered_call: The agent never" in finished.stderr
    assert "2 requests, 2 problems." in finished.stderr


@pytest.mark.parametrize(
    ("expect", "status", "said"),
    [
        (["--expect", "unanswered_call:lookup"], 0, "no problems"),
        (["--expect=unanswered_call:other"], 1, "unanswered_call:other was expected"),
        (["--expect", "typo"], 2, "'typo' is no kind of problem"),
    ],
)
def test_an_expected_problem_is_excused(arguments, expect, status, said):
    assert said in cli(*arguments("ask('look')", *expect), status=status).stderr


def test_a_command_that_sends_nothing_fails(arguments):
    assert "no request arrived" in cli(*arguments(""), status=1).stderr


@pytest.mark.parametrize(("read", "status"), [("", 1), ("get('/_emulator/verify');", 0)])
def test_a_reset_hides_only_problems_that_were_read(arguments, read, status):
    finished = cli(*arguments(f"ask('look'); {read} post('/_emulator/reset', {{}})"), status=status)
    assert f"1 request, {'2' if status else 'no'} problems." in finished.stderr


def test_a_configured_proxy_is_not_used_for_the_emulator(arguments):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        env = {"http_proxy": f"http://127.0.0.1:{unused.getsockname()[1]}", "no_proxy": "corp"}
        finished = cli(*arguments("ask('hello'); print(os.environ['no_proxy'])"), env=env)
    assert finished.stdout == "corp,127.0.0.1\n"


def test_options_after_the_command_are_the_commands():
    finished = cli("run", "--sandbox", QUICKEST, "echo", "--port", "x", "--", "y", status=1)
    assert finished.stdout == "--port x -- y\n"


def test_a_missing_program_is_named():
    finished = cli("run", "--sandbox", QUICKEST, "--", "no-such-program", status=127)
    assert finished.stderr == "Error: can't run no-such-program: No such file or directory\n"


def test_a_broken_script_stops_everything_before_the_command(arguments, tmp_path):
    (tmp_path / "broken.yaml").write_text("steps:\n  - txet: Hi\n")
    finished = cli(*arguments("print('started')"), status=1)
    assert "broken.yaml:2: steps.0.txet: unknown field" in finished.stderr
    assert not finished.stdout


WAIT = "ask('hello'); print('ready', flush=True); time.sleep(60)"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@posix
def test_a_signal_reaches_the_command_and_the_verdict_still_comes(arguments, number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*CLI, *arguments(WAIT)], **pipes, start_new_session=True) as run:
        assert run.stdout.readline() == b"ready\n"
        run.send_signal(number)
        assert b"1 request, no problems." in run.communicate(timeout=30)[1]
    assert run.returncode == 128 + number


@posix
def test_ctrl_c_at_a_terminal_reaches_the_command_once(arguments):
    code = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
ask("hello"); print("ready", flush=True)
signal.sigwait([signal.SIGINT])
ask("hello")
sys.exit(9 if signal.SIGINT in signal.sigpending() else 0)
"""
    keyboard, terminal = os.openpty()
    at_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", at_terminal, *CLI, *arguments(code, "--log", "none")]
    with subprocess.Popen(command, stdin=terminal) as run, os.fdopen(keyboard, "rb", 0) as screen:
        os.close(terminal)
        assert screen.readline() == b"ready\r\n"
        os.write(keyboard, b"\x03")
        assert b"2 requests, no problems." in screen.readline()
        assert run.wait(30) == 0
