import io
import sys
import uuid

import pytest

from ptc_sandbox import Pool
from tests.sandbox.support import Recording, docker_api, launcher_for


def pytest_generate_tests(metafunc):
    """A test runs on every launcher, unless `on` names some."""
    named = {mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")}
    if "kind" in metafunc.fixturenames and "kind" not in named:
        metafunc.parametrize("kind", ["local", "docker", "unconfined"], scope="module")


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio", {"use_uvloop": sys.platform != "win32"}


@pytest.fixture(scope="module")
async def shared_pool(kind):
    async with Pool(launcher_for(kind)) as pool:
        yield pool


@pytest.fixture
async def sandbox(shared_pool):
    """Reused from test to test, so each one also checks the scrub after the one before."""
    sandbox = await shared_pool.lease()
    yield sandbox
    shared_pool.release(sandbox)


@pytest.fixture
def launcher(kind):
    return Recording(launcher_for(kind))


@pytest.fixture
async def pool(launcher):
    async with Pool(launcher) as pool:
        yield pool
    assert not launcher.survivors()


@pytest.fixture
def derive_image():
    """Build an image from the tests' own, with a few more instructions."""
    base, tags = launcher_for("docker").image, []

    def derive(instructions):
        tags.append(tag := f"ptc-emulator-test:{uuid.uuid4()}")
        dockerfile = io.BytesIO(f"FROM {base}\n{instructions}".encode())
        events = [
            *docker_api().build(
                fileobj=dockerfile, tag=tag, network_mode="none", rm=True, forcerm=True, decode=True
            )
        ]
        assert "error" not in events[-1]
        return tag

    yield derive
    for tag in tags:
        docker_api().remove_image(tag)
