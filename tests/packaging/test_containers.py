"""The server in a container: docker-compose and testcontainers, on a real engine."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
import uuid
from functools import partial

import pytest
import yaml
from testcontainers.core.config import testcontainers_config

from ptc_emulator import Emulator, EmulatorError
from ptc_emulator.demo import SCRIPT, agent
from ptc_emulator.testcontainers import EmulatorContainer
from tests.support.agents import CODE, Chat
from tests.support.commands import (
    DEMO_ANSWER,
    EXAMPLES,
    ROOT,
    code_blocks,
    commit_all,
    copy_of_the_source,
    execute,
    program,
)

pytestmark = pytest.mark.timeout(900)

SOCKET_FREE = ["-f", "docker-compose.yml", "-f", "docker-compose.socket-free.yml"]


def demo_answer(emulator):
    *_, last = agent.converse(emulator.client())
    return last["content"][-1]["text"]


@pytest.fixture(scope="module", autouse=True)
def settings_for_a_closed_engine():
    """CI's engine can't pull Ryuk, the reaper, and gives its bridge networks no route out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PTC_EMULATOR_BUILD_NETWORK", "host")
        patch.setenv("TESTCONTAINERS_RYUK_DISABLED", "true")
        patch.setenv("TESTCONTAINERS_HOST_OVERRIDE", "127.0.0.1")
        patch.setattr(testcontainers_config, "ryuk_disabled", True)
        patch.setattr(testcontainers_config, "tc_host_override", "127.0.0.1")
        yield


@pytest.fixture(scope="module")
def built_images(engine):
    """Images to remove at the very end, so that later builds find their layers in the cache."""
    names = set()
    yield names
    for name in names:
        if engine.images.list(name):
            engine.images.remove(name)


@pytest.fixture(scope="module")
def compose_command(engine):
    plugin = [program("docker"), "compose"]
    if subprocess.run([*plugin, "version"], capture_output=True, check=False).returncode == 0:
        return plugin
    return [program("docker-compose")]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = copy_of_the_source(tmp_path_factory.mktemp(f"ptc-test-{uuid.uuid4().hex[:8]}-"))
    for file in [ROOT / ".dockerignore", *ROOT.glob("docker-compose*.yml")]:
        shutil.copy(file, folder)
    shutil.copytree(EXAMPLES, folder / "examples", ignore=shutil.ignore_patterns("node_modules"))
    shutil.copy(SCRIPT, folder / "examples/scripts")
    return folder


@pytest.fixture
def compose(compose_command, clone, base_image, watched_image, built_images):
    env = {
        "PTC_EMULATOR_PORT": 0,
        "PTC_EMULATOR_BASE_IMAGE": base_image,
        "PTC_EMULATOR_IMAGE": watched_image.name,
    }
    built_images.update(f"{clone.name}-{service}" for service in ("emulator", "agent"))

    def run(*arguments, status=0, cwd=clone, **changes):
        return execute(*compose_command, *arguments, cwd=cwd, env=env | changes, status=status)

    yield run
    run("--profile", "example", "down")


def test_compose_runs_code_in_siblings_and_down_leaves_none(compose, watched_image):
    compose("up", "--wait")
    service = json.loads(compose("ps", "--format", "json").stdout)
    assert service["Health"] == "healthy"
    (published,) = service["Publishers"]
    assert published["URL"] == "127.0.0.1"

    with Emulator(f"http://127.0.0.1:{published['PublishedPort']}") as emulator:
        assert demo_answer(emulator) == DEMO_ANSWER
    assert watched_image.containers()
    compose("down")
    assert watched_image.containers() == []


def test_compose_exits_as_the_agent_does(compose, tmp_path):
    job = ["up", "--build", "--exit-code-from", "agent", "agent"]
    output = compose(*job).stdout
    assert "The best store was store-06" in output
    assert "3 requests, no problems." in output

    script = (EXAMPLES / "scripts/batch.yaml").read_text()
    (tmp_path / "batch.yaml").write_text(f"{script}  - text: A step to spare.\n")
    failed = compose(*job, status=1, PTC_EMULATOR_SCRIPTS=tmp_path)
    assert "unreached_steps" in failed.stdout + failed.stderr


def test_the_service_example_passes_in_containers_and_in_parallel(
    compose, compose_command, clone, built_images
):
    folder, name = clone / "examples/service", f"{clone.name}-service"
    built_images.update([f"{name}-emulator", f"{name}-app"])
    theirs = partial(compose, "--project-name", name, "--profile", "app", cwd=folder)
    (start,) = re.findall(
        'SERVICE_COMMAND="docker compose (.*)"', code_blocks("services.md", "sh")[1]
    )
    try:
        theirs("build")
        theirs("up", "--wait", "emulator")
        env = {
            "PTC_EMULATOR_URL": "http://" + theirs("port", "emulator", 4270).stdout.strip(),
            "SERVICE_COMMAND": shlex.join([*compose_command, "--project-name", name]) + f" {start}",
        }
        finished = execute(
            sys.executable, "-m", "pytest", "-n2", "test_app.py", cwd=folder, env=env
        )
        assert "3 passed" in finished.stdout
    finally:
        theirs("down", "--remove-orphans")


def test_the_socket_free_variant(compose, engine, watched_image):
    compose(*SOCKET_FREE, "up", "--wait")
    container = engine.containers.get(compose("ps", "--quiet").stdout.strip())
    assert [mount["Destination"] for mount in container.attrs["Mounts"]] == ["/scripts"]

    with Emulator("http://" + compose("port", "emulator", 4270).stdout.strip()) as emulator:
        assert emulator.health()["sandbox"] == "unconfined"
        assert demo_answer(emulator) == DEMO_ANSWER
    assert watched_image.containers() == []


@pytest.fixture
def git_server(clone):
    """The URL of the clone, served on loopback."""
    commit_all(clone)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program("git"), "daemon", "--listen=127.0.0.1", f"--port={port}", "--export-all"]
    command += ["--verbose", f"--base-path={clone.parent}", clone]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as daemon:
        daemon.stderr.readline()  # It is ready.
        yield f"git://127.0.0.1:{port}/{clone.name}"
        daemon.terminate()


def test_another_project_builds_it_from_a_git_url(
    compose, git_server, tmp_path, base_image, watched_image, built_images
):
    project = tmp_path / f"ptc-test-{uuid.uuid4().hex[:8]}"
    shutil.copytree(EXAMPLES / "compose", project)
    build = {"network": "host", "args": {"BASE_IMAGE": base_image}}
    override = {"build": build, "environment": {"PTC_EMULATOR_IMAGE": watched_image.name}}
    (project / "compose.override.yaml").write_text(yaml.dump({"services": {"emulator": override}}))
    built_images.add(f"{project.name}-emulator")
    theirs = partial(compose, cwd=project, PTC_EMULATOR_SOURCE=git_server)
    try:
        theirs("up", "--wait")
        with Emulator("http://" + theirs("port", "emulator", 4270).stdout.strip()) as emulator:
            assert Chat(emulator, tools=[CODE]).send()["content"][-1]["text"] == "The answer is 42."
    finally:
        theirs("down")


def test_the_manuals_way_to_extend_a_clone_mounts_the_projects_scripts(compose, clone, tmp_path):
    (example,) = (each for each in code_blocks("ci.md", "yaml") if "extends" in each)
    (tmp_path / "compose.yaml").write_text(example.replace("../ptc-emulator", clone.as_posix()))
    service = yaml.safe_load(compose("config", cwd=tmp_path).stdout)["services"]["emulator"]
    assert service["build"]["context"] == str(clone)
    sources = {volume["target"]: volume["source"] for volume in service["volumes"]}
    assert sources["/scripts"] == str(tmp_path / "scripts")


@pytest.fixture(scope="module")
def server_image(engine, base_image, built_images):
    """The image that the class builds when it is given none."""
    earlier = {tag for image in engine.images.list("ptc-emulator") for tag in image.tags}
    with EmulatorContainer(base_image=base_image, sandbox="unconfined") as container:
        built_images.update({container.image} - earlier)
        return container.image


def test_testcontainers_hands_back_an_emulator(server_image, watched_image):
    options = {"scripts": SCRIPT, "image": watched_image.name}
    with EmulatorContainer(server_image, **options) as container:
        emulator = container.get_emulator()
        assert demo_answer(emulator) == DEMO_ANSWER
        assert len(emulator.calls) == 4
        assert container.get_emulator().calls == []
        assert watched_image.containers()
    assert watched_image.containers() == []


def test_testcontainers_without_the_socket(server_image):
    with EmulatorContainer(server_image, sandbox="unconfined") as container:
        emulator = container.get_emulator()
        emulator.load(SCRIPT)
        assert demo_answer(emulator) == DEMO_ANSWER
        (wrapped := container.get_wrapped_container()).reload()
        assert wrapped.attrs["Mounts"] == []
        assert [each["HostIp"] for each in wrapped.ports["4270/tcp"]] == ["127.0.0.1"]


def test_testcontainers_says_why_the_server_did_not_start(server_image, tmp_path):
    with pytest.raises(EmulatorError, match="no such file or folder"):
        EmulatorContainer(server_image, scripts=tmp_path / "missing")
    (tmp_path / "a.yaml").write_text("steps: []")
    with pytest.raises(EmulatorError, match=r"did not start.*a\.yaml:1: steps"):
        EmulatorContainer(server_image, scripts=tmp_path).__enter__()


def test_the_manuals_testcontainers_example_runs(server_image, built_images):
    (example,) = code_blocks("ci.md", "python")
    finished = execute(sys.executable, "-c", f"{example}\nprint(container.image)", cwd=ROOT)
    answer, image = finished.stdout.splitlines()
    if image != server_image:
        built_images.add(image)
    assert answer == "The answer is 42."


def test_the_github_workflow_is_valid():
    execute(program("actionlint"), EXAMPLES / "ci/github-actions.yml")
