"""Installing the project outside its checkout. These tests need a package index."""

import re
import shutil
import sys
import tomllib
import zipfile

import pytest
from uv import find_uv_bin

from tests.support.commands import (
    DEMO_ANSWER,
    ROOT,
    commit_all,
    copy_of_the_source,
    execute,
    program,
)
from tests.support.production import listening

pytestmark = pytest.mark.timeout(900)

OLD_SDK = "0.75.0"


def uv(*arguments, **options):
    """It has to work wherever pip did, such as behind a mirror or a TLS proxy."""
    settings = {"UV_PYTHON_DOWNLOADS": "never", "UV_SYSTEM_CERTS": "true"}
    pip_settings = execute(sys.executable, "-m", "pip", "config", "list").stdout
    if index := re.search(r"\.index-url='(.+)'", pip_settings):
        settings["UV_DEFAULT_INDEX"] = index[1]
    return execute(find_uv_bin(), *arguments, env=settings, **options)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return copy_of_the_source(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Built by way of the source distribution, which is thereby tested too."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, source)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def git_url(source):
    commit_all(source)
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Installs each group in turn into the named virtual environment, and gives its `bin`.

    Tests share one by its name, since the first import of the SDK there takes seconds to compile.
    """
    folder = tmp_path_factory.mktemp("environments")

    def install(name, *groups):
        uv("venv", "--allow-existing", "--python", sys.executable, name, cwd=folder)
        for group in groups:
            options = ["--python", folder / name, "--reinstall-package", "ptc-emulator"]
            uv("pip", "install", *options, *group, cwd=folder)
        return folder / name / ("Scripts" if sys.platform == "win32" else "bin")

    yield install
    shutil.rmtree(folder, ignore_errors=True)


def test_the_wheel_holds_every_file_of_the_packages(wheel, source):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name: archive.read(name) for name in archive.namelist() if "-info/" not in name}
    build = tomllib.loads((source / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    included = build["targets"]["wheel"]["force-include"].items()
    assert shipped == {target: (source / name).read_bytes() for name, target in included} | {
        file.relative_to(package.parent).as_posix(): file.read_bytes()
        for package in source.glob("*/ptc_*")
        for file in package.rglob("*")
        if file.is_file()
    }
    assert shipped.keys() >= {
        *(f"ptc_{name}/py.typed" for name in ("emulator", "runtime", "sandbox")),
        "ptc_runtime/Dockerfile",
        "ptc_emulator/testkit/server_image/Dockerfile",
        "ptc_emulator/scripts/script.schema.json",
    }


def test_the_wheel_has_its_licence(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/licenses/LICENSE"))
        assert b"the ptc-emulator authors" in archive.read(name)


def test_no_symbolic_link_would_break_a_checkout_on_windows():
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    entries = execute(program("git"), "ls-files", "--stage", cwd=ROOT).stdout.splitlines()
    assert [entry for entry in entries if entry.startswith("120000")] == []


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_it_installs_without_extras_and_runs_the_demo(request, environment, tmp_path, origin):
    programs = environment("newest", [request.getfixturevalue(origin)])
    assert DEMO_ANSWER in execute(programs / "ptc-emulator", "demo", cwd=tmp_path).stdout
    refusal = execute(programs / "ptc-emulator", "serve", "--mcp=a=http://127.0.0.1:1", status=2)
    assert "need the `mcp` extra" in refusal.stderr


def test_an_installed_copy_can_lay_out_the_source_of_its_images(wheel, source, tmp_path):
    shutil.unpack_archive(wheel, site := tmp_path / "site", "zip")
    code = """
import pathlib
from ptc_emulator.testkit import server_image
from ptc_sandbox.image import runtime_dockerfile
server_image._lay_out_source(pathlib.Path("laid-out"))
print(runtime_dockerfile())
"""
    printed = execute(sys.executable, "-c", code, cwd=tmp_path, env={"PYTHONPATH": site}).stdout
    assert printed.strip() == str(site / "ptc_runtime" / "Dockerfile")
    uv("build", "--wheel", "--python", sys.executable, cwd=tmp_path / "laid-out")
    for name in ("Dockerfile", "pyproject.toml", "runtime_image/Dockerfile"):
        assert (tmp_path / "laid-out" / name).read_bytes() == (source / name).read_bytes()


@pytest.mark.parametrize("old_pytest", ["6.2.5", "7.4.4"])
def test_an_old_sdk_and_an_old_pytest_work_with_the_fixture(
    environment, wheel, tmp_path, old_pytest
):
    old = [f"anthropic=={OLD_SDK}", f"pytest=={old_pytest}", "pluggy==1.0.0"]
    programs = environment("old", old, [wheel])
    (tmp_path / "test_old.py").write_text(f"""
import anthropic
import pytest
from ptc_emulator.demo import SCRIPT, agent

AT_IMPORT = anthropic.Anthropic()

def test_without_the_fixture():
    assert AT_IMPORT.base_url.host == "api.anthropic.com"

@pytest.mark.parametrize("client", [anthropic.Anthropic, lambda: AT_IMPORT, None])
def test_it(ptc, client):
    assert anthropic.__version__ == {OLD_SDK!r}
    ptc.load(SCRIPT)
    *_, last = agent.converse((client or ptc.client)())
    assert last["content"][-1]["text"] == {DEMO_ANSWER!r}
    assert isinstance(ptc.async_client(), anthropic.AsyncAnthropic)
""")
    # Without anyio's plugin, which needs pytest 7.
    command = [programs / "pytest", "-p", "no:anyio"]
    with listening() as production:
        assert "4 passed" in execute(*command, cwd=tmp_path, env=production.env).stdout


def test_make_sets_up_before_each_target_and_only_once(tmp_path):
    def planned(target):
        return execute(program("make"), "--dry-run", "-C", tmp_path, target, env=env).stdout

    env = {"PYTHON": "python3", "MAKEFLAGS": ""}
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    for target in ("demo", "test", "lint", "bench", "clients", "docs"):
        assert re.search("(?s)-m venv.*--editable", planned(target))

    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("bin/pip3", "installed"):
        (tmp_path / ".venv" / name).touch()
    assert "pip" not in planned("demo").replace(str(tmp_path), "")
    assert "--editable '.[test]'" in planned("test")
