"""The real container's libraries install themselves, however code reaches for them."""

import asyncio
import dataclasses
import os
import platform
import socket
import subprocess
import sys

import psutil
import pytest

from ptc_runtime.libraries import INSTALLED, with_dependencies
from ptc_runtime.pins import PINS
from ptc_sandbox import Installer, NotInstalled, Pool, SandboxLost, choose_launcher
from ptc_sandbox.cache import cache_volume
from ptc_sandbox.wheels import DownloadFailed, download
from tests.sandbox.support import (
    IMAGE,
    LIMITS,
    confined,
    converse,
    docker_api,
    eventually,
    on,
    printed,
    process_state,
    run,
    wait_until,
)
from tests.support import apt, sandboxes
from tests.support.commands import posix
from tests.support.index import empty_cache

pytestmark = pytest.mark.anyio


@pytest.fixture
def index(tmp_path):
    with empty_cache(tmp_path / "cache") as index:
        yield index


@pytest.fixture
async def new_pool(kind, index):
    """Opens pools on the empty cache. Their progress lines are in `new_pool.lines`."""
    sandboxes.require(kind)  # `launcher_for` would keep this cache for later tests.
    pools = []

    def open_pool(*, offline=False, image=IMAGE, **limits):
        limits = dataclasses.replace(LIMITS, **limits)
        launcher = choose_launcher(kind, image=image, limits=limits).launcher
        installer = Installer(launcher, offline=offline, progress=open_pool.lines.append)
        pools.append(Pool(launcher, installer=installer))
        return pools[-1]

    open_pool.lines = []
    yield open_pool
    for pool in pools:
        await pool.aclose()


def test_the_pins_hold_every_documented_library_and_all_that_they_need():
    assert set(with_dependencies([*INSTALLED, "pip"])) == set(PINS)


# No scan of the text finds these, so each stops code that is running.
WAYS_TO_REACH = {
    "tqdm": "import importlib; importlib.import_module('tq' + 'dm')",
    "xlrd": "try: __import__('xlrd')\nexcept ImportError: raise SystemExit('it was caught')",
    "pytz": "import importlib.util; assert importlib.util.find_spec('pytz')",
    "mpmath": "import importlib.metadata as m; assert m.version('MPmath')",
    "pdfkit": "import subprocess as s, sys; "
    "s.run([sys.executable, '-I', '-c', '__import__(\"pdfkit\")'], env={}, check=True)",
    "xlsxwriter": "import os; open('job.py', 'w').write('__import__(\"xlsxwriter\")'); "
    "assert os.system('PYTHONPATH=. python job.py') == 0",
}


@on("local")
async def test_every_way_of_reaching_a_library_installs_it_once(new_pool, index):
    pool = new_pool()
    for sandbox in (await pool.lease(), await pool.lease()):
        for code in WAYS_TO_REACH.values():
            await printed(sandbox, code)

    assert index.downloads == [*WAYS_TO_REACH]
    assert new_pool.lines[0] == "Installing tqdm, once: downloading tqdm"


@confined
async def test_a_cell_goes_on_with_its_calls_and_is_not_charged_for_the_wait(new_pool, index):
    sandbox = await new_pool(cell_seconds=2).lease()
    code = """
        first = await echo({"value": 1})
        library = __import__("pdf2image")
        print(first, await echo({"value": 2}), library.WHEEL)
    """
    index.open.clear()
    cell = asyncio.create_task(converse(sandbox, code))
    await eventually(lambda: index.downloads)
    await asyncio.sleep(2)
    index.open.set()

    batches, finished = await cell
    assert batches == [[1], [2]]
    assert finished.stdout == f"1 2 pdf2image-{PINS['pdf2image'][0]}-py3-none-any.whl\n"
    assert index.downloads == ["pdf2image", "pillow"]


@on("local")
async def test_a_script_is_provided_for_before_any_timer_of_the_codes_own_starts(new_pool, index):
    sandbox = await new_pool().lease()
    await sandbox.write_file("job.py", [b"import os, tqdm as t\nfrom xlrd import WHEEL"])

    assert sorted(index.downloads) == ["tqdm", "xlrd"]


@confined
async def test_the_cache_has_bytecode_and_code_cannot_write_to_it(new_pool):
    code = "import os, tqdm; print(os.path.exists(tqdm.__cached__)); open(tqdm.__file__, 'a')"
    finished = await run(await new_pool().lease(), code)

    assert finished.stdout == "True\n"
    assert "Read-only file system" in finished.stderr or "Permission denied" in finished.stderr


async def test_a_library_that_production_lacks_is_not_found_though_the_host_has_it(sandbox):
    cell = await run(sandbox, "import pytest")
    command = await sandbox.run_bash("python -c 'import pytest'")

    for finished in (cell, command):
        assert finished.stderr.endswith("ModuleNotFoundError: No module named 'pytest'\n")


@on("local")
async def test_the_codes_own_module_comes_first_but_a_mere_folder_does_not(new_pool, index):
    sandbox = await new_pool().lease()
    await sandbox.run_bash("echo 'WHEEL = 0' > xlrd.py; mkdir tqdm")

    code = "print(__import__('xlrd').WHEEL, __import__('tqdm').WHEEL[:4])"
    assert await printed(sandbox, code) == "0 tqdm"
    assert index.downloads == ["tqdm"]


@confined
async def test_offline_nothing_is_installed_and_code_cannot_catch_that(new_pool, index, kind):
    sandbox = await new_pool(offline=True).lease()
    advice = f"--offline forbids it.*`ptc-emulator libraries install --sandbox {kind}"

    with pytest.raises(NotInstalled, match=advice):
        await run(sandbox, "try: import tqdm\nexcept BaseException: pass")
    with pytest.raises(NotInstalled, match=advice):
        await sandbox.run_bash("python -c 'import tqdm' || true")

    assert await printed(sandbox, "if False:\n    import tqdm\nprint('unreached')") == "unreached"
    assert index.downloads == []
    await Installer(new_pool().launcher).install(["tqdm"])
    await printed(sandbox, "import tqdm")


@on("local")
async def test_an_index_that_cannot_be_reached_is_named_as_the_cause(new_pool, monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://user:hunter2@127.0.0.1:{refusing.getsockname()[1]}"
        monkeypatch.setenv("PIP_INDEX_URL", url)
        with pytest.raises(NotInstalled, match="could not reach the package index") as caught:
            await run(await new_pool().lease(), "import tqdm")

    assert "hunter2" not in str(caught.value)
    assert len(new_pool.lines) == 1


@on("local")
async def test_a_cache_that_cannot_be_made_stops_only_code_that_needs_it(new_pool, tmp_path):
    (tmp_path / "cache").touch()
    sandbox = await new_pool().lease()

    assert await printed(sandbox, "print(1)") == "1"
    with pytest.raises(NotInstalled, match="Name another folder in PTC_EMULATOR_CACHE"):
        await run(sandbox, "import tqdm")


@confined
async def test_emulators_that_share_a_cache_download_once(new_pool, index):
    sandboxes = [await new_pool().lease() for _ in range(2)]
    index.open.clear()
    cells = asyncio.gather(*(printed(sandbox, "import tqdm") for sandbox in sandboxes))
    await eventually(lambda: any("waiting for another" in line for line in new_pool.lines))
    index.open.set()

    await cells
    assert index.downloads == ["tqdm"]


@confined
async def test_an_interrupted_install_is_done_again(new_pool, index):
    index.open.clear()
    cell = asyncio.create_task(run(await (pool := new_pool()).lease(), "import tqdm"))
    await eventually(lambda: index.downloads)
    await pool.aclose()
    with pytest.raises(SandboxLost):
        await cell
    index.open.set()

    await printed(await new_pool().lease(), "import tqdm")


@pytest.mark.parametrize(
    ("target", "tag"),
    [
        ("cp313-aarch64-glibc2.41", "cp313-cp313-manylinux_2_28_aarch64"),
        ("cp311-x86_64-glibc2.24", "cp39-abi3-manylinux2014_x86_64"),
        ("cp313-aarch64-linux", "cp313-cp313-musllinux_1_2_aarch64"),
    ],
)
async def test_wheels_suit_the_image_and_not_the_host(index, target, tag):
    host = f"cp311-cp311-manylinux_2_28_{platform.machine()}"
    index.tags = [host, "cp313-cp313-macosx_14_0_arm64", tag]

    async with download(["lxml"], target) as wheels:
        assert wheels["lxml"].name.endswith(f"-{tag}.whl")


@on("docker")
@pytest.mark.parametrize(
    "code",
    [
        "import os; os.system('java; true')",
        "try: import cairo\nexcept ImportError: pass",
    ],
)
async def test_what_only_an_image_can_have_is_refused_with_the_command(sandbox, code):
    if await printed(sandbox, "import os; print(os.path.exists('/usr/bin/java'))") == "True":
        pytest.skip("this image has the programs")
    with pytest.raises(NotInstalled, match="Run `ptc-emulator image build"):
        await run(sandbox, code)

    assert (await sandbox.run_bash("no-such-program")).return_code == 127


@on("local")
async def test_a_missing_program_names_its_package(sandbox):
    with pytest.raises(NotInstalled, match="apt-get install wkhtmltopdf"):
        await sandbox.run_bash("PATH=${PATH##*:} wkhtmltopdf")


@confined
async def test_changes_to_the_virtual_environment_do_not_last(pool):
    sandbox = await pool.lease()
    tampered = await sandbox.run_bash("cd /files/.python/bin; chmod u+w .; rm python; chmod u-w .")
    assert tampered.return_code == 0
    pool.release(sandbox)

    assert (await (await pool.lease()).run_bash("python -c 'print(1)'")).stdout == "1\n"


@on("docker")
async def test_an_image_without_bytecode_gets_it_from_the_cache(derive_image, new_pool):
    image = derive_image(
        "RUN find /usr -name '*.pyc' \\( -name 'mailbox.*' -o -name 'wave.*' \\) -delete"
    )
    sandbox = await new_pool(image=image).lease()
    watch = "sys.addaudithook(lambda event, facts: event == 'compile' and print(facts[1]))"
    code = f"import sys; {watch}; import wave; print('imported')"
    complete = "until [ -e /opt/ptc-libraries/bytecode/*/complete ]; do sleep 0.1; done"

    assert (await sandbox.run_bash(complete)).return_code == 0
    for finished in (await run(sandbox, code), await sandbox.run_bash(f'python -c "{code}"')):
        assert finished.stdout.endswith("imported\n")
        assert "wave.py" not in finished.stdout


@confined
async def test_a_librarys_command_installs_it_and_runs(new_pool, index):
    finished = await (await new_pool().lease()).run_bash("tqdm a 'b c'")

    assert (finished.stdout, index.downloads) == ("a b c\n", ["tqdm"])


@on("local")
async def test_damage_to_the_cache_is_repaired_before_code_meets_it(new_pool, index, tmp_path):
    def zero(path):
        path.write_bytes(bytes(path.stat().st_size))

    sandbox = await new_pool().lease()
    await printed(sandbox, "import tqdm")
    (folder,) = tmp_path.glob("cache/*/tqdm-*")
    for damage in (
        lambda: (folder / "tqdm/__init__.py").unlink(),
        lambda: zero(next(folder.rglob("*.pyc"))),
        lambda: (folder / ".manifest").unlink(),  # As an earlier release left it.
    ):
        damage()
        assert await printed(sandbox, "import tqdm; print(tqdm.WHEEL[:4])", keep_variables=False)
    assert index.downloads == ["tqdm"] * 4

    os.utime(folder / "tqdm/__init__.py")  # As copying the cache does.
    await printed(await new_pool(offline=True).lease(), "import tqdm")
    zero(folder / "tqdm/__init__.py")
    with pytest.raises(NotInstalled, match="ptc-emulator libraries install"):
        await run(await new_pool(offline=True).lease(), "import tqdm")


@on("local")
async def test_a_pin_with_no_wheel_fails_only_the_code_that_needs_it(new_pool, index):
    index.without_wheel = {"numpy"}
    sandbox = await new_pool().lease()

    await printed(sandbox, "import joblib")  # It looks for numpy, and can do without.
    with pytest.raises(NotInstalled, match=f"no wheel of numpy {PINS['numpy'].version} for cp3"):
        await Installer(new_pool().launcher).install(["patsy", "xlrd"])
    assert await sandbox.missing_libraries(["patsy", "xlrd"]) == ["patsy"]
    with pytest.raises(NotInstalled, match="no wheel of numpy"):
        await run(sandbox, "try: __import__('numpy')\nexcept ImportError: pass")


@on("docker")
async def test_the_chosen_folder_restores_the_volume_in_another_job(new_pool, index, tmp_path):
    def next_job():
        docker_api().remove_volume(cache_volume())

    await Installer(new_pool().launcher).install(["tqdm", "xlrd"])
    next_job()
    (archive,) = tmp_path.glob("cache/archives/*/xlrd-*.tar")
    archive.write_bytes(archive.read_bytes().replace(b"WHEEL =", b"WHEEL !"))

    sandbox = await new_pool(offline=True).lease()
    await printed(sandbox, "import tqdm")
    with pytest.raises(NotInstalled, match="has xlrd"):
        await run(sandbox, "import xlrd")
    await Installer(new_pool().launcher).install(["xlrd"])
    assert index.downloads == ["tqdm", "xlrd", "xlrd"]
    assert b"WHEEL !" not in archive.read_bytes()


@on("docker")
async def test_a_volume_that_a_sandbox_came_to_own_is_filled_all_the_same(new_pool):
    api, mount = docker_api(), f"{cache_volume()}:/cache"
    options = api.create_host_config(binds=[mount], network_mode="none")
    command = ["sh", "-c", "touch /cache/first && chown nobody /cache"]
    owner = api.create_container(IMAGE, command, host_config=options)
    api.start(owner)
    assert api.wait(owner)["StatusCode"] == 0
    api.remove_container(owner)

    assert await printed(await new_pool().lease(), "import tqdm; print('here')") == "here"


@on("docker")
async def test_a_program_comes_from_the_images_own_apt_sources(derive_image, new_pool, tmp_path):
    with apt.repository(tmp_path / "apt", "bc", 'echo "bc $1"') as source:
        image = derive_image(
            f"RUN rm -f /usr/bin/bc /usr/bin/rg /etc/apt/sources.list.d/* && "
            f"echo '{source}' > /etc/apt/sources.list"
        )
        with pytest.raises(NotInstalled, match="--offline forbids it"):
            await (offline := await new_pool(image=image, offline=True).lease()).run_bash("bc")
        sandbox = await new_pool(image=image).lease()
        assert (await sandbox.run_bash("bc -l")).stdout == "bc -l\n"
        with pytest.raises(NotInstalled, match=r"locate package ripgrep.*ptc-emulator image build"):
            await sandbox.run_bash("rg x || true")

    assert (await offline.run_bash("bc 1; bc 2")).stdout == "bc 1\nbc 2\n"


async def fetch():
    async with download(["tqdm"], None) as wheels:
        return [*wheels]


async def test_uvs_indexes_and_credentials_are_used(index, monkeypatch, tmp_path):
    index.credentials = "ci:p@ss word"
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_INDEX_OUR_MIRROR_USERNAME", "ci")
    monkeypatch.setenv("UV_INDEX_OUR_MIRROR_PASSWORD", "p@ss word")
    settings = f'[[tool.uv.index]]\nname = "our-mirror"\nurl = "{index.url}"\ndefault = true'
    (tmp_path / "pyproject.toml").write_text(settings)
    (tmp_path / "tests").mkdir()
    monkeypatch.chdir(tmp_path / "tests")

    assert await fetch() == ["tqdm"]
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url.replace("//", "//ci:hunter2@"))
    with pytest.raises(DownloadFailed, match=f"index {index.url} answered 401"):
        await fetch()


@posix
async def test_a_keyring_is_asked_for_the_password(index, monkeypatch, tmp_path):
    index.credentials = "ci:secret"
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//ci@"))
    (tmp_path / "keyring.py").write_text("def get_password(url, user): return 'secret'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    assert await fetch() == ["tqdm"]


def test_a_killed_download_leaves_neither_its_folder_nor_its_pip(index, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    code = "import asyncio; from ptc_sandbox.wheels import download as d\n"
    code += "asyncio.run(d(['tqdm'], None).__aenter__())"
    index.open.clear()
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment) as emulator:
        wait_until(lambda: index.downloads)
        children = psutil.Process(emulator.pid).children()
        assert [*temporary.iterdir()]
        emulator.kill()

    wait_until(lambda: not any(process_state(child.pid) for child in children))
    assert [*temporary.iterdir()] == []
