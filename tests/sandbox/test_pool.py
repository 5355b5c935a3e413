"""Leasing, reuse and shutdown."""

import asyncio
from pathlib import Path

import pytest

from ptc_sandbox import Pool, PoolFull, SandboxLost, SandboxUnavailable
from tests.sandbox.support import confined, eventually, on, printed, start

pytestmark = pytest.mark.anyio


async def leave_running(sandbox):
    """Start an endless cell, and return its task once the request is on its way."""
    running = asyncio.create_task(start(sandbox, "while True: pass"))
    await asyncio.sleep(0)
    return running


async def test_a_sandbox_released_in_any_state_is_reused(pool, launcher):
    idle = await pool.lease()
    pool.release(idle)

    suspended = await pool.lease()
    await start(suspended, "print('unseen'); await echo({})")
    pool.release(suspended)

    busy = await pool.lease()
    running = await leave_running(busy)
    pool.release(busy)
    with pytest.raises(SandboxLost, match="released"):
        await running

    assert await printed(await pool.lease(), "print('clean')") == "clean"
    assert len(launcher.links) == 1


async def test_a_released_handle_cannot_touch_the_next_lease(pool):
    old = await pool.lease()
    pool.release(old)
    new = await pool.lease()
    await printed(new, "x = 1")

    pool.release(old)
    with pytest.raises(SandboxLost):
        await start(old, "x = 2")

    assert await printed(new, "print(x)") == "1"


async def test_a_cancelled_operation_does_not_confuse_the_next(sandbox):
    (await leave_running(sandbox)).cancel()
    assert await printed(sandbox, "print('next')") == "next"


async def test_one_slow_execution_delays_no_other(sandbox, shared_pool):
    running = await leave_running(sandbox)
    other = await shared_pool.lease()

    assert await printed(other, "print('quick')") == "quick"
    assert not running.done()
    running.cancel()
    shared_pool.release(other)


async def test_warming_starts_one_spare_which_the_next_lease_gets(pool, launcher):
    pool.warm()
    pool.warm()
    await eventually(lambda: launcher.links)
    await pool.lease()

    assert len(launcher.links) == 1


@on("unconfined")
async def test_a_full_pool_refuses_at_once_and_recovers(launcher):
    async with Pool(launcher, max_live=2) as pool:
        first, _, third = await asyncio.gather(
            pool.lease(), pool.lease(), pool.lease(), return_exceptions=True
        )
        assert isinstance(third, PoolFull)

        pool.release(first)
        assert await printed(await pool.lease(), "print('room')") == "room"


@on("unconfined")
async def test_spares_are_bounded(launcher):
    async with Pool(launcher, max_spares=1) as pool:
        for sandbox in await asyncio.gather(*(pool.lease() for _ in range(3))):
            pool.release(sandbox)
        await eventually(lambda: len(launcher.survivors()) == 1)

        await pool.lease()
        assert len(launcher.links) == 3


@on("unconfined")
async def test_a_cancelled_lease_takes_no_place_and_wastes_no_sandbox(launcher):
    async with Pool(launcher, max_live=1) as pool:
        for steps in range(1, 30):
            leasing = asyncio.create_task(pool.lease())
            for _ in range(steps):
                await asyncio.sleep(0)
            if leasing.cancel():
                await asyncio.wait([leasing])
            else:
                pool.release(leasing.result())
            pool.release(await pool.lease())

    assert len(launcher.links) == 1


async def test_closing_leaves_nothing_whatever_was_going_on(launcher):
    pool = Pool(launcher)
    busy, scrubbing = await asyncio.gather(pool.lease(), pool.lease())
    running = await leave_running(busy)
    starting = asyncio.create_task(pool.lease())
    await asyncio.sleep(0)
    pool.release(scrubbing)

    await pool.aclose()

    assert len(launcher.links) == 3
    assert not launcher.survivors()
    with pytest.raises(SandboxLost):
        await running
    for lease in (starting, pool.lease()):
        with pytest.raises(SandboxUnavailable, match="closed"):
            await lease


async def test_concurrent_conversations_never_cross(pool, launcher):
    async def converse_often(worker):
        for turn in range(25):
            sandbox = await pool.lease()
            code = f"assert 'seen' not in dir(); seen = await echo('{worker}/{turn}'); print(seen)"
            assert await printed(sandbox, code) == f"{worker}/{turn}"
            pool.release(sandbox)

    await asyncio.gather(*map(converse_often, range(4)))
    assert len(launcher.links) <= 4


@on("local")
async def test_reuse_leaks_no_descriptor(pool):
    async def use_a_sandbox():
        sandbox = await pool.lease()
        await sandbox.run_bash("true")
        for _ in range(2):
            await printed(sandbox, "pass", keep_variables=False)
        pool.release(sandbox)

    # The supervisor hides its descriptors, but not the size of the table that holds them.
    async def table_size():
        sandbox = await pool.lease()
        finished = await sandbox.run_bash("grep FDSize /proc/1/status")
        pool.release(sandbox)
        return finished.stdout.split()[1]

    in_the_supervisor, on_the_host = await table_size(), open_descriptors()
    for _ in range(int(in_the_supervisor)):
        await use_a_sandbox()

    assert await table_size() == in_the_supervisor
    assert open_descriptors() <= on_the_host


@confined
async def test_a_closed_pool_holds_no_descriptor(launcher):
    counts = []
    for _ in range(2):  # The first time, the event loop opens one of its own.
        async with Pool(launcher) as pool:
            await pool.lease()
        counts.append(open_descriptors())

    assert counts[1] <= counts[0]


def open_descriptors():
    return len([*Path("/dev/fd").iterdir()])
