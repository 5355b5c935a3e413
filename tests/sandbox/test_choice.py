"""Choosing a sandbox, and the images that `docker` uses."""

import subprocess
import sys
from importlib import resources
from pathlib import Path

import pytest

from ptc_sandbox import (
    Pool,
    SandboxUnavailable,
    build_runtime_image,
    choose_launcher,
)
from ptc_sandbox.image import _PINS_DIGEST, _PINS_LABEL
from tests.sandbox.support import IMAGE, docker_api, launcher_for, printed, run


@pytest.fixture
def no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")


def test_auto_prefers_docker():
    image = launcher_for("docker").image
    choice = choose_launcher("auto", image=IMAGE)

    assert choice.launcher.name == "docker"
    assert image in choice.reason


def test_the_runtime_image_is_used_once_it_is_built_with_todays_pins(derive_image, monkeypatch):
    plain, built = launcher_for("docker").image, derive_image(f"LABEL {_PINS_LABEL}={_PINS_DIGEST}")
    monkeypatch.setattr("ptc_sandbox.image.BASE_IMAGE", plain)

    monkeypatch.setattr("ptc_sandbox.image.RUNTIME_IMAGE", f"{built}-not-yet")
    before = choose_launcher("auto")
    monkeypatch.setattr("ptc_sandbox.image.RUNTIME_IMAGE", built)
    after = choose_launcher("auto")
    monkeypatch.setattr("ptc_sandbox.image.RUNTIME_IMAGE", derive_image("LABEL release=earlier"))
    stale = choose_launcher("auto", progress=(lines := []).append)

    assert [each.launcher.image for each in (before, after, stale)] == [plain, built, plain]
    assert "Run `ptc-emulator image build` again" in lines[0]


def test_auto_falls_back_to_local_and_says_why(no_engine):
    launcher_for("local")
    choice = choose_launcher("auto")

    assert choice.launcher.name == "local"
    assert choice.reason.startswith("no Docker engine answers")
    assert "Start the Docker engine that DOCKER_HOST names" in choice.advice[0]


def test_a_sandbox_asked_for_by_name_never_falls_back(no_engine):
    with pytest.raises(SandboxUnavailable, match="`docker` sandbox can't be used: no Docker"):
        choose_launcher("docker")


def test_an_image_that_the_engine_refuses_is_reported():
    launcher_for("docker")
    with pytest.raises(SandboxUnavailable, match="must be lowercase"):
        choose_launcher("docker", image="not/A/Valid/Name")


@pytest.mark.anyio
async def test_with_neither_auto_names_the_choices_and_never_goes_unconfined():
    """The `local` sandbox is such a place: it has no engine, and forbids user namespaces."""
    code = """
        import subprocess
        subprocess.run(["python3", "-c", "import ptc_sandbox; ptc_sandbox.choose_launcher()"])
    """
    async with Pool(launcher_for("local")) as pool:
        sandbox = await pool.lease()
        for package in ("ptc_runtime", "ptc_sandbox"):
            for file in resources.files(package).iterdir():
                if file.name.endswith(".py"):
                    await sandbox.write_file(f"{package}/{file.name}", [file.read_bytes()])
        message = (await run(sandbox, code)).stderr.splitlines()[-1]

    assert "SandboxUnavailable: The `docker` sandbox can't be used: no Docker engine" in message
    assert "`local` sandbox can't be used: could not set up Linux namespaces" in message
    assert "`--sandbox unconfined`" in message


def test_the_manuals_example_prints_what_it_says():
    manual = (Path(__file__).parents[2] / "docs/sandboxes.md").read_text()
    example = manual.split("```python\n")[-1].split("```")[0].replace('"auto"', '"unconfined"')

    command = [sys.executable, "-X", "dev", "-c", example]
    result = subprocess.run(command, capture_output=True, text=True)

    assert result.stderr == ""
    assert f"# {result.stdout.strip()}\n" in example


def test_the_docker_sdk_is_imported_only_when_it_is_needed():
    code = "import sys, ptc_sandbox as s; s.choose_launcher('unconfined'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert "docker" not in modules
    shared = {f"ptc_runtime.{name}" for name in ("bootstrap", "protocol", "libraries", "pins")}
    assert {name for name in modules if "ptc_runtime." in name} == shared


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("setting", "cause"),
    [("PATH=/nowhere", "python3.* not found"), ("PYTHONHOME=/no", "encodings")],
)
async def test_an_image_without_a_working_python_is_explained(derive_image, setting, cause):
    launcher = choose_launcher("docker", image=derive_image(f"ENV {setting}")).launcher
    async with Pool(launcher) as pool:
        with pytest.raises(SandboxUnavailable, match=cause):
            await pool.lease()

    assert not docker_api().containers(all=True, filters={"ancestor": launcher.image})


@pytest.mark.anyio
async def test_an_images_own_user_entrypoint_and_volumes_count_for_nothing(derive_image):
    image = derive_image('RUN mkdir -m 777 /data\nVOLUME /data\nUSER root\nENTRYPOINT ["false"]')
    async with Pool(choose_launcher("docker", image=image).launcher) as pool:
        code = "import os; print(os.getuid() > 0, os.access('/data', os.W_OK))"
        assert await printed(await pool.lease(), code) == "True False"


def test_a_build_reports_its_progress_and_its_failure(derive_image):
    # With no program to be found, the first instruction fails before it can download anything.
    base, lines = derive_image("ENV PATH=/nowhere"), []

    with pytest.raises(SandboxUnavailable, match=r"could not build .*127"):
        build_runtime_image(base_image=base, network="none", progress=lines.append)

    assert any("apt-get install" in line for line in lines)
