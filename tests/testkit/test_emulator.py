"""`Emulator`, the client of the control API."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time

import anthropic
import pytest

from ptc_emulator import Call, Emulator, EmulatorError
from tests.support.agents import CODE, Chat, post, tool
from tests.support.commands import EXAMPLES, code_blocks, execute, posix
from tests.support.sandboxes import QUICKEST


def answers(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0


def test_it_stops_the_server_that_it_started_and_no_other():
    with Emulator(sandbox=QUICKEST, scripts=[EXAMPLES / "scripts"]) as owner:
        url = owner.url
        with Emulator(url + "/") as guest:
            assert guest.health()["sandbox"] == QUICKEST
            assert guest.api_key != owner.api_key
        assert answers(url)
    assert not answers(url)
    with pytest.raises(EmulatorError, match="no server is running"):
        owner.health()
    with pytest.raises(EmulatorError, match=f"no emulator answers at {url}"), Emulator(url) as late:
        late.health()


def test_the_server_ends_when_its_parent_is_killed():
    code = "import ptc_emulator as p; e = p.Emulator().__enter__(); print(e.url, flush=1); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes, text=True) as parent:
        url = parent.stdout.readline().strip()
        assert answers(url)
        parent.kill()
    deadline = time.monotonic() + 30
    while answers(url):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_it_sends_the_key_that_its_own_server_requires(monkeypatch):
    monkeypatch.setenv("PTC_EMULATOR_CLIENT_KEY", "inherited")
    assert Emulator(client_key="given").api_key == "given"
    with Emulator(sandbox=QUICKEST) as owner, Emulator(owner.url) as stranger:
        assert owner.verify()
        with pytest.raises(EmulatorError, match="key"):
            stranger.verify()


@posix
def test_a_server_that_died_is_reported_as_dead():
    with Emulator(sandbox=QUICKEST) as emulator:
        pid = emulator._process.pid
        os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        with pytest.raises(EmulatorError, match="The server exited with status -9"):
            emulator.health()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"scripts": "missing.yaml"}, "missing.yaml: no such file or folder"),
        ({"container_tll": 5}, "No such option.*--container-tll.*--container-ttl"),
    ],
)
def test_a_server_that_cannot_start_says_why(options, reason):
    with pytest.raises(EmulatorError, match=f"^ptc-emulator did not start. {reason}"):
        Emulator(**options).__enter__()


def test_what_happened_can_be_asserted_on(emulator):
    code = "print(len(await lookup({'key': 'a'})))"
    emulator.script({"code": code}, {"text": "Done."})
    chat = Chat(emulator, "Measure it.", tools=[CODE, tool()])
    chat.send()
    assert emulator.calls[0].result is None
    assert not emulator.verify()

    chat.finish("secret")
    assert emulator.calls == [
        Call(emulator.calls[0].id, "lookup", {"key": "a"}, True, "secret", is_error=False)
    ]
    assert [(each.code, each.return_code) for each in emulator.executions] == [(code, 0)]
    assert emulator.stdout == "6\n"
    assert emulator.model_saw.endswith("Measure it.\n6\n")
    assert emulator.verify()


def test_an_expected_problem_is_required_until_a_reset(emulator):
    emulator.expect("script_miss")
    with pytest.raises(AssertionError, match="script_miss was expected, and did not happen"):
        emulator.check()
    post(emulator)
    emulator.check()

    emulator.reset()
    post(emulator)
    with pytest.raises(AssertionError, match="script_miss: "):
        emulator.check()


def test_misuse_names_its_cause(emulator, tmp_path):
    with pytest.raises(TypeError, match="already running"):
        Emulator(emulator.url, seed=1)
    with pytest.raises(ValueError, match=r"'unanswered' is no kind of problem.*unanswered_call"):
        emulator.expect("unanswered")
    with pytest.raises(EmulatorError, match="did you mean `code`"):
        emulator.script({"cod": "1"})
    with pytest.raises(EmulatorError, match=r"can't be sent as JSON.*set"):
        emulator.script({"text": {"a"}})
    with pytest.raises(EmulatorError, match="holds no script"):
        emulator.load(tmp_path)


def test_the_manuals_example_runs():
    (example,) = (each for each in code_blocks("pytest.md", "python") if "with Emulator(" in each)
    assert execute(sys.executable, "-c", example).stdout == "The answer is 42.\n"


@pytest.mark.anyio
async def test_an_async_model_beside_a_sync_client_answers_or_says_why_not(emulator, monkeypatch):
    monkeypatch.setattr("ptc_emulator.testkit.control._BUSY_LOOP_SECONDS", 0.01)
    monkeypatch.setattr("ptc_emulator.testkit.control._BLOCKED_LOOP_SECONDS", 0.5)

    async def claude(seen):
        if seen.user == "Wait":
            await asyncio.Event().wait()  # As for something that the blocked loop would do.
        return {"text": seen.user}

    def ask(text):
        messages = [{"role": "user", "content": text}]
        return client.messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=messages)

    client = emulator.client()
    emulator.model(claude)
    assert [ask(text).content[0].text for text in ("One", "Two")] == ["One", "Two"]
    with pytest.raises(anthropic.UnprocessableEntityError, match="use an async client"):
        ask("Wait")
