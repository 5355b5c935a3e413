"""Which sandbox to use, and why."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from ptc_sandbox import remedies
from ptc_sandbox.errors import SandboxUnavailable
from ptc_sandbox.image import default_image
from ptc_sandbox.launcher import DEFAULT_LIMITS, Launcher, Limits, Link
from ptc_sandbox.process_launchers import LocalLauncher, UnconfinedLauncher

if TYPE_CHECKING:
    from ptc_sandbox.docker_launcher import DockerLauncher

Kind = Literal["auto", "docker", "local", "unconfined"]


@dataclass(frozen=True)
class Choice:
    launcher: Launcher
    reason: str
    """Why this one, as a clause."""
    advice: tuple[str, ...] = ()
    """How to get a better one, as sentences."""


class NoLauncher(Launcher):
    """Stands in where no sandbox can be had, so that only running code fails."""

    name = "none"
    can_launch = False

    def __init__(self, reason: str) -> None:
        super().__init__(DEFAULT_LIMITS)
        self._reason = reason

    def launch(self) -> Link:
        raise SandboxUnavailable(self._reason)

    def launch_installer(self, *, network: bool = False) -> Link:
        return self.launch()


def choose_launcher(
    kind: Kind = "auto",
    *,
    image: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    progress: Callable[[str], None] = lambda line: None,
    offline: bool = False,
    how_to_ask: str = "pass `--sandbox {}`",
    defer_trial: bool = False,
) -> Choice:
    """Find a sandbox that works here, or raise `SandboxUnavailable` with advice for this machine.

    `auto` is `docker`, or else `local`, and never `unconfined`. Unless `offline`, this blocks while
    it pulls a missing image, and `progress` hears of that line by line. `how_to_ask` is the way
    that the advice says to ask for another kind.

    `auto` starts a container before it trusts an engine. With `defer_trial` nobody waits for that:
    a pool's first sandbox is the trial, and the pool changes its launcher if that fails.
    """
    if kind not in get_args(Kind):
        raise ValueError(f"the sandbox must be one of {', '.join(get_args(Kind))}, not {kind!r}")
    automatic: tuple[str, ...] = ("docker", "local") if sys.platform == "linux" else ("docker",)

    def first_of(names: Sequence[str], obstacles: dict[str, SandboxUnavailable]) -> Choice:
        for name in names:
            try:
                if name == "local":
                    return _local(limits, obstacles.get("docker"))
                if name == "unconfined":
                    return _unconfined(limits, how_to_ask)
                launcher = _docker(image, limits, progress, offline)
                if kind == "auto" and defer_trial:
                    launcher.fallback = fall_back
                elif kind == "auto":
                    launcher.probe()
                return Choice(
                    launcher, f"a Docker engine answers and has the image {launcher.image}"
                )
            except SandboxUnavailable as error:
                obstacles[name] = error
        raise _none_works(obstacles, kind != "auto" and automatic != (kind,), how_to_ask)

    def fall_back(error: SandboxUnavailable) -> Launcher:
        launcher = first_of(automatic[1:], {"docker": error}).launcher
        why = " ".join(str(error).split())  # A container's last words may take many lines.
        progress(f"Using the `{launcher.name}` sandbox, because {why}.")
        return launcher

    return first_of(automatic if kind == "auto" else (kind,), {})


def _none_works(
    obstacles: dict[str, SandboxUnavailable], auto_may_work: bool, how_to_ask: str
) -> SandboxUnavailable:
    sentences = [f"The `{name}` sandbox can't be used: {why}." for name, why in obstacles.items()]
    sentences += [error.remedy for error in obstacles.values() if error.remedy]
    if auto_may_work:
        sentences.append(f"To use whichever sandbox works here, {how_to_ask.format('auto')}.")
    if sys.platform != "win32":
        sentences.append(
            "To run code with your own rights instead, which suits a throwaway machine or scripts "
            f"that you trust, {how_to_ask.format('unconfined')}."
        )
    return SandboxUnavailable(" ".join(sentences))


def _docker(
    image: str | None, limits: Limits, progress: Callable[[str], None], offline: bool
) -> "DockerLauncher":
    if not _may_have_docker():
        raise SandboxUnavailable("no Docker engine was found", remedies.for_no_engine())
    from ptc_sandbox.docker_launcher import DockerLauncher
    from ptc_sandbox.engine import ENGINE_ERRORS, Engine, explain

    engine = Engine()
    try:
        image = image or default_image(engine, progress)
        if not engine.has(image):
            if offline:
                reason = f"the engine lacks the image {image}, and nothing is pulled offline"
                raise SandboxUnavailable(reason, f"Run `docker pull {image}`.")
            engine.pull(image, progress)
        launcher = DockerLauncher(engine, image, limits)
    except ENGINE_ERRORS as error:
        raise SandboxUnavailable(f"the Docker engine refused: {explain(error)}") from error
    launcher.remove_orphans()
    return launcher


def _local(limits: Limits, no_docker: SandboxUnavailable | None) -> Choice:
    try:
        (launcher := LocalLauncher(limits)).probe()
    except SandboxUnavailable as error:
        raise SandboxUnavailable(str(error), remedies.for_no_namespaces()) from error
    if no_docker is None:
        return Choice(launcher, "it was asked for")
    advice = f"The `docker` sandbox confines code best. {no_docker.remedy}".strip()
    return Choice(launcher, str(no_docker), (advice,))


def _unconfined(limits: Limits, how_to_ask: str) -> Choice:
    if sys.platform == "win32":
        raise SandboxUnavailable("it needs Linux or macOS")
    warning = f"Code runs with your own rights. To confine it, {how_to_ask.format('auto')}."
    return Choice(UnconfinedLauncher(limits), "it was asked for by name", (warning,))


def _may_have_docker() -> bool:
    """Spares a machine with no trace of Docker the time that the SDK takes to import."""
    return (
        sys.platform != "linux"
        or any(name in os.environ for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG"))
        or os.access("/var/run/docker.sock", os.F_OK)
        or os.access(os.path.expanduser("~/.docker"), os.F_OK)  # noqa: PTH111 - this one never raises
    )
