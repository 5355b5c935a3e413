"""The terminal log, as a running server writes it."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from ptc_emulator import Emulator
from tests.support.agents import Chat, post, tool
from tests.support.commands import posix

SERVE = [sys.executable, "-m", "ptc_emulator", "serve", "--port=0"]
COLOUR = re.compile(r"\x1b\[\d+m")


@contextmanager
def serving(*options, stderr=subprocess.PIPE, **env):
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | env
    with subprocess.Popen(
        [*SERVE, *options], stdout=subprocess.PIPE, stderr=stderr, text=True, env=environment
    ) as server:
        try:
            with Emulator(re.search(r"http://\S+", server.stdout.readline())[0]) as emulator:
                yield server, emulator
        finally:
            server.terminate()


def log_of(server):
    server.terminate()
    return server.stderr.read()


def converse(emulator, text="Looking.", answer="3 late"):
    code = "late = await lookup({'key': 'oslo'})\nprint(late)"
    emulator.script({"text": text, "code": code}, {"text": "Done."}, name="orders")
    Chat(emulator, tools=[tool()]).finish(answer)


def test_text_is_one_plain_line_for_each_event():
    with serving() as (server, emulator):
        converse(emulator)
        post(emulator, model="gpt")
        log = log_of(server)
    lines = [re.fullmatch(r"\d\d:\d\d:\d\d [\da-f ]{8} (.*)", line)[1] for line in log.splitlines()]
    *conversation, refusal = [line for line in lines if not line.startswith("container")]
    assert conversation == [
        "model     'orders' step 1: \"Looking.\"",
        "call      code_execution \"late = await lookup({'key': 'oslo'})\" and 1 more line(s)",
        'call      lookup {"key": "oslo"} from code',
        "response  tool_use",
        'result    lookup gave "3 late"',
        'ran       exit 0, stdout "3 late\\n"',
        "model     'orders' step 2: \"Done.\"",
        "response  end_turn",
    ]
    assert refusal.startswith("refused   404 model: gpt [model-unknown] Fix: ")
    assert emulator.api_key not in log


def test_json_is_the_journal_with_a_label_for_the_workspace():
    with serving("--log=json") as (server, emulator):
        converse(emulator)
        journal, log = emulator.journal(), log_of(server)
    entries = [json.loads(line) for line in log.splitlines()]
    assert len({entry.pop("workspace") for entry in entries}) == 1
    assert entries[: len(journal)] == journal
    assert emulator.api_key not in log


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
@posix
def test_a_terminal_gets_colour(env, coloured):
    ours, theirs = os.openpty()
    with open(ours) as screen, serving(stderr=theirs, **env) as (_, emulator):  # noqa: PTH123
        os.close(theirs)
        post(emulator, model="gpt")
        line = screen.readline()
    assert ("\x1b[31mrefused" in line) == coloured
    assert "refused   404 model: gpt" in COLOUR.sub("", line)


@pytest.mark.parametrize("style", ["text", "json"])
def test_control_characters_never_reach_the_terminal(style):
    nasty = "\x1b[2J\x9b31m\x07\r\u202e\u2028\x7f\nforged"
    with serving(f"--log={style}") as (server, emulator):
        converse(emulator, text=nasty, answer=nasty)
        post(emulator, model=nasty)
        log = log_of(server)
    lines = log.removesuffix("\n").split("\n")
    assert sum("forged" in line for line in lines) >= 4
    assert [line for line in lines if not line.isprintable() or line.startswith("forged")] == []
    if style == "json":
        assert json.loads(lines[-1])["message"] == f"model: {nasty}"


def test_a_pipe_that_nobody_reads_stalls_nothing_and_owns_up_later():
    with serving("--log=json") as (server, emulator), ThreadPoolExecutor(1) as reader:
        emulator.script({"text": "Ok."})
        for _ in range(12):
            Chat(emulator, "x" * (1 << 20)).send()
        notice = reader.submit(next, (line for line in server.stderr if "were lost" in line))
        while not notice.done():
            Chat(emulator).send()
        assert "standard error was not being read" in notice.result()


@posix
def test_a_pipe_that_nobody_reads_does_not_hold_up_the_exit():
    with serving("--log=json") as (server, emulator):
        emulator.script({"text": "Ok."})
        Chat(emulator, "x" * (1 << 20)).send()
        server.terminate()
        assert server.wait(timeout=20) in (0, -signal.SIGTERM)
