"""A cell ends as a script would, and yet the next cell can use what it left in variables."""

import bz2
import gzip
import io
import lzma
import tarfile
import textwrap
import zipfile

import pytest

from ptc_sandbox import Finished
from tests.sandbox.support import confined, on, printed, read, run

pytestmark = pytest.mark.anyio

either_mode = pytest.mark.parametrize("keep", [True, False], ids=["kept", "not kept"])

PRELUDE = """
import asyncio, atexit, bz2, ctypes, gzip, logging.handlers, lzma, multiprocessing, os, signal
import sys, tarfile, threading, time, warnings, zipfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
warnings.filterwarnings("ignore", ".*multi-threaded")
path, text = os.environ["OUTPUT_DIR"] + "/out", "a line\\n" * 3000
def late(word="late"):
    time.sleep(0.03)
    print(word)
"""


def script(code):
    return PRELUDE + textwrap.dedent(code)


def unzip(data):
    return zipfile.ZipFile(io.BytesIO(data)).read("a")


def untar(data):
    with tarfile.open(fileobj=io.BytesIO(gzip.decompress(data))) as archive:
        return archive.extractfile("a").read()


LEFT_OPEN = {
    "text": ("f = open(path, 'w'); f.writelines(text.splitlines(True))", bytes),
    "in an object": ("held = [{1: open(path, 'w', 1 << 20)}]; held[0][1].write(text)", bytes),
    "after an error": ("f = open(path, 'w', 1 << 20); f.write(text); 1 / 0", bytes),
    "gzip": ("f = gzip.open(path, 'wt'); f.write(text)", gzip.decompress),
    "gzip over a file": (
        "f = gzip.GzipFile(fileobj=(raw := open(path, 'wb'))); f.write(text.encode())",
        gzip.decompress,
    ),
    "bz2": ("f = bz2.open(path, 'wt'); f.write(text)", bz2.decompress),
    "xz": ("f = lzma.open(path, 'wt'); f.write(text)", lzma.decompress),
    "zip": ("f = zipfile.ZipFile(path, 'w'); f.writestr('a', text)", unzip),
    "tar": ("open('a', 'w').write(text); f = tarfile.open(path, 'w:gz'); f.add('a')", untar),
    "a buffered log": (
        """
        handler = logging.handlers.MemoryHandler(9, target=logging.FileHandler(path))
        logging.root.addHandler(handler)
        logging.warning(text[:-1])
        """,
        bytes,
    ),
}


@confined
@either_mode
@pytest.mark.parametrize(("code", "unpack"), LEFT_OPEN.values(), ids=LEFT_OPEN)
async def test_a_file_left_open_is_whole(sandbox, keep, code, unpack):
    (file,) = (await run(sandbox, script(code), keep_variables=keep)).files
    assert unpack(await read(sandbox, file.path)) == b"a line\n" * 3000


LATE_OUTPUT = {
    "a thread": "threading.Thread(target=late).start()",
    "a thread's thread": "threading.Timer(0.01, threading.Thread(target=late).start).start()",
    "a thread pool": "(pool := ThreadPoolExecutor(1)).submit(time.sleep, 0.01); pool.submit(late)",
    "a process pool": "pool = ProcessPoolExecutor(1); pool.submit(late)",
    "to_thread": "asyncio.create_task(asyncio.to_thread(late)); await asyncio.sleep(0)",
    "a process": "multiprocessing.Process(target=late).start()",
    "atexit": "atexit.register(late); atexit.unregister(atexit.register(lambda: print('no')))",
    "C": "ctypes.CDLL(None).puts(b'late')",
    "another stdout": "out = open(1, 'w', closefd=False); out.write('late\\n')",
}


@confined
@either_mode
@pytest.mark.parametrize("code", LATE_OUTPUT.values(), ids=LATE_OUTPUT)
async def test_work_that_python_waits_for_ends_with_its_cell(sandbox, keep, code):
    assert await printed(sandbox, script(code), keep_variables=keep) == "late"
    assert await printed(sandbox, "pass") == ""


@on("local")
@pytest.mark.timeout(600)  # The first run on a machine installs it.
async def test_what_joblibs_workers_print_ends_with_each_cell(sandbox):
    code = "import joblib; joblib.Parallel(2)([joblib.delayed(print)('late')])"
    assert [await printed(sandbox, code) for _ in range(2)] == ["late", "late"]


async def test_the_end_keeps_pythons_order(sandbox):
    code = """
        sys.stdout = sys.stderr
        atexit.register(print, "registered first")
        atexit.register(lambda: 1 / 0)
        threading.Thread(target=late).start()
        sys.exit("the end")
    """
    finished = await run(sandbox, script(code))

    assert finished.return_code == 1
    assert finished.stderr.startswith("the end\nlate\nException ignored in atexit callback")
    assert finished.stderr.endswith("ZeroDivisionError: division by zero\nregistered first\n")


@either_mode
async def test_daemons_and_alarms_neither_delay_a_cell_nor_reach_the_next(sandbox, keep):
    code = """
        def chatter():
            while not os.path.exists("go"):
                time.sleep(0.002)
            print("from beyond")
        threading.Thread(target=chatter, daemon=True).start()
        multiprocessing.Process(target=chatter, daemon=True).start()
        signal.alarm(60)
    """
    assert await printed(sandbox, script(code), keep_variables=keep) == ""
    assert await printed(sandbox, script("open('go', 'w'); late(signal.alarm(0))")) == "0"


async def test_what_variables_hold_still_works_in_the_next_cell(sandbox):
    code = """
        import multiprocessing.pool, tempfile
        shared = multiprocessing.Manager().list([1])
        executors = ProcessPoolExecutor(1), ThreadPoolExecutor(1)
        pools = multiprocessing.Pool(1), multiprocessing.pool.ThreadPool(1)
        [executor.submit(abs, 0) for executor in executors]
        folder, files = tempfile.TemporaryDirectory(), [open("a", "w"), gzip.open("b", "wt")]
    """
    await printed(sandbox, script(code))

    code = """
        [executor.submit(print, "executor").result() for executor in executors]
        [pool.apply(print, ["pool"]) for pool in pools]
        print(shared[0], os.path.isdir(folder.name), [file.write("x") for file in files])
    """
    assert await printed(sandbox, code) == "executor\nexecutor\npool\npool\n1 True [1, 1]"


async def test_an_interpreter_that_is_not_kept_ends_for_good(sandbox):
    code = """
        import tempfile
        class Noisy:
            def __del__(self):
                print(text[:6], end="")
        noisy, folder, packed = Noisy(), tempfile.TemporaryDirectory(dir="."), gzip.open("z", "wt")
        packed.write("whole")
    """
    assert await printed(sandbox, script(code), keep_variables=False) == "a line"

    code = "import gzip, os; print(os.listdir(), gzip.open('z').read(), 'noisy' in dir())"
    assert await printed(sandbox, code) == "['z'] b'whole' False"


async def test_an_excepthook_reports_the_error(sandbox):
    code = "import sys; sys.excepthook = lambda kind, *_: print(kind.__name__); 1 / 0"
    assert await run(sandbox, code) == Finished("ZeroDivisionError\n", "", 1)


async def test_a_cells_file_exists(sandbox):
    code = "import sys; print(open(__file__).read(), sys.argv == [__file__])  # é"
    assert await printed(sandbox, code) == f"{code} True"


async def test_children_are_forked_by_default_as_in_the_real_container(sandbox):
    code = "import multiprocessing; print(multiprocessing.get_start_method())"
    assert await printed(sandbox, code) == "fork"


@confined
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
async def test_a_child_that_is_not_forked_finds_what_cells_define(sandbox, method):
    first = f"""
        import multiprocessing, os
        FACTOR = 3
        def triple(n):
            return n * FACTOR
        def in_a_child(function, argument):
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                return pool.apply(function, [argument])
        if __name__ == "__main__":
            print(in_a_child(triple, 1))
    """
    second = """
        number = int(await echo({"value": 2}))
        def describe(n):
            return triple(n), os.environ["OUTPUT_DIR"]
        if __name__ == "__main__":
            print(in_a_child(describe, number) == (6, os.environ["OUTPUT_DIR"]))
    """
    assert await printed(sandbox, first) == "3"
    assert await printed(sandbox, second) == "True"
