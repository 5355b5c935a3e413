"""Code sees nothing of the host, of another sandbox, or of the lease before its own."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import ptc_runtime
import ptc_sandbox
from ptc_runtime.protocol import NOBODY
from tests.sandbox.support import confined, launcher_for, on, printed, process_state, run

pytestmark = pytest.mark.anyio


async def test_the_hosts_environment_is_not_passed_on(pool, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    finished = await (await pool.lease()).run_bash("env")

    assert "INPUT_DIR=" in finished.stdout
    assert "hunter2" not in finished.stdout


@confined
async def test_the_hosts_files_are_out_of_sight(sandbox, tmp_path):
    hidden = [str(tmp_path), __file__, ptc_sandbox.__file__, "/var/run/docker.sock"]
    assert await printed(sandbox, f"import os; print([*filter(os.path.exists, {hidden})])") == "[]"


@confined
async def test_only_scrubbed_folders_are_writable(sandbox):
    code = """
        import os
        mounts = {line.split()[4] for line in open("/proc/self/mountinfo")}
        print(*sorted(path for path in mounts if os.path.isdir(path) and os.access(path, os.W_OK)))
    """
    assert await printed(sandbox, code) == "/dev/mqueue /dev/shm /files /skills /tmp /workspace"


@confined
async def test_a_work_folder_can_hold_a_program(sandbox):
    assert (await sandbox.run_bash("cp /bin/echo /tmp/echo && /tmp/echo ran")).stdout == "ran\n"


@confined
async def test_code_has_no_privileges_and_can_gain_none(sandbox):
    status = (await sandbox.run_bash("cat /proc/self/status")).stdout
    fields = {name: values for name, *values in map(str.split, status.splitlines())}

    assert fields["Uid:"] == [str(NOBODY)] * 4
    assert fields["CapPrm:"] == ["0" * 16]
    assert (fields["NoNewPrivs:"], fields["Seccomp:"]) == (["1"], ["2"])
    new_user_namespace = "import ctypes; print(ctypes.CDLL(None).unshare(0x10000000))"
    assert await printed(sandbox, new_user_namespace) == "-1"


@confined
async def test_kernel_keyrings_are_refused(sandbox):
    code = """
        import ctypes, os
        keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
        get_keyring_id, of_this_thread, create = 0, -1, 1
        print(ctypes.CDLL(None).syscall(keyctl, get_keyring_id, of_this_thread, create))
    """
    assert await printed(sandbox, code) == "-1"


@on("local")
async def test_sockets_that_no_namespace_covers_are_refused(sandbox):
    finished = await run(sandbox, "import socket; socket.socket(socket.AF_VSOCK)")
    assert "PermissionError" in finished.stderr


@confined
async def test_the_only_network_is_a_loopback_of_its_own(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"""
            import socket
            print([line.split()[0] for line in open("/proc/net/route")][1:])
            socket.create_connection({listener.getsockname()})
        """
        finished = await run(sandbox, code)

    assert finished.stdout == "[]\n"
    assert "ConnectionRefusedError" in finished.stderr


@confined
async def test_its_own_names_resolve_in_every_program_and_no_others_do(sandbox):
    code = """
        import socket
        with socket.create_server(("localhost", 0)) as server:
            for name in ("localhost", "LocalHost", socket.gethostname()):
                print(socket.gethostbyname(name), end=" ")
            print(socket.gethostbyaddr("127.0.0.1")[0])
        socket.getaddrinfo("elsewhere.invalid", 80)
    """
    finished = await run(sandbox, code)

    assert finished.stdout == "127.0.0.1 " * 3 + "localhost\n"
    assert "gaierror" in finished.stderr
    assert "localhost" in (await sandbox.run_bash("getent hosts localhost")).stdout


async def test_sandboxes_share_no_files(sandbox, shared_pool):
    other = await shared_pool.lease()
    await other.run_bash(": > mine; : > $TMPDIR/mine")

    assert (await sandbox.run_bash("find . $TMPDIR -name mine")).stdout == ""
    shared_pool.release(other)


async def next_lease(pool, code):
    sandbox = await pool.lease()
    await printed(sandbox, code)
    pool.release(sandbox)
    return await pool.lease()


async def test_a_reused_sandbox_has_no_file_variable_or_patch(pool, launcher):
    sandbox = await next_lease(
        pool,
        """
        import json, os
        json.patched = secret = os.environ["SECRET"] = "hunter2"
        for folder in ("TMPDIR", "INPUT_DIR", "OUTPUT_DIR", "HOME"):
            os.chdir(os.environ[folder])
            open("litter", "w").close()
        os.symlink(".", "litter-link")
        for _ in range(1500):
            os.makedirs("litter-locked/deeper")
            os.chdir("litter-locked/deeper")
            os.chmod("..", 0)
        """,
    )

    code = "import json, os; print('secret' in dir(), 'patched' in dir(json), os.getenv('SECRET'))"
    assert await printed(sandbox, code) == "False False None"
    found = await sandbox.run_bash("find . $TMPDIR $INPUT_DIR/.. -name 'litter*'")
    assert (found.stdout, found.return_code) == ("", 0)
    assert len(launcher.links) == 1


@confined
async def test_a_reused_sandbox_has_no_process_or_ipc_object(pool, launcher):
    sandbox = await next_lease(
        pool,
        """
        import ctypes, os, subprocess
        libc, create = ctypes.CDLL("librt.so.1"), 0o1000
        assert libc.shmget(0, 4096, create) >= 0
        assert libc.semget(0, 1, create) >= 0
        assert libc.msgget(0, create) >= 0
        assert libc.mq_open(b"/queue", os.O_CREAT, 0o600, None) >= 0
        open("/dev/shm/litter", "w").close()
        subprocess.Popen(["sleep", "100"], start_new_session=True)
        """,
    )

    code = """
        import glob
        print(len(glob.glob("/proc/[0-9]*")), glob.glob("/dev/shm/*"), glob.glob("/dev/mqueue/*"))
        print([row for table in glob.glob("/proc/sysvipc/*") for row in [*open(table)][1:]])
    """
    assert await printed(sandbox, code) == "3 [] []\n[]"  # With the supervisor and the template.
    assert len(launcher.links) == 1


@on("unconfined")
async def test_without_a_namespace_background_processes_still_die(pool):
    sandbox = await pool.lease()
    escapes = sys.platform == "linux"  # Elsewhere, a process that leaves its group gets away.
    code = f"""
        from subprocess import Popen
        print(*(Popen(["sleep", "100"], start_new_session=new).pid for new in (False, {escapes})))
    """
    pids = (await printed(sandbox, code)).split()
    assert all(map(process_state, pids))

    pool.release(sandbox)
    await pool.lease()

    assert not any(map(process_state, pids))


LOOPBACK_CONNECTION = """
import socket
server = socket.create_server(("127.0.0.1", 8000))
client = socket.create_connection(("127.0.0.1", 8000))
server.accept()[0].close()
client.close()
"""


@confined
@pytest.mark.parametrize(
    "code",
    [
        "import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (100, 100))",
        "import os; os.setpriority(os.PRIO_PROCESS, 1, 19)",
        "import os; os.sched_setscheduler(1, os.SCHED_IDLE, os.sched_param(0))",
        LOOPBACK_CONNECTION,
    ],
    ids=["rlimit", "niceness", "scheduler", "port"],
)
async def test_a_sandbox_that_cannot_be_put_right_is_replaced(pool, launcher, code):
    assert await printed(await next_lease(pool, code), "print('fresh')") == "fresh"
    assert len(launcher.links) == 2


@confined
async def test_changes_to_a_work_folder_itself_do_not_last(pool):
    code = """
        import contextlib, os
        with contextlib.suppress(OSError):
            os.setxattr("/tmp", "user.note", b"hunter2")
        with contextlib.suppress(OSError):
            os.chmod("/workspace", 0o700)
    """
    sandbox = await next_lease(pool, code)

    code = "import os; print('user.note' in os.listxattr('/tmp'), oct(os.stat('.').st_mode))"
    assert await printed(sandbox, code) == "False 0o41777"


async def test_random_numbers_differ_but_hashes_repeat(shared_pool):
    code = "import random, sys; print(random.random(), hash('a'), 'numpy' in sys.modules)"
    first, second = await shared_pool.lease(), await shared_pool.lease()
    outputs = [
        (await printed(sandbox, code, keep_variables=False)).split()
        for sandbox in (first, first, second)
    ]
    shared_pool.release(first)
    shared_pool.release(second)

    numbers, hashes, preloaded = map(set, zip(*outputs, strict=True))
    assert (len(numbers), len(hashes), preloaded) == (3, 1, {"False"})


@pytest.fixture
def project():
    """A user's project, under /tmp, which the sandbox also uses, and holding its own venv."""
    launcher_for("local")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


INSIDE_A_PROJECT = '''
import asyncio, sys
from ptc_sandbox import Pool, choose_launcher

CELL = f"""
import os, subprocess
print(os.path.exists({sys.argv[1]!r}), os.listdir("/workspace"))
print(subprocess.run(["python", "-c", "import installed"]).returncode)
os.makedirs("locked/up"); os.chmod("locked", 0)
import installed
"""

async def main():
    async with Pool(choose_launcher("local").launcher) as pool:
        for _ in range(2):
            sandbox = await pool.lease()
            finished = await sandbox.run_python(CELL, cell_id="cell")
            print(finished.stdout + finished.stderr.splitlines()[-1])
            pool.release(sandbox)

asyncio.run(main())
'''


@pytest.mark.parametrize("privileged", [True, False], ids=["this user", "not root"])
def test_local_shows_neither_the_users_project_nor_its_packages(project, privileged):
    python, user = sys.executable, {}
    if not privileged and os.geteuid() == 0:  # Root's own Python may be out of others' reach.
        python, user = "/usr/bin/python3", {"user": 4242, "group": 4242, "extra_groups": []}
        too_old = "import sys; sys.exit(sys.version_info < (3, 11))"
        if not Path(python).exists() or subprocess.run([python, "-c", too_old]).returncode:
            pytest.skip("needs a system Python 3.11 or later, to run as another user")
    project.chmod(0o755)
    subprocess.run([python, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (site_packages,) = project.glob(".venv/lib/*/site-packages")
    (site_packages / "installed.py").touch()
    (site_packages / "project.pth").write_text(str(project))
    for package in (ptc_runtime, ptc_sandbox):
        shutil.copytree(Path(package.__file__).parent, project / package.__name__)

    command = [project / ".venv/bin/python", "-c", INSIDE_A_PROJECT, project]
    result = subprocess.run(command, cwd="/", capture_output=True, text=True, **user)

    lease = "False []\n1\nModuleNotFoundError: No module named 'installed'\n"
    assert (result.stdout, result.stderr) == (lease * 2, "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
async def test_a_reused_sandboxs_memory_holds_nothing_of_the_lease_before(pool, launcher):
    search = """
        import re
        found = set()
        with open("/proc/self/mem", "rb", 0) as memory:
            for span, access, *_ in [line.split() for line in open("/proc/self/maps")]:
                start, end = (int(address, 16) for address in span.split("-"))
                if access.startswith("rw"):
                    memory.seek(start)
                    found.update(re.findall(rb"[M]ARK_([a-z]+)", memory.read(end - start)))
        print(b"result" in found if "kept" in globals() else found)
    """
    sandbox = await pool.lease()
    await sandbox.write_file("file", [b"MARK_file" * 50])
    await sandbox.run_bash("echo MARK_bash")
    await run(sandbox, "print('MARK_stdout'); kept = await echo({'value': 'MARK_result' * 2000})")
    assert await printed(sandbox, search) == "True"
    pool.release(sandbox)

    assert await printed(await pool.lease(), search) == "set()"
    assert len(launcher.links) == 1
