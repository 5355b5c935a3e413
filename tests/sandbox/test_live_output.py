"""Output reaches a callback while its execution is still going on."""

import asyncio
from dataclasses import replace

import pytest

from ptc_runtime.protocol import LIVE_OUTPUT_BYTES
from ptc_sandbox import Finished, Pool
from tests.sandbox.support import LIMITS, MIB, eventually, launcher_for, on, printed, start

pytestmark = pytest.mark.anyio


class Heard(dict):
    def __call__(self, stream, text):
        self[stream] = self.get(stream, "") + text


@pytest.mark.parametrize("language", ["python", "bash"])
async def test_output_is_heard_while_the_execution_runs(sandbox, language):
    heard = Heard()
    if language == "python":
        code = "import os, signal; print('één'); os.write(2, b'two'); signal.pause()"
        running = asyncio.create_task(start(sandbox, code, on_output=heard))
    else:
        command = "echo één; printf two >&2; sleep 100"
        running = asyncio.create_task(sandbox.run_bash(command, on_output=heard))

    await eventually(lambda: heard == {"stdout": "één\n", "stderr": "two"})

    assert running.cancel()


async def test_output_is_heard_before_each_suspension_and_the_result_is_whole(sandbox):
    code = r"""
        import os
        print("asking", end="")
        await echo({})
        os.write(1, b" caf\xc3")
        await echo({})
        os.write(1, b"\xa9")
        await echo({})
        print("!")
    """
    outcome = await start(sandbox, code, on_output=(heard := Heard()))

    for so_far in ("asking", "asking caf", "asking café"):
        assert heard == {"stdout": so_far}
        outcome = await sandbox.resume({outcome.calls[0].id: ""})
    assert outcome == Finished("asking café!\n", "", 0)


async def test_a_callback_hears_only_its_own_execution(sandbox):
    await start(sandbox, "print('first'); await echo({})", on_output=(first := Heard()))
    await start(sandbox, "print('unheard'); await echo({})")
    await start(sandbox, "print('last'); await echo({})", on_output=(last := Heard()))

    assert (first, last) == ({"stdout": "first\n"}, {"stdout": "last\n"})


@on("unconfined")
async def test_live_output_is_bounded(kind):
    async with Pool(launcher_for(kind, replace(LIMITS, output_bytes=4 * MIB))) as pool:
        sandbox, heard = await pool.lease(), Heard()
        code = f"print('x' * {3 * MIB}); await echo({{}})"
        (call,) = (await start(sandbox, code, on_output=heard)).calls
        finished = await sandbox.resume({call.id: ""})

    assert (len(heard["stdout"]), len(finished.stdout)) == (LIVE_OUTPUT_BYTES, 3 * MIB + 1)


@on("unconfined")
async def test_a_callback_that_raises_is_reported_and_harms_nothing(sandbox):
    reports, loop = [], asyncio.get_running_loop()
    handler = loop.get_exception_handler()
    loop.set_exception_handler(lambda _, context: reports.append(context["exception"]))
    try:
        assert await printed(sandbox, "print(1); await echo({})", on_output=lambda *_: 1 / 0) == "1"
    finally:
        loop.set_exception_handler(handler)

    assert {type(report) for report in reports} == {ZeroDivisionError}


async def test_a_background_jobs_output_turns_up_in_no_later_result(sandbox):
    job = "cat go; head -c 200000 /dev/zero; echo late >&2; echo > done"
    await sandbox.run_bash(f"mkfifo go done; for n in 1 2; do {job}; done &")

    assert await sandbox.run_bash("echo > go; read < done") == Finished("", "", 0)
    assert await printed(sandbox, "open('go', 'w').close(); open('done').read()") == ""

    await printed(sandbox, f"import subprocess; job = subprocess.Popen({job!r}, shell=True)")
    assert await sandbox.run_bash("echo > go; read < done") == Finished("", "", 0)
    assert await printed(sandbox, "pass") == ""

    await printed(sandbox, f"job = subprocess.Popen({job!r}, shell=True)")
    assert await printed(sandbox, "open('go', 'w').close(); open('done').read()") == ""
