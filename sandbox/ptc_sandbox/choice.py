"""Which sandbox to use, and why."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from ptc_sandbox.errors import SandboxUnavailable
from ptc_sandbox.image import BASE_IMAGE, RUNTIME_IMAGE
from ptc_sandbox.launcher import DEFAULT_LIMITS, Launcher, Limits
from ptc_sandbox.process_launchers import LocalLauncher, UnconfinedLauncher

Kind = Literal["auto", "docker", "local", "unconfined"]

_GET_DOCKER = "Install and start Docker for the `docker` sandbox, which confines code best."
_GET_LIBRARIES = (
    "Run `ptc-emulator image build` for the real container's libraries, such as pandas."
)
_CHOICES = (
    "The choices are `--sandbox docker` (needs a Docker engine, and an image with Python 3.11 or "
    "later), `--sandbox local` (needs Linux with user namespaces allowed) and "
    "`--sandbox unconfined` (runs code with your own rights: only for a throwaway machine)."
)


@dataclass(frozen=True)
class Choice:
    launcher: Launcher
    reason: str
    """Why this one, as a clause."""
    advice: tuple[str, ...] = ()
    """How to get a better one, as sentences."""


def choose_launcher(
    kind: Kind = "auto",
    *,
    image: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    progress: Callable[[str], None] = lambda line: None,
) -> Choice:
    """Find a sandbox that works here, or raise `SandboxUnavailable`.

    `auto` is `docker`, or else `local`, and never `unconfined`. This blocks, for as long as it
    takes to pull a missing image; `progress` hears of that line by line.
    """
    if kind not in get_args(Kind):
        raise ValueError(f"the sandbox must be one of {', '.join(get_args(Kind))}, not {kind!r}")
    if kind == "unconfined":
        warning = "Code runs with your own rights. Use `--sandbox auto` to confine it."
        return Choice(UnconfinedLauncher(limits), "it was asked for by name", (warning,))

    obstacles = {}
    if kind in ("auto", "docker"):
        try:
            return _docker(image, limits, progress)
        except SandboxUnavailable as error:
            obstacles["docker"] = str(error)
    if kind in ("auto", "local"):
        try:
            (launcher := LocalLauncher(limits)).probe()
            return Choice(launcher, obstacles.get("docker", "it was asked for"), (_GET_DOCKER,))
        except SandboxUnavailable as error:
            obstacles["local"] = str(error)
    causes = " ".join(
        f"The `{name}` sandbox can't be used: {why}." for name, why in obstacles.items()
    )
    raise SandboxUnavailable(f"{causes} {_CHOICES}")


def _docker(image: str | None, limits: Limits, progress: Callable[[str], None]) -> Choice:
    if not _may_have_docker():
        raise SandboxUnavailable("no Docker engine was found")
    from ptc_sandbox.docker_launcher import DockerLauncher
    from ptc_sandbox.engine import ENGINE_ERRORS, Engine, explain

    engine = Engine()
    try:
        advice = () if image or engine.has(RUNTIME_IMAGE) else (_GET_LIBRARIES,)
        image = image or (BASE_IMAGE if advice else RUNTIME_IMAGE)
        if not engine.has(image):
            engine.pull(image, progress)
        launcher = DockerLauncher(engine, image, limits)
    except ENGINE_ERRORS as error:
        raise SandboxUnavailable(f"the Docker engine refused: {explain(error)}") from error
    launcher.sweep()
    return Choice(launcher, f"a Docker engine answers and has the image {image}", advice)


def _may_have_docker() -> bool:
    """Spares a machine with no trace of Docker the time that the SDK takes to import."""
    return (
        sys.platform != "linux"
        or any(name in os.environ for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG"))
        or os.access("/var/run/docker.sock", os.F_OK)
        or os.access(os.path.expanduser("~/.docker"), os.F_OK)  # noqa: PTH111 - this one never raises
    )
