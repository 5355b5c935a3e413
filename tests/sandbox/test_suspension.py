"""When code suspends, with which calls, and what happens while it waits."""

import pytest

from ptc_sandbox import Finished, Stub, StubCall, Suspended
from tests.sandbox.support import converse, printed, start

pytestmark = pytest.mark.anyio

PRELUDE = """
import asyncio, time
def ask(value):
    return echo({"value": value})
async def after(pause, value):
    await pause
    return await ask(value)
"""

# name: (code, the batches in which its calls come, what it prints)
PATTERNS = {
    "one after another": ("print(await ask(1), await ask(2))", [[1], [2]], "1 2"),
    "gather": ("print(*await asyncio.gather(ask(1), ask(2), ask(3)))", [[1, 2, 3]], "1 2 3"),
    "asyncio.run": ("print(asyncio.run(ask(1)), asyncio.run(ask(2)))", [[1], [2]], "1 2"),
    "asyncio.run beside top-level await": (
        "print(await ask(1), asyncio.run(ask(2)), await ask(3))",
        [[1], [2], [3]],
        "1 2 3",
    ),
    "chains in step": (
        "print(*await asyncio.gather(after(ask(1), 3), after(ask(2), 4)))",
        [[1, 2], [3, 4]],
        "3 4",
    ),
    "TaskGroup": (
        """
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(ask(n)) for n in (1, 2)]
        print(*(task.result() for task in tasks))
        """,
        [[1, 2]],
        "1 2",
    ),
    "wait_for": ("print(await asyncio.wait_for(ask(1), 0.2))", [[1]], "1"),
    "as_completed with an early break": (
        """
        for first in asyncio.as_completed([asyncio.create_task(ask(n)) for n in (1, 2, 3)]):
            print(await first)
            break
        """,
        [[1, 2, 3]],
        "1",
    ),
    "as_completed starts coroutines in the order given": (
        "print(*[await next for next in asyncio.as_completed(map(ask, range(40)))])",
        [[*range(40)]],
        " ".join(map(str, range(40))),
    ),
    "the sets that wait gives have one order": (
        """
        done, _ = await asyncio.wait([asyncio.create_task(ask(n)) for n in range(9)])
        print(*[task.result() for task in done])
        """,
        [[*range(9)]],
        "0 1 2 3 4 5 6 7 8",
    ),
    "a thread that outlasts the cell's last line": (
        """
        import threading
        threading.Timer(0.02, lambda: print(asyncio.run(ask(1)))).start()
        """,
        [[1]],
        "1",
    ),
    "a loop with an early break": (
        """
        for n in range(9):
            if await ask(n) == "1":
                break
        """,
        [[0], [1]],
        "",
    ),
    "a semaphore": (
        """
        two = asyncio.Semaphore(2)
        async def limited(n):
            async with two:
                await ask(n)
        await asyncio.gather(*map(limited, range(5)))
        """,
        [[0, 1], [2, 3], [4]],
        "",
    ),
    "sleep(0) keeps a batch whole": (
        "await asyncio.gather(ask(1), after(asyncio.sleep(0), 2))",
        [[1, 2]],
        "",
    ),
    "a timer is not waited for": (
        "await asyncio.gather(ask(1), after(asyncio.sleep(0.1), 2))",
        [[1], [2]],
        "",
    ),
    "a short job in a thread keeps a batch whole": (
        "await asyncio.gather(ask(1), after(asyncio.to_thread(time.sleep, 0.005), 2))",
        [[1, 2]],
        "",
    ),
    "a loop that never goes idle": (
        """
        task = asyncio.create_task(ask(1))
        while not task.done():
            await asyncio.sleep(0)
        """,
        [[1]],
        "",
    ),
    "a thread that waits for a tool": (
        """
        loop = asyncio.get_running_loop()
        print(await asyncio.to_thread(asyncio.run_coroutine_threadsafe(ask(1), loop).result))
        """,
        [[1]],
        "1",
    ),
    "a thread with a loop of its own": (
        "print(await asyncio.to_thread(asyncio.run, ask(1)))",
        [[1]],
        "1",
    ),
    "a loop that is not ours": (
        "print(asyncio.SelectorEventLoop().run_until_complete(ask(1)))",
        [[1]],
        "1",
    ),
    "a cancelled call is never sent": (
        """
        task = asyncio.create_task(ask(1))
        await asyncio.sleep(0)
        task.cancel()
        await ask(2)
        """,
        [[2]],
        "",
    ),
    "a task that nothing awaits ends with its cell": (
        "asyncio.create_task(ask(1)); await asyncio.sleep(0)",
        [],
        "",
    ),
}


@pytest.mark.parametrize(("code", "batches", "stdout"), PATTERNS.values(), ids=PATTERNS)
async def test_calls_that_wait_together_come_together(sandbox, code, batches, stdout):
    await printed(sandbox, PRELUDE)

    seen, finished = await converse(sandbox, code)

    assert (finished.stdout.strip(), finished.stderr, finished.return_code) == (stdout, "", 0)
    assert seen == batches


async def test_calls_left_unanswered_keep_waiting(sandbox):
    await printed(sandbox, PRELUDE)
    first, second = (
        await start(sandbox, "print(*await asyncio.gather(ask(1), after(ask(2), 3)))")
    ).calls

    suspended = await sandbox.resume({second.id: ""})

    third = StubCall(suspended.calls[-1].id, "echo", {"value": 3})
    assert suspended == Suspended((first, third))
    assert await sandbox.resume({}) == suspended
    assert await sandbox.resume({third.id: "c", first.id: "a"}) == Finished("a c\n", "", 0)


async def test_a_large_gather_is_one_batch(sandbox):
    await printed(sandbox, PRELUDE)
    code = "print(await asyncio.gather(*map(ask, range(20_000))) == [*map(str, range(20_000))])"

    batches, finished = await converse(sandbox, code)

    assert (batches, finished.stdout) == ([[*range(20_000)]], "True\n")


async def test_large_inputs_and_results_do_not_deadlock(sandbox):
    code = "text = 'é' * 5_000_000; print(await echo({'value': text}) == text)"
    assert await printed(sandbox, code) == "True"


async def test_only_a_suspended_cell_can_be_resumed(sandbox):
    with pytest.raises(RuntimeError, match="no cell is suspended"):
        await sandbox.resume({})
    assert await printed(sandbox, "print('unharmed')") == "unharmed"


async def test_a_new_cell_replaces_a_suspended_one(sandbox):
    await start(sandbox, "print('old'); await echo({})")
    assert await printed(sandbox, "print('new')") == "new"


TIMED_OUT = "TimeoutError: Calling tool ['look-up'] timed out (no response after 270s)."


@pytest.mark.parametrize(
    "code",
    [
        "await look_up({})",
        "asyncio.run(look_up({}))",
        "await asyncio.gather(look_up({}), look_up({}))",
        "for task in [asyncio.create_task(look_up({})) for _ in 'abc']: await task",
        "async with asyncio.TaskGroup() as g: [g.create_task(look_up({})) for _ in 'ab']",
    ],
)
async def test_an_uncaught_timeout_is_one_line_and_no_failure(sandbox, code):
    await start(sandbox, f"import asyncio\nprint('asked')\n{code}", [Stub("look-up")])
    assert await sandbox.time_out(270.0) == Finished("asked\n", TIMED_OUT, 0)


async def test_after_a_timeout_later_calls_raise_at_once_until_the_cell_ends(sandbox):
    code = """
        for _ in range(2):
            try:
                await look_up({})
            except TimeoutError as error:
                print(f"{type(error).__name__}: {error}")
    """
    await start(sandbox, code, [Stub("look-up")])

    assert await sandbox.time_out(270) == Finished(f"{TIMED_OUT}\n" * 2, "", 0)
    assert await printed(sandbox, "print(await echo({'value': 1}))") == "1"


async def test_a_timeout_of_the_codes_own_is_a_failure(sandbox):
    _, finished = await converse(sandbox, "raise TimeoutError('mine')")
    assert finished.return_code == 1
