"""Commands, and moving files in and out."""

import random

import pytest

from ptc_runtime.protocol import CHUNK_BYTES
from ptc_sandbox import FileProblem, Finished
from tests.sandbox.support import LIMITS, confined, printed, read, run

pytestmark = pytest.mark.anyio


async def test_a_command_gives_its_output_and_status(sandbox):
    finished = await sandbox.run_bash("cat; yes | head -1; echo no > /dev/stderr; exit 4")
    assert finished == Finished("y\n", "no\n", 4)


async def test_a_command_may_be_longer_than_an_argument_can(sandbox):
    finished = await sandbox.run_bash(f"wc -c <<END\n{'x' * 300_000}\nEND")
    assert finished.stdout.strip() == "300001"


async def test_python_bash_and_the_host_share_files(sandbox):
    assert await sandbox.write_file("new/folder/f", [b"host ", b"wrote "]) is False
    await printed(sandbox, "with open('new/folder/f', 'a') as f: f.write('python ')")
    await sandbox.run_bash("""python3 -c 'print("bash")' >> new/folder/f""")
    assert await read(sandbox, "new/folder/f") == b"host wrote python bash\n"

    assert await sandbox.write_file("new/folder/f", []) is True
    assert await read(sandbox, "new/folder/f") == b""


@pytest.mark.parametrize("filename", ["a b.csv", "../../a b.csv", "/a b.csv"])
async def test_an_input_lands_in_the_input_folder(sandbox, filename):
    await sandbox.put_input(filename, [b"1,2"])

    assert (await sandbox.run_bash('cat "$INPUT_DIR/a b.csv"')).stdout == "1,2"
    assert await read(sandbox, "$INPUT_DIR/a b.csv") == b"1,2"


@pytest.mark.parametrize("size", [CHUNK_BYTES, 3 * CHUNK_BYTES + 1])
async def test_large_files_stream_in_bounded_chunks(sandbox, size):
    data = random.Random(size).randbytes(size)
    await sandbox.write_file("big", [data[:7], b"", data[7:]])

    chunks = [chunk async for chunk in sandbox.read_file("big")]

    assert b"".join(chunks) == data
    assert max(map(len, chunks)) == CHUNK_BYTES


async def test_a_read_may_be_abandoned(sandbox):
    await sandbox.write_file("big", [bytes(2 * CHUNK_BYTES)])
    await anext(sandbox.read_file("big"))
    assert await printed(sandbox, "print('next')") == "next"


async def test_each_execution_lists_its_own_regular_outputs(sandbox):
    first = await sandbox.run_bash(
        "cd $OUTPUT_DIR; echo hi > b; : > a; mkdir d; : > d/deep; ln -s b link; mkfifo pipe"
    )
    second = await run(
        sandbox,
        """
        import os, pathlib
        await echo({})
        pathlib.Path(os.environ["OUTPUT_DIR"], "c").write_text("python")
        """,
    )

    assert [(file.name, file.size) for file in first.files] == [("a", 0), ("b", 3)]
    assert [await read(sandbox, file.path) for file in second.files] == [b"python"]


@confined
async def test_an_output_with_an_odd_name_is_safe_to_show_and_can_be_read(sandbox):
    (file,) = (await sandbox.run_bash(r"echo hi > $OUTPUT_DIR/$'a\xff\n.txt'")).files

    assert file.name == "a\ufffd\ufffd.txt"
    assert await read(sandbox, file.path) == b"hi\n"


async def test_documents_written_outside_the_output_folder_are_named_once(sandbox):
    await sandbox.write_file("given.csv", [b"a,b"])
    first = await sandbox.run_bash(
        "mkdir $OUTPUT_DIR/d .cache; touch a.png notes.txt .cache/b.png $TMPDIR/c.pdf "
        "$OUTPUT_DIR/returned.png $OUTPUT_DIR/d/deep.svg"
    )
    names = {path.rpartition("/")[2] for path in first.stray_files}
    assert names == {"a.png", "c.pdf", "deep.svg"}
    assert (await sandbox.run_bash("cat a.png")).stray_files == ()


async def test_an_output_folder_swapped_for_a_link_lists_nothing(sandbox):
    finished = await sandbox.run_bash(": > f; rmdir $OUTPUT_DIR; ln -s $PWD $OUTPUT_DIR")
    assert finished == Finished("", "", 0, files=())


@pytest.mark.parametrize(
    ("path", "reading", "writing"),
    [
        ("file/below", "not_found", "other"),
        ("folder", "is_directory", "is_directory"),
        ("pipe", "other", "other"),
        ("/dev/zero", "other", "other"),
        ("loop", "other", "other"),
        ("nul\0", "other", "other"),
    ],
)
async def test_only_regular_files_are_read_or_written(sandbox, path, reading, writing):
    await sandbox.run_bash(": > file; mkdir folder; mkfifo pipe; ln -s loop loop")

    with pytest.raises(FileProblem) as read_problem:
        await read(sandbox, path)
    with pytest.raises(FileProblem) as write_problem:
        await sandbox.write_file(path, [b"x"])

    assert (read_problem.value.kind, write_problem.value.kind) == (reading, writing)


async def test_a_file_that_does_not_fit_is_not_left_in_part(sandbox):
    with pytest.raises(FileProblem) as problem:
        await sandbox.write_file("huge", [bytes(LIMITS.disk_bytes), b"!"])
    assert problem.value.kind == "too_large"

    with pytest.raises(FileProblem, match="No such file or directory: huge"):
        await read(sandbox, "huge")


@confined
async def test_a_link_reaches_neither_the_host_nor_the_supervisor(sandbox, tmp_path):
    (secret := tmp_path / "secret").write_text("host")
    await sandbox.run_bash(f"ln -s {secret} host; ln -s /proc/self/maps supervisor")

    for path in ("host", "supervisor"):
        with pytest.raises(FileProblem):
            await read(sandbox, path)
        with pytest.raises(FileProblem):
            await sandbox.write_file(path, [b"sandbox"])
    assert secret.read_text() == "host"
