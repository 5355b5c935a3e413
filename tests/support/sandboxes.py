"""Which sandboxes this machine can give the tests."""

import os
import sys
from functools import cache

import pytest

from ptc_emulator.cli.sandboxes import show_progress
from ptc_sandbox import SandboxUnavailable, choose_launcher

KINDS = ("docker", "local", "unconfined")
QUICKEST = "docker" if sys.platform == "win32" else "unconfined"


@cache
def obstacle(kind):
    try:
        choose_launcher(kind, image=os.environ.get("PTC_EMULATOR_IMAGE"), progress=show_progress)
    except SandboxUnavailable as error:
        return str(error).partition(". ")[0]
    return None


def best():
    usable = (kind for kind in KINDS if not obstacle(kind))
    return next(usable, None) or pytest.exit(f"{obstacle('docker')}, and Windows has no other")


def require(kind):
    if obstacle(kind):
        pytest.skip(obstacle(kind))


def nowhere(folder):
    """A `DOCKER_HOST` at which nothing listens."""
    return f"npipe:////./pipe/{folder.name}" if sys.platform == "win32" else f"unix://{folder}/none"
