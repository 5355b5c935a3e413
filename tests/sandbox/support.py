"""Shared by the sandbox tests."""

import asyncio
import functools
import os
import subprocess
import textwrap
import time
from pathlib import Path

import pytest

from ptc_sandbox import Limits, SandboxUnavailable, Stub, Suspended, choose_launcher

IMAGE = os.environ.get("PTC_EMULATOR_IMAGE")
MIB = 1 << 20

# Small, so that code which runs into a limit does so at once and costs the machine little.
LIMITS = Limits(
    cell_seconds=30, memory_bytes=512 * MIB, processes=64, disk_bytes=32 * MIB, output_bytes=MIB
)

ECHO = Stub("echo", ("value", "extra"))


def on(*kinds):
    """Run a test on these launchers only."""
    return pytest.mark.parametrize("kind", kinds, scope="module")


confined = on("local", "docker")


@functools.cache
def _launcher_or_error(kind, limits):
    try:
        return choose_launcher(kind, image=IMAGE, limits=limits).launcher
    except SandboxUnavailable as error:
        return error


def launcher_for(kind, limits=LIMITS):
    launcher = _launcher_or_error(kind, limits)
    if isinstance(launcher, SandboxUnavailable):
        pytest.skip(str(launcher).partition(". ")[0])
    return launcher


class Recording:
    """A launcher that remembers the sandboxes that the real one started."""

    def __init__(self, launcher):
        self.real = launcher
        self.links = []

    def __getattr__(self, name):
        return getattr(self.real, name)

    def launch(self):
        self.links.append(link := self.real.launch())
        return link

    def kill(self, link):
        if self.name == "docker":
            docker_api().kill(link.container_id)
        else:
            link.process.kill()
        wait_until(lambda: not self.is_alive(link))

    def is_alive(self, link):
        if self.name == "docker":
            return container_exists(link.container_id)
        return link.process.poll() is None

    def survivors(self):
        return [link for link in self.links if self.is_alive(link)]


@functools.cache
def docker_api():
    import docker

    return docker.from_env().api


def container_exists(container_id):
    return bool(docker_api().containers(all=True, filters={"id": container_id}))


def process_state(pid):
    """The first letter of what `ps` says, or "" for a process that is dead."""
    if Path("/proc/self").exists():
        try:
            state = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2]
        except OSError:
            state = ""
    else:
        state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True).stdout
        state = state.decode().strip()
    return state[:1].replace("Z", "")


def wait_until(condition):
    """For changes in other processes, of which nothing tells us."""
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


async def eventually(condition):
    await asyncio.to_thread(wait_until, condition)


async def start(sandbox, code, stubs=(ECHO,), **options):
    return await sandbox.run_python(textwrap.dedent(code), cell_id="cell1", stubs=stubs, **options)


async def converse(sandbox, code, stubs=(ECHO,), **options):
    """Run a cell, echoing each call's `value`. Return the batches of values, and the end."""
    batches = []
    outcome = await start(sandbox, code, stubs, **options)
    while isinstance(outcome, Suspended):
        values = {call.id: call.input.get("value") for call in outcome.calls}
        batches.append([*values.values()])
        outcome = await sandbox.resume({key: str(value) for key, value in values.items()})
    return batches, outcome


async def run(sandbox, code, stubs=(ECHO,), **options):
    _, finished = await converse(sandbox, code, stubs, **options)
    return finished


async def printed(sandbox, code, stubs=(ECHO,), **options):
    """The output of a cell that must succeed."""
    finished = await run(sandbox, code, stubs, **options)
    assert (finished.stderr, finished.return_code) == ("", 0)
    return finished.stdout.removesuffix("\n")


async def read(sandbox, path):
    return b"".join([chunk async for chunk in sandbox.read_file(path)])
