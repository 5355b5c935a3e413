"""Load, and things that die: each ends in an API-shaped answer or a clean state."""

import asyncio
import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from benchmarks.client import Client, request_body
from benchmarks.load import run_agents
from ptc_emulator import Emulator, EmulatorError
from ptc_emulator.testkit.process import ServerProcess
from tests.sandbox.engine_proxy import EngineProxy
from tests.sandbox.support import container_exists, docker_api, wait_until
from tests.support import sandboxes
from tests.support.agents import (
    CODE,
    MODEL,
    Chat,
    calls_in,
    error_of,
    message_of,
    post,
    results_in,
    send,
    text_in,
    tool,
    user,
)

LOST = {"type": "code_execution_tool_result_error", "error_code": "unavailable"}
FOREVER = "import signal\nsignal.pause()"
# Docker mounts a file from the container's own folder, and so shows its id.
OWN_ID = """
import re
await lookup(re.search("containers/([0-9a-f]{64})", open("/proc/self/mountinfo").read())[1])
"""


def has(emulator, kind, count=1):
    return lambda: sum(entry["kind"] == kind for entry in emulator.journal()) >= count


def suspend_in_docker(emulator, then=""):
    emulator.script({"code": f"{OWN_ID}\n{then}"}, {"text": "Done."})
    chat = Chat(emulator, tools=[tool()])
    return chat, calls_in(chat.send())[0]["input"]["key"]


@pytest.mark.parametrize("kind", ["docker", "local"])
def test_concurrent_conversations_never_cross(kind):
    sandboxes.require(kind)
    with Emulator(sandbox=kind, idle_containers=1) as emulator:
        run_agents(emulator.url, 192, at_once=16)
        verdict = emulator.verify(everywhere=True)
    assert (verdict.problems, verdict.requests) == ([], 192 * 3)


def test_a_slow_execution_delays_nobody_and_a_reset_ends_it(workspace):
    slow, quick = workspace(), workspace()
    slow.script({"code": FOREVER})
    quick.script({"code": "print(1)"}, {"text": "{{ stdout }}"})
    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(post, slow, tools=[CODE])
        wait_until(has(slow, "call"))
        assert text_in(Chat(quick, tools=[CODE]).send()) == "1\n"
        assert not stuck.done()
        slow.reset()
        assert "workspace was reset" in error_of(stuck.result(), 422)


@pytest.mark.parametrize("state", ["suspended", "running"])
def test_a_container_that_is_killed(workspace, state):
    sandboxes.require("docker")
    emulator = workspace()
    chat, container = suspend_in_docker(emulator, then=FOREVER)
    with ThreadPoolExecutor(1) as pool:
        if state == "running":
            answering = pool.submit(chat.answer)
            wait_until(has(emulator, "result"))
        docker_api().kill(container)
        assert results_in(answering.result() if state == "running" else chat.answer()) == [LOST]
    assert error_of(chat.post(user("More.")), 404).startswith("Container not found")


@pytest.mark.anyio
async def test_an_engine_that_goes_away_and_comes_back(monkeypatch):
    sandboxes.require("docker")
    proxy = EngineProxy()
    await proxy.open()
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{proxy.port}")
    emulator = await asyncio.to_thread(Emulator(sandbox="docker").__enter__)
    try:
        chat, _ = await asyncio.to_thread(suspend_in_docker, emulator)
        proxy.cut()
        assert results_in(await asyncio.to_thread(chat.answer)) == [LOST]
        fresh = Chat(emulator, tools=[tool()])
        assert "no sandbox could be started" in error_of(await asyncio.to_thread(fresh.post), 500)
        await proxy.open()
        assert text_in(await asyncio.to_thread(fresh.finish)) == "Done."
    finally:
        await asyncio.to_thread(emulator.close)
        proxy.cut()


def test_a_killed_emulators_containers_go_and_anothers_stay(workspace):
    sandboxes.require("docker")
    survivor, _ = suspend_in_docker(workspace())
    doomed = ServerProcess(["--sandbox=docker"])
    try:
        with Emulator(doomed.url) as emulator:
            _, container = suspend_in_docker(emulator)
        psutil.Process(doomed.pid).kill()
        wait_until(lambda: not container_exists(container))
    finally:
        doomed.stop()
    assert results_in(survivor.answer())[0]["return_code"] == 0


def test_a_client_that_leaves_in_mid_stream_can_resend_its_resume(emulator):
    emulator.script(
        {"code": "await lookup({})"}, {"code": "import time\ntime.sleep(0.4)"}, {"text": "Done."}
    )
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    body = {**chat.body, "model": MODEL, "max_tokens": 999, "stream": True}
    body["messages"] = [*body["messages"], chat.results()]
    connection = http.client.HTTPConnection(urlsplit(emulator.url).netloc)
    headers = {"x-api-key": emulator.api_key, "anthropic-version": "2023-06-01"}
    connection.request("POST", "/v1/messages", json.dumps(body), headers)
    assert connection.getresponse().readline() == b"event: message_start\n"
    connection.close()
    wait_until(has(emulator, "execution", 2))
    assert text_in(chat.answer()) == "Done."
    assert len(emulator.executions) == 2
    emulator.check()


def test_a_full_journal_sheds_traffic_first_and_says_so():
    with Emulator() as emulator:
        emulator.script({"code": "for _ in range(30): await lookup({})"}, {"text": "Done."})
        chat = Chat(emulator, "x" * 3_000_000, tools=[tool()])
        chat.finish()
        assert len(emulator.calls) == 30
        notices = [each["message"] for each in emulator.journal() if each["kind"] == "notice"]
        assert notices == ["a limit was hit: journals keep 64 MB, so old traffic is dropped"]
        # Each prompt fits the model's window, and so becomes part of an entry.
        emulator.script({"text": "Done."}, match={"user": "again"})
        for _ in range(23):
            message_of(post(emulator, messages=[user("Again " + "x" * 3_000_000)]))
        with pytest.raises(EmulatorError, match="the journal is incomplete"):
            _ = emulator.calls


def test_a_workspace_that_was_forgotten_says_so_once_and_keeps_its_verdict():
    with Emulator() as emulator:
        emulator.script({"text": "Never used."})
        for number in range(1024):
            send(emulator, "GET", "/_emulator/verify", headers={"x-api-key": f"key-{number}"})
        assert "more than 1024" in error_of(post(emulator), 422)
        assert [problem.kind for problem in emulator.verify(everywhere=True).problems] == [
            "unreached_steps"
        ]
        emulator.script({"text": "Hello."})
        message_of(post(emulator))


def test_a_long_journal_drops_its_oldest_entries_and_spares_other_workspaces():
    gather = "import asyncio\nawait asyncio.gather(*(lookup({}) for _ in range(26_000)))"
    with Emulator() as busy, Emulator(busy.url) as quiet:
        for emulator, code in ((quiet, "await lookup({})"), (busy, gather)):
            emulator.script({"code": code}, {"text": "Done."})
            Chat(emulator, tools=[tool()]).finish()
        assert len(quiet.calls) == 1
        with pytest.raises(EmulatorError, match="journals keep 50,000 entries"):
            _ = busy.calls


def test_past_the_limit_the_busiest_workspace_loses_its_oldest_thread():
    def create(client):
        return client.message(request_body([user("Go.")], thread={"type": "create"}))["id"]

    def carry_on(client, message_id):
        thread = {"type": "continue", "previous_message_id": message_id}
        return text_in(client.message(request_body([user("More.")], thread=thread)))

    with Emulator() as emulator:
        quiet, busy = Client(emulator.url, "quiet"), Client(emulator.url, emulator.api_key)
        for client in (quiet, busy):
            client.script({"text": "One."}, {"text": "Two."})
        spared, oldest, *_, newest = [create(quiet), *(create(busy) for _ in range(2200))]
        assert (carry_on(quiet, spared), carry_on(busy, newest)) == ("Two.", "Two.")
        with pytest.raises(RuntimeError, match="thread_not_found"):
            carry_on(busy, oldest)
        assert "threads are kept" in str(emulator.journal())
