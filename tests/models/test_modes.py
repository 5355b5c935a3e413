"""Which model a server has, and the options that choose it."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from ptc_emulator import Emulator
from tests.support.agents import error_of, post
from tests.support.commands import posix
from tests.support.upstream import UPSTREAM_KEY, says

CLI = [sys.executable, "-m", "ptc_emulator"]
AGENT = """
import http.client, json, os
connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
messages = [{"role": "user", "content": "Go."}]
body = json.dumps({"model": "claude-sonnet-4-6", "max_tokens": 99, "messages": messages})
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
connection.request("POST", "/v1/messages", body, headers | {"content-type": "application/json"})
print("status", connection.getresponse().status)
"""


@contextmanager
def on_a_terminal(*arguments, **env):
    """Gives what the command writes to the terminal."""
    ours, theirs = os.openpty()
    process = subprocess.Popen(
        [*CLI, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | env
    )
    os.close(theirs)
    with open(ours) as screen:  # noqa: PTH123
        try:
            yield screen
        finally:
            process.terminate()
            process.wait()


def first_url(line):
    return re.search(r"http://\S+", line)[0]


@pytest.mark.parametrize(
    ("options", "mode", "status"),
    [
        ([], "improviser", 200),
        (["--no-improvise"], "scripts only", 422),
        (["--scripts=examples/scripts"], "scripts only", 422),
        (["--scripts=examples/scripts", "--improvise"], "scripts, then improviser", 200),
    ],
)
@posix
def test_a_terminal_with_no_scripts_gets_the_improviser(options, mode, status):
    with on_a_terminal("serve", "--port=0", *options) as screen:
        line = screen.readline()
        assert f"model: {mode})" in line
        assert line.endswith(f"The inspector is at {first_url(line)}/\n")
        assert post(Emulator(first_url(line))).status_code == status


@pytest.mark.parametrize(("options", "status"), [([], 422), (["--improvise"], 200)])
@posix
def test_run_stays_strict_on_a_terminal_unless_asked(options, status):
    with on_a_terminal("run", *options, "--", sys.executable, "-c", AGENT) as screen:
        assert next(line for line in screen if line.startswith("status")) == f"status {status}\n"


def test_a_live_model_is_announced_without_its_keys_and_guarded_by_the_clients(upstream):
    keys = {"PTC_EMULATOR_UPSTREAM_KEY": UPSTREAM_KEY, "PTC_EMULATOR_CLIENT_KEY": "client-secret"}
    options = ["--port=0", f"--upstream={upstream.url}", "--upstream-model=tiny"]
    upstream.will(says("Hi."))
    with on_a_terminal("serve", *options, **keys) as screen:
        line = screen.readline()
        assert f"model: tiny at {upstream.url})" in line
        assert not any(key in line for key in keys.values())
        assert error_of(post(Emulator(first_url(line))), 401) == "invalid x-api-key"
        assert post(Emulator(first_url(line), api_key="client-secret")).status_code == 200
    assert [body["model"] for body in upstream.bodies] == ["tiny"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--upstream={url} --improvise", "Choose one"),
        ("--upstream={url} --upstream-key=s3cret --host=0.0.0.0", "Set --client-key"),
        ("--upstream={url} --port={port}", "own address"),
        ("--upstream=localhost", "expected a URL"),
        ("--upstream=http://me:s3cret@127.0.0.1:{port}", "no credentials"),
        ("--upstream={url} --upstream-key=s3creté", "printable ASCII"),
        ("--upstream-key=s3cret", "needs --upstream"),
        ("--record=anywhere", "nothing to save"),
        ("--improvise --record=pyproject.toml/inside", "can't record here: Not a directory"),
    ],
)
def test_options_that_make_no_sense_are_refused(upstream, options, complaint):
    arguments = options.format(url=upstream.url, port=upstream.server_port).split()
    refusal = subprocess.run(
        [*CLI, "serve", "--port=0", *arguments], capture_output=True, text=True, timeout=60
    )
    assert refusal.returncode
    assert complaint in refusal.stderr
    assert "s3cret" not in refusal.stderr
