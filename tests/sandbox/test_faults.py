"""When a sandbox, the engine or the owner dies, nothing hangs and nothing is left behind."""

import asyncio
import json
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from ptc_sandbox import Pool, SandboxLost, SandboxUnavailable
from tests.sandbox.engine_proxy import EngineProxy, as_docker_in_docker, pool_behind
from tests.sandbox.support import (
    container_exists,
    docker_api,
    eventually,
    on,
    printed,
    process_state,
    run,
    start,
)

pytestmark = pytest.mark.anyio


async def test_a_sandbox_killed_while_running_is_lost_and_replaced(pool, launcher):
    sandbox = await pool.lease()
    running = asyncio.create_task(start(sandbox, "import signal; signal.pause()"))

    await asyncio.to_thread(launcher.kill, launcher.links[0])

    with pytest.raises(SandboxLost):
        await running
    pool.release(sandbox)
    assert await printed(await pool.lease(), "print('another')") == "another"


async def test_a_sandbox_killed_while_suspended_is_lost(pool, launcher):
    sandbox = await pool.lease()
    (call,) = (await start(sandbox, "await echo({})")).calls

    launcher.kill(launcher.links[0])

    with pytest.raises(SandboxLost):
        await sandbox.resume({call.id: ""})
    with pytest.raises(SandboxLost):
        await sandbox.run_bash("true")


async def make_spare(pool):
    pool.warm()
    await asyncio.wait(pool._tasks)


async def test_a_dead_spare_is_never_leased(pool, launcher):
    await make_spare(pool)
    launcher.kill(launcher.links[0])  # Blocks the loop, so the pool has had no chance to notice.

    assert await printed(await pool.lease(), "print('alive')") == "alive"


@on("unconfined")
async def test_a_spare_that_has_hung_is_given_up_on(pool, launcher, monkeypatch):
    monkeypatch.setattr("ptc_sandbox.pool._PING_SECONDS", 0.05)
    await make_spare(pool)
    hung = launcher.links[0].process
    hung.send_signal(signal.SIGSTOP)

    assert await printed(await pool.lease(), "print('alive')") == "alive"
    assert len(launcher.links) == 2
    hung.send_signal(signal.SIGCONT)


@on("unconfined")
async def test_code_that_kills_an_unprotected_supervisor_loses_its_sandbox(pool, launcher):
    sandbox = await pool.lease()
    pid = await printed(sandbox, "import os, time; print(os.getpid())")

    with pytest.raises(SandboxLost):
        await run(sandbox, f"os.kill({launcher.links[0].process.pid}, 9); time.sleep(9)")

    await pool.aclose()
    await eventually(lambda: not process_state(pid))
    assert is_gone(launcher.links[0].settings["root"])


def is_gone(path):
    return not Path(path).exists()


OWNER = """
import asyncio, json, sys
from ptc_sandbox import Pool, Stub, choose_launcher
from tests.sandbox.support import IMAGE, Recording

async def main():
    launcher = Recording(choose_launcher(sys.argv[1], image=IMAGE).launcher)
    pool = Pool(launcher)
    suspended, busy = await asyncio.gather(pool.lease(), pool.lease())
    await suspended.run_python("await tool()", cell_id="a", stubs=[Stub("tool")])
    running = asyncio.create_task(busy.run_python("while True: pass", cell_id="b"))
    await asyncio.sleep(0)
    print(json.dumps([
        (getattr(link, "container_id", None) or link.process.pid, link.settings["root"])
        for link in launcher.links
    ]), flush=True)
    await running

asyncio.run(main())
"""


def family_of(pid):
    """A process and its descendants, where the system can list them."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        children = []
    return [pid, *(member for child in children for member in family_of(child))]


async def test_a_killed_owners_sandboxes_go_and_another_owners_stay(kind, sandbox):
    await printed(sandbox, "x = 'still here'")
    command = (sys.executable, "-c", OWNER, kind)
    repository = Path(__file__).parents[2]
    owner = await asyncio.create_subprocess_exec(*command, cwd=repository, stdout=subprocess.PIPE)
    try:
        handles, roots = zip(*json.loads(await owner.stdout.readline()), strict=True)
        if kind == "docker":
            is_alive = container_exists
        else:
            is_alive, handles = process_state, [pid for top in handles for pid in family_of(top)]
        assert all(map(is_alive, handles))
    finally:
        owner.kill()
        await owner.wait()

    await eventually(lambda: not any(map(is_alive, handles)))
    assert kind != "unconfined" or all(map(is_gone, roots))
    assert await printed(sandbox, "print(x)") == "still here"


@on("docker")
async def test_only_old_containers_that_never_started_are_removed(launcher, monkeypatch):
    # A label of its own keeps this test away from the containers of tests that run in parallel.
    label = f"ptc-emulator.test-{uuid.uuid4()}"
    monkeypatch.setattr("ptc_sandbox.docker_launcher.LABEL", label)
    orphan, stranger = (
        docker_api().create_container(launcher.real.image, "true", labels=labels)["Id"]
        for labels in ([label], [])
    )
    try:
        async with Pool(launcher) as pool:
            sandbox = await pool.lease()
            launcher.real.remove_orphans()
            assert container_exists(orphan)

            launcher.real.remove_orphans(older_than=-60)
            assert (container_exists(orphan), container_exists(stranger)) == (False, True)
            assert await printed(sandbox, "print('spared')") == "spared"
    finally:
        for container in filter(container_exists, (orphan, stranger)):
            docker_api().remove_container(container)


@on("docker")
async def test_an_engine_that_goes_away_and_comes_back(launcher, monkeypatch):
    async with pool_behind(proxy := EngineProxy(), monkeypatch) as pool:
        sandbox = await pool.lease()
        running = asyncio.create_task(start(sandbox, "import signal; signal.pause()"))

        proxy.cut()
        with pytest.raises(SandboxLost):
            await running
        pool.release(sandbox)
        for failure in await asyncio.gather(
            *(pool.lease() for _ in range(9)), return_exceptions=True
        ):
            assert isinstance(failure, SandboxUnavailable)

        await proxy.open()
        assert await printed(await pool.lease(), "print('back')") == "back"


@pytest.fixture
def tls(tmp_path, monkeypatch):
    docker_api()  # The tests' own client keeps the direct way.
    return as_docker_in_docker(tmp_path, monkeypatch)


@on("docker")
async def test_an_engine_behind_tls(launcher, tls, monkeypatch):
    async with pool_behind(EngineProxy(tls), monkeypatch) as pool:
        code = "print(len(await echo('x' * 5_000_000)))"
        assert await printed(await pool.lease(), code) == "5000000"


@on("docker")
async def test_a_container_has_no_endpoint_that_the_engine_could_deadlock_on(pool, launcher):
    await pool.lease()
    network = docker_api().inspect_container(launcher.links[0].container_id)["NetworkSettings"]
    assert not any(each["EndpointID"] for each in network["Networks"].values())
