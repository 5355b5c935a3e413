"""Fixtures for tests that look at the Docker engine itself."""

import os
import uuid
from contextlib import closing

import docker
import pytest

from ptc_sandbox import choose_launcher
from tests.support import sandboxes


@pytest.fixture(scope="session")
def engine():
    sandboxes.require("docker")
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture(scope="session")
def base_image(engine):
    return choose_launcher("docker", image=os.environ.get("PTC_EMULATOR_IMAGE")).launcher.image


class WatchedImage:
    """Another name for the tests' image, which tells one server's containers from all others."""

    def __init__(self, engine):
        self.name = f"ptc-emulator-test:{uuid.uuid4()}"
        self._engine = engine

    def containers(self):
        return [
            each for each in self._engine.api.containers(all=True) if each["Image"] == self.name
        ]


@pytest.fixture
def watched_image(engine, base_image):
    image = WatchedImage(engine)
    engine.api.tag(base_image, *image.name.split(":"))
    yield image
    engine.api.remove_image(image.name, force=True)
