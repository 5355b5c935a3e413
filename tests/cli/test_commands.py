"""`serve`, `doctor` and `demo`."""

import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest

from ptc_emulator import Emulator
from tests.support import sandboxes
from tests.support.agents import CODE, Chat, calls_in, tool
from tests.support.commands import CLI, DEMO_ANSWER, EXAMPLES, cli, posix


@contextmanager
def serving(*arguments, **env):
    command = [*CLI, "serve", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | env
    ) as server:
        try:
            first_line = server.stdout.readline()
            with Emulator(re.search(r"http://\S+", first_line)[0]) as emulator:
                yield server, first_line, emulator
        finally:
            server.terminate()


def test_serve_announces_its_url_once_it_answers_and_reads_the_environment():
    env = {"PTC_EMULATOR_PORT": "0", "PTC_EMULATOR_SCRIPTS": str(EXAMPLES / "scripts")}
    with serving(**env) as (_, first_line, emulator):
        assert emulator.health() == {"status": "ok", "sandbox": sandboxes.best()}
        assert f"sandbox: {sandboxes.best()}" in first_line
        assert not emulator.url.endswith(":4270")
        chat = Chat(emulator, "A healthy region?", tools=[CODE, tool("check_health")])
        assert calls_in(chat.send())[0]["input"] == {"region": "us-east"}


def test_serve_says_that_its_port_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = cli("serve", "--port", port, status=1)
    assert f"can't listen on 127.0.0.1:{port}: Address already in use" in refusal.stderr
    assert not refusal.stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "terminate"])
@posix
def test_stopping_the_server_leaves_no_container(watched_image, stop):
    options = ["--port", 0, "--sandbox", "docker", "--image", watched_image.name]
    with serving(*options) as (server, _, emulator):
        emulator.script({"code": "await lookup({})"}, {"text": "Done."})
        Chat(emulator, tools=[CODE, tool()]).finish()
        Chat(emulator, tools=[CODE, tool()]).send()
        assert len(watched_image.containers()) >= 2  # One is idle and one is suspended.
        server.send_signal(stop)
        assert server.wait(30) in (0, -signal.SIGTERM)
    assert watched_image.containers() == []


@pytest.mark.parametrize("kind", sandboxes.KINDS)
def test_doctor_tries_the_sandbox_out(kind):
    sandboxes.require(kind)
    report = cli("doctor", "--sandbox", kind).stdout
    assert report.startswith(f"Sandbox: {kind}, because ")
    assert re.search(r"It ran code in [\d.]+ s: Python 3\.\d+", report)


def test_doctor_says_why_docker_was_passed_over_and_how_to_get_it(tmp_path):
    sandboxes.require("local")
    env = {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    report = cli("doctor", "--sandbox", "auto", env=env).stdout
    assert report.startswith("Sandbox: local, because no Docker engine answers")
    assert "Start the Docker engine" in report


def test_the_demo_shows_the_code_each_suspension_and_the_answer():
    shown = cli("demo").stdout
    story = [
        f"sandbox: {sandboxes.best()}",
        "asyncio.gather",
        "suspended",
        'list_orders({"site": "pune"})',
        '"days_late": 9',
        "suspended",
        'track_order({"id": "B-41"})',
        "held at customs",
        "finished",
        f"Claude\n    {DEMO_ANSWER}\n",
        "FAILED pause-turn",
        "1 bug found.",
    ]
    assert re.search(".*".join(map(re.escape, story)), shown, re.DOTALL), shown
