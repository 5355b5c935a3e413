"""Whatever code does, the result is prompt and ordinary, and the sandbox carries on."""

import asyncio
import errno
from dataclasses import replace

import pytest

from ptc_sandbox import Finished, Pool
from tests.sandbox.support import (
    LIMITS,
    MIB,
    confined,
    converse,
    launcher_for,
    on,
    printed,
    run,
    start,
)

pytestmark = pytest.mark.anyio

SHORT_LIMIT = 0.4


@pytest.fixture(scope="module")
async def impatient_pool(kind):
    async with Pool(launcher_for(kind, replace(LIMITS, cell_seconds=SHORT_LIMIT))) as pool:
        yield pool


@pytest.fixture
async def impatient(impatient_pool):
    sandbox = await impatient_pool.lease()
    yield sandbox
    impatient_pool.release(sandbox)


async def assert_carries_on(sandbox):
    assert await printed(sandbox, "print(await echo({'value': 'fine'}))") == "fine"
    assert await sandbox.run_bash("echo fine") == Finished("fine\n", "", 0)


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)",
        "import time\nwhile True: time.sleep(0.1); await echo({})",
    ],
)
async def test_an_endless_cell_ends_at_the_limit(impatient, code):
    finished = await run(impatient, f"print('started')\n{code}")

    assert (finished.stdout, finished.return_code, finished.timed_out) == ("started\n", 137, True)
    assert "detection_timeout" in finished.stderr
    await assert_carries_on(impatient)


async def test_an_endless_command_does_not_cost_the_variables(impatient):
    await printed(impatient, "kept = 1")

    finished = await impatient.run_bash("mkfifo held; sleep 100 <> held & sleep 100")

    assert finished.timed_out
    reach_the_job = "import os; os.open('held', os.O_WRONLY | os.O_NONBLOCK)"
    assert f"[Errno {errno.ENXIO}]" in (await run(impatient, reach_the_job)).stderr
    assert await printed(impatient, "print(kept)") == "1"


async def test_time_suspended_counts_for_neither_the_limit_nor_the_codes_timers(impatient):
    code = f"""
        import asyncio
        async with asyncio.timeout({SHORT_LIMIT}):
            print(await echo({{}}))
            await asyncio.sleep(0.001)
    """
    (call,) = (await start(impatient, code)).calls
    await asyncio.sleep(SHORT_LIMIT * 1.25)

    assert await impatient.resume({call.id: "late"}) == Finished("late\n", "", 0)


@pytest.mark.parametrize("pause", ["suspended", "between cells"])
async def test_nothing_runs_unless_an_execution_does(sandbox, pause):
    ticking = """
        import os, threading, time
        def tick(name):
            with open(name, "w", buffering=1) as file:
                while True:
                    print(time.time(), file=file)
                    time.sleep(0.002)
        def longest_gap(name):
            now = time.time()
            while (ticks := [*map(float, open(name))] or [0])[-1] < now:
                pass
            return max(b - a for a, b in zip([ticks[0], *ticks], ticks))
        open("process", "w"), open("thread", "w")
        if os.fork() == 0:
            tick("process")
        threading.Thread(target=tick, args=["thread"], daemon=True).start()
        longest_gap("process"), longest_gap("thread")
    """
    await printed(sandbox, ticking)
    if pause == "suspended":
        (call,) = (await start(sandbox, "await echo({})")).calls
    await asyncio.sleep(0.2)
    if pause == "suspended":
        await sandbox.resume({call.id: ""})

    assert (
        float(await printed(sandbox, "print(min(map(longest_gap, ['process', 'thread'])))")) > 0.1
    )


@pytest.mark.parametrize("flood", ["print('x' * 9999)", "os.write(2, bytes(9999))"])
async def test_a_flood_of_output_is_cut_off(sandbox, flood):
    finished = await run(sandbox, f"import os\nwhile True: {flood}")

    assert finished.return_code != 0
    assert not finished.timed_out
    assert finished.stderr.endswith(f"Output was cut off after {LIMITS.output_bytes} bytes.\n")
    assert 0 < len(finished.stdout + finished.stderr) - LIMITS.output_bytes < 100
    await assert_carries_on(sandbox)


@confined
async def test_one_greedy_process_gets_a_memory_error(sandbox):
    finished = await run(sandbox, f"hog = bytearray({LIMITS.memory_bytes})")

    assert finished.stderr.endswith("MemoryError\n")
    await assert_carries_on(sandbox)


@on("docker")
async def test_many_small_hogs_are_killed_before_the_supervisor(kind):
    code = """
        import subprocess
        hogs = [
            subprocess.Popen(
                ["dd", "if=/dev/zero", "bs=4M", "count=1"], stdout=subprocess.PIPE
            )
            for _ in range(40)
        ]
        for hog in hogs:
            hog.stdout.read(1)
        raise SystemExit(137 if any(hog.poll() == -9 for hog in hogs) else 0)
    """
    async with Pool(launcher_for(kind, replace(LIMITS, memory_bytes=96 << 20))) as pool:
        sandbox = await pool.lease()
        assert (await run(sandbox, code)).return_code == 137
        assert (await sandbox.run_bash("cat /proc/self/oom_score_adj")).stdout == "1000\n"


HOARDS = {
    "private memory": "hoard = bytearray(b'x') * size",
    "shared memory": "hoard = mmap.mmap(-1, size); hoard[::4096] = b'x' * (size // 4096)",
    "memory files": "os.write(ctypes.CDLL(None).memfd_create(b'hoard', 0), bytes(size))",
    "files": "open(f'{folders[n % 4]}/{n}', 'wb').write(bytes(size))",
}


@pytest.fixture(scope="module")
async def small_pool(kind):
    async with Pool(launcher_for(kind, replace(LIMITS, memory_bytes=96 * MIB))) as pool:
        yield pool


@confined
@pytest.mark.parametrize("hoard", HOARDS.values(), ids=HOARDS)
async def test_memory_is_limited_in_total(small_pool, hoard):
    code = f"""
        import ctypes, mmap, os, signal
        size, folders = 8 << 20, ["/tmp", "/files", "/workspace", "/dev/shm"]
        for n in range(14):
            if (pid := os.fork()) == 0:
                {hoard}
                os.kill(os.getpid(), signal.SIGSTOP)
            if os.waitpid(pid, os.WUNTRACED)[1] == signal.SIGKILL:
                raise SystemExit(137)  # A cgroup was quicker than the supervisor.
        os.wait()
        raise SystemExit(137)
    """
    sandbox = await small_pool.lease()
    finished = await run(sandbox, code)
    small_pool.release(sandbox)

    assert (finished.return_code, finished.timed_out) == (137, False)
    await assert_carries_on(sandbox := await small_pool.lease())
    small_pool.release(sandbox)


@confined
async def test_memory_that_forks_share_counts_once(small_pool):
    code = """
        import mmap, os, signal, time
        private, shared = bytearray(b"x") * (20 << 20), mmap.mmap(-1, 20 << 20)
        shared[:] = private
        for _ in range(8):
            if os.fork() == 0:
                shared.find(b"y", 0), signal.pause()
        time.sleep(0.2)
    """
    sandbox = await small_pool.lease()
    assert await printed(sandbox, code) == ""
    small_pool.release(sandbox)


@confined
async def test_runaway_process_creation_stops_at_the_limit(sandbox):
    code = f"""
        import os, signal
        for count in range({2 * LIMITS.processes}):
            if os.fork() == 0:
                signal.pause()
    """
    finished = await run(sandbox, code)

    assert "BlockingIOError" in finished.stderr
    assert int(await printed(sandbox, "print(count)")) < LIMITS.processes
    assert await sandbox.run_bash("echo still") == Finished("still\n", "", 0)


@confined
async def test_a_tree_of_busy_processes_is_killed_whole(impatient):
    code = """
        import contextlib, os
        for _ in range(7):
            with contextlib.suppress(OSError):
                os.fork() or os.setsid()
        while True:
            pass
    """
    assert (await run(impatient, code)).timed_out
    count = "import os; print(sum(name.isdigit() for name in os.listdir('/proc')))"
    assert await printed(impatient, count) == "3"  # With the supervisor and the template.


@confined
async def test_finished_orphans_do_not_use_up_the_process_limit(sandbox):
    command = f"for n in $(seq {3 * LIMITS.processes}); do (true &) | cat; done; echo $n"
    assert await sandbox.run_bash(command) == Finished(f"{3 * LIMITS.processes}\n", "", 0)


@confined
@pytest.mark.parametrize("size", [0, 1 << 20], ids=["files", "bytes"])
@pytest.mark.parametrize("folder", ["/tmp", "/files", "/workspace", "/dev/shm"])
async def test_a_full_disk_is_an_error_in_the_code(sandbox, folder, size):
    code = f"""
        for n in range({100 if size else 30_000}):
            with open(f"{folder}/{{n}}", "wb") as file:
                file.write(bytes({size}))
    """
    assert "No space left on device" in (await run(sandbox, code)).stderr
    await assert_carries_on(sandbox)


@confined
async def test_the_supervisor_cannot_be_signalled_or_reached_into(sandbox):
    code = """
        import os, signal
        for number in signal.valid_signals():
            os.kill(1, number)
        for path in ("/proc/1/mem", "/proc/1/fd/0", "/proc/1/fd/1", "/proc/1/oom_score_adj"):
            try:
                os.open(path, os.O_RDWR)
            except PermissionError:
                print("refused", end=" ")
    """
    assert await printed(sandbox, code) == "refused " * 4
    await assert_carries_on(sandbox)


@confined
@pytest.mark.parametrize("target", ["os.getppid()", "-1"], ids=["parent", "all"])
@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP", "SIGINT", "SIGTERM"])
async def test_signalling_its_parent_harms_no_cell(sandbox, target, name):
    await printed(sandbox, f"import os, signal; kept = 5; os.kill({target}, signal.{name})")

    assert await run(sandbox, "os._exit(kept)") == Finished("", "", 5)
    await assert_carries_on(sandbox)


async def test_an_interrupt_reaches_the_cell(sandbox):
    finished = await run(sandbox, "import signal; signal.raise_signal(signal.SIGINT)")
    assert finished.stderr.endswith("KeyboardInterrupt\n")


async def test_killing_its_own_process_group_ends_only_the_cell(sandbox):
    assert (await run(sandbox, "import os; os.kill(0, 9)")).return_code == 137
    await assert_carries_on(sandbox)


async def test_a_death_is_noticed_though_a_child_holds_the_channel(sandbox):
    finished = await run(sandbox, "import os, signal\nos._exit(5) if os.fork() else signal.pause()")
    assert finished == Finished("", "", 5)


async def test_a_background_job_does_not_hold_up_its_command_and_lives_on(sandbox):
    await sandbox.run_bash("mkfifo in out; (cat in > out) &")
    assert (await sandbox.run_bash("echo alive > in & cat out")).stdout == "alive\n"


@pytest.mark.parametrize(
    ("code", "return_code"),
    [
        ("os.close(0); os.close(1); os.close(2)", 0),
        ("sys.stdout.close(); sys.stderr = None", 0),
        ("os.closerange(3, 1024)", 0),
        ("os.closerange(0, 1024); 1 / 0", 1),
        ("os.close(3); await echo({})", 1),
    ],
)
async def test_closed_descriptors_harm_no_later_cell(sandbox, code, return_code):
    finished = await run(sandbox, f"import os, sys; print('before'); {code}")

    assert (finished.stdout, finished.return_code) == ("before\n", return_code)
    await assert_carries_on(sandbox)


FORGERY = """
import gc, os, signal
from ptc_runtime.channel import InterpreterEnd
from ptc_runtime.protocol import Frame, Op
gc.unfreeze()
(channel,) = [each for each in gc.get_objects() if isinstance(each, InterpreterEnd)]
"""


@pytest.mark.parametrize(
    "junk",
    [
        "os.write(3, b'x')",
        "os.write(3, Frame(Op.SUSPENDED, 0).encode()[:9] + b'\\xff' * 8)",
        "os.write(3, Frame(Op.FINISHED, 0).encode())",
        "channel.answer(Op.READY, b'{}')",
        "channel.answer(Op.FINISHED, b'[]')",
        "channel.answer(Op.SUSPENDED, b'[' * 100_000)",
        """channel.answer(Op.SUSPENDED, b'{"calls": []}')""",
        """channel.answer(Op.SUSPENDED, b'{"calls": [[1, "not_a_stub", {}]]}')""",
        """channel.answer(Op.SUSPENDED, b'{"calls": [[1, "echo", {"a": NaN}]]}')""",
    ],
)
async def test_junk_on_the_channel_kills_only_the_cell(sandbox, junk):
    batches, finished = await converse(sandbox, f"{FORGERY}\n{junk}\nsignal.pause()")

    assert (batches, finished.return_code) == ([], 137)
    assert "wrote to the sandbox's channel" in finished.stderr
    await assert_carries_on(sandbox)


async def test_a_forged_call_cannot_outlast_a_timeout(sandbox):
    forged = """channel.answer(Op.SUSPENDED, b'{"calls": [[1, "echo", {}]]}')"""
    await start(sandbox, f"{FORGERY}\nwhile True: {forged}; channel.receive()")

    assert (await sandbox.time_out(270)).return_code == 137
