"""A launcher has one job: start Python on the bootstrap program and hand back a byte stream."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import ClassVar, Literal

from ptc_runtime import bootstrap
from ptc_runtime.libraries import CACHE_MOUNT
from ptc_runtime.protocol import Role, RuntimeSettings
from ptc_sandbox.errors import SandboxUnavailable

ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "MPLBACKEND": "Agg",
    "PYTHONHASHSEED": "0",  # Sets print in the same order in every sandbox.
    # One CPU, as in the real container. A thread for each core would eat into the limits.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Limits:
    """What one sandbox may use. Not every launcher can enforce each: see docs/sandboxes.md."""

    cell_seconds: float = 90
    """For one cell or command, not counting time suspended."""
    memory_bytes: int = 4 << 30
    processes: int = 256
    """Threads count."""
    disk_bytes: int = 512 << 20
    """For each work folder, and so for any one file."""
    output_bytes: int = 16 << 20
    """For each of stdout and stderr, in one execution."""
    cpus: float = 1


DEFAULT_LIMITS = Limits()


class Link(ABC):
    """A started sandbox. What is written to `socket` is its standard input."""

    socket: socket.socket
    settings: RuntimeSettings

    def unwrap(self, data: bytes) -> bytes:
        """Its standard output, given the next bytes read from `socket`."""
        return data

    @abstractmethod
    def destroy(self) -> str:
        """Block until nothing is left of it, and return what it wrote to standard error.

        Call this once, after closing `socket`.
        """


class Launcher(ABC):
    name: ClassVar[Literal["docker", "local", "unconfined", "none"]]
    can_launch = True
    confined = True
    """Whether its sandboxes have processes and a root folder of their own."""
    image: str | None = None
    fallback: "Callable[[SandboxUnavailable], Launcher] | None" = None
    """While it is on trial: given why its first sandbox did not start, finds another launcher."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits

    @abstractmethod
    def launch(self) -> Link:
        """Start a sandbox, or raise `SandboxUnavailable`. Blocks, and may run in any thread."""

    @abstractmethod
    def launch_installer(self, *, network: bool = False) -> Link:
        """Likewise start the same Python where it may write to the cache. No code runs there."""

    def _settings(
        self,
        rlimits: dict[str, int],
        *,
        root: str = "/",
        show: dict[str, str] | None = None,
        cache: str = CACHE_MOUNT,
    ) -> RuntimeSettings:
        return RuntimeSettings(
            root=root,
            confined=self.confined,
            show=show,
            cache=cache,
            site_packages=self.image is not None,
            cell_seconds=self.limits.cell_seconds,
            output_bytes=self.limits.output_bytes,
            memory_bytes=self.limits.memory_bytes,
            disk_bytes=self.limits.disk_bytes,
            rlimits={"RLIMIT_CORE": 0, "RLIMIT_FSIZE": self.limits.disk_bytes, **rlimits},
        )


def bootstrap_arguments() -> list[str]:
    return ["-s", "-c", _runtime_sources()["ptc_runtime.bootstrap"]]


def bootstrap_payload(settings: RuntimeSettings, *, role: Role = "supervisor") -> bytes:
    """The first thing to write to a link: the runtime itself, as the bootstrap expects it."""
    return bootstrap.encode(_runtime_sources(), settings, role)


@cache
def _runtime_sources() -> dict[str, str]:
    return {
        f"ptc_runtime.{file.name[:-3]}".removesuffix(".__init__"): file.read_text("utf-8")
        for file in resources.files("ptc_runtime").iterdir()
        if file.name.endswith(".py")
    }
