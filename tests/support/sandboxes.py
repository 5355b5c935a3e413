"""Which sandboxes this machine can give the tests."""

import os
from functools import cache

import pytest

from ptc_sandbox import SandboxUnavailable, choose_launcher

KINDS = ("docker", "local", "unconfined")


@cache
def obstacle(kind):
    try:
        choose_launcher(kind, image=os.environ.get("PTC_EMULATOR_IMAGE"))
    except SandboxUnavailable as error:
        return str(error).partition(" The choices")[0]
    return None


def best():
    return next(kind for kind in KINDS if not obstacle(kind))


def require(kind):
    if obstacle(kind):
        pytest.skip(obstacle(kind))
