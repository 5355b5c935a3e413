"""A cell behaves as the same code would in a script."""

import pytest

from ptc_sandbox import Finished
from tests.sandbox.support import printed, run

pytestmark = pytest.mark.anyio


async def test_output_is_captured_at_the_descriptor_and_in_order(sandbox):
    code = """
        import os, subprocess, sys
        print("één")
        subprocess.run("echo two; echo oops >&2", shell=True)
        os.write(1, b"three \\xff\\n")
        print("four", end="")
        print("again", file=sys.stderr)
    """
    assert await run(sandbox, code) == Finished("één\ntwo\nthree \ufffd\nfour", "oops\nagain\n", 0)


@pytest.mark.parametrize("first_line", ["pass", "await echo({})"])
async def test_a_traceback_has_true_lines_and_only_the_cells_frames(sandbox, first_line):
    finished = await run(sandbox, f"{first_line}\ndef half(n):\n    return n / 0\nhalf(1)")

    assert finished.return_code == 1
    assert [line for line in finished.stderr.splitlines() if line.strip(" ^~")] == [
        "Traceback (most recent call last):",
        '  File "/tmp/cell1/cell.py", line 4, in <module>',
        "    half(1)",
        '  File "/tmp/cell1/cell.py", line 3, in half',
        "    return n / 0",
        "ZeroDivisionError: division by zero",
    ]


async def test_chained_tracebacks_hide_the_runtime_too(sandbox):
    code = """
        try:
            await echo(1, 2, 3)
        except TypeError as error:
            raise ExceptionGroup("both", [error]) from error
    """
    stderr = (await run(sandbox, code)).stderr
    assert "direct cause" in stderr
    assert "ptc_runtime" not in stderr


@pytest.mark.parametrize("line", ["def (:", "return 1"])
async def test_a_syntax_error_quotes_its_line(sandbox, line):
    finished = await run(sandbox, f"print('never')\n{line}")

    assert (finished.stdout, finished.return_code) == ("", 1)
    assert finished.stderr.startswith(f'  File "/tmp/cell1/cell.py", line 2\n    {line}\n')
    assert "SyntaxError" in finished.stderr


@pytest.mark.parametrize(
    ("code", "return_code", "complaint"),
    [
        ("sys.exit()", 0, ""),
        ("sys.exit(3)", 3, ""),
        ("await echo({}); sys.exit(3)", 3, ""),
        ("sys.exit('giving up')", 1, "giving up\n"),
        ("input()", 1, "EOFError"),
        ("raise KeyboardInterrupt", 1, "KeyboardInterrupt"),
        ("raise asyncio.CancelledError", 1, "CancelledError"),
        ("await asyncio.sleep(0); raise asyncio.CancelledError", 1, "CancelledError"),
        ("raise ValueError('\\ud800')", 1, "ValueError: \\ud800"),
        ("f = lambda: f(); f()", 1, "RecursionError"),
        ("'\0'", 1, "null bytes"),
    ],
)
async def test_any_end_is_an_ordinary_result_and_keeps_variables(
    sandbox, code, return_code, complaint
):
    await printed(sandbox, "import asyncio, sys; kept = 1")

    finished = await run(sandbox, code)

    assert finished.return_code == return_code
    assert complaint in finished.stderr if complaint else not finished.stderr
    assert await printed(sandbox, "print(kept)") == "1"


@pytest.mark.parametrize(
    ("code", "return_code", "complaint"),
    [("os._exit(7)", 7, ""), ("import ctypes; ctypes.string_at(0)", 139, "Segmentation fault")],
)
async def test_a_crash_keeps_its_output_and_the_next_cell_runs(
    sandbox, code, return_code, complaint
):
    finished = await run(sandbox, f"import os; print('before'); {code}")

    assert (finished.stdout, finished.return_code) == ("before\n", return_code)
    assert complaint in finished.stderr
    assert await printed(sandbox, "print('os' in dir())") == "False"


async def test_a_fresh_interpreter_keeps_only_files(sandbox):
    await printed(sandbox, "import json; json.patched = x = 1; open('f', 'w').write('kept')")

    code = "import json; print('x' in dir(), hasattr(json, 'patched'), open('f').read())"
    assert await printed(sandbox, code) == "True True kept"
    assert await printed(sandbox, code, keep_variables=False) == "False False kept"


async def test_a_cell_is_the_main_module(sandbox):
    code = """
        import inspect, multiprocessing
        def square(n):
            return n * n
        if __name__ == "__main__":
            with multiprocessing.get_context("fork").Pool(2) as workers:
                print(workers.map(square, [2, 3]), inspect.getsource(square).split()[1])
    """
    assert await printed(sandbox, code) == "[4, 9] square(n):"


async def test_a_forked_child_that_reaches_the_end_does_not_end_the_cell(sandbox):
    code = """
        import os
        if pid := os.fork():
            print("child gave", os.waitpid(pid, 0)[1])
    """
    assert await printed(sandbox, code) == "child gave 0"


async def test_a_module_that_a_command_wrote_can_be_imported(sandbox):
    assert "ModuleNotFoundError" in (await run(sandbox, "import helper")).stderr
    await sandbox.run_bash("echo 'answer = 42' > helper.py")

    assert await printed(sandbox, "import helper; print(helper.answer)") == "42"


async def test_a_loop_of_the_codes_own_may_be_closed(sandbox):
    code = """
        import asyncio
        loop = asyncio.get_event_loop()
        print(loop.run_until_complete(echo({"value": 1})))
        loop.close()
    """
    assert await printed(sandbox, code) == "1"
    assert await printed(sandbox, "print(await echo({'value': 2}))") == "2"
