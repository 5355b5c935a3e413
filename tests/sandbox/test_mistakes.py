"""Mistakes that leave a cell's return code at 0 are reported beside its output."""

import pytest

from ptc_sandbox import Stub
from tests.sandbox.support import confined, run, start

pytestmark = [pytest.mark.anyio, confined]

PRELUDE = """\
import asyncio, threading, warnings
from concurrent.futures import ThreadPoolExecutor
def fail(): raise ValueError("no rows\\nat all")
async def failing(): fail()
async def main(): await echo({})
async def leave(): asyncio.create_task(echo({}))
"""
CRASH = "ValueError: no rows"

MISTAKES = {
    "echo({})": ("echo",),
    "warnings.simplefilter('ignore'); echo({})": ("echo",),
    "rows = [echo({}) for _ in 'ab']": ("echo",),
    "main()": ("main",),
    "await leave()": ("echo",),
    "asyncio.run(leave())": ("echo",),
    "threading.Thread(target=fail).start()": (f"a thread: {CRASH}",),
    "asyncio.create_task(failing()); await echo({})": (f"a task: {CRASH}",),
    "kept = asyncio.create_task(failing()); await echo({})": (f"a task: {CRASH}",),
    "asyncio.get_running_loop().call_soon(fail); await echo({})": (f"a callback: {CRASH}",),
    "ThreadPoolExecutor().submit(fail)": (f"an executor's job: {CRASH}",),
    # None of these is a mistake.
    "print('RuntimeWarning: coroutine was never awaited', file=__import__('sys').stderr)": (),
    "later = echo({}); await later": (),
    "echo({}).close()": (),
    "task = asyncio.create_task(echo({})); await asyncio.sleep(0); task.cancel()": (),
    "await asyncio.gather(failing(), echo({}), return_exceptions=True)": (),
    "await asyncio.gather(asyncio.to_thread(fail), return_exceptions=True)": (),
    "await asyncio.wait([asyncio.create_task(main()) for _ in 'ab'], return_when='FIRST_COMPLETED')": (),  # noqa: E501
    "threading.Thread(target=exit).start()": (),
    "try: list(ThreadPoolExecutor().map(lambda _: fail(), 'abc'))\nexcept ValueError: pass": (),
}


@pytest.mark.parametrize("keep_variables", [True, False])
async def test_each_is_reported_by_its_own_cell_and_no_later_one(sandbox, keep_variables):
    found = {}
    for code in MISTAKES:
        finished = await run(sandbox, PRELUDE + code, keep_variables=keep_variables)
        assert finished.return_code == 0, finished.stderr
        found[code] = finished.unawaited + finished.crashes
    after = await run(sandbox, "rows = kept = None; import gc; gc.collect()")

    assert found == MISTAKES
    assert after.unawaited + after.crashes == ()


async def test_python_still_prints_its_own_warning(sandbox):
    finished = await run(sandbox, "get_rows({})", [Stub("get-rows")])

    assert finished.unawaited == ("get-rows",)
    assert finished.stderr == (
        "/tmp/cell1/cell.py:1: RuntimeWarning: coroutine 'get_rows' was never awaited\n"
        "  get_rows({})\n"
        "RuntimeWarning: Enable tracemalloc to get the object allocation traceback\n"
    )


async def test_calls_that_a_timeout_cuts_short_are_no_mistake(sandbox):
    await start(sandbox, "for call in [echo({}), echo({})]: await call")
    finished = await sandbox.time_out(270)

    assert finished.unawaited + finished.crashes == ()


async def test_a_call_with_anything_but_one_dict_is_noted(sandbox):
    stubs = [Stub(name, ("value",)) for name in "abcd"]
    finished = await run(sandbox, "await a({}); await b(1); await c(value=1); await d()", stubs)

    assert finished.loose_calls == ("b", "c", "d")
