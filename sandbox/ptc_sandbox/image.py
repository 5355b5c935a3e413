"""The runtime image: the libraries and programs that the real container documents."""

from collections.abc import Callable
from importlib import resources
from pathlib import Path

from ptc_runtime.pins import PINS

BASE_IMAGE = "python:3.11-slim"
RUNTIME_IMAGE = "ptc-emulator-runtime:latest"


def build_runtime_image(
    *,
    base_image: str | None = None,
    network: str | None = None,
    progress: Callable[[str], None] = print,
    tag: str = RUNTIME_IMAGE,
) -> str:
    """Build the image and return its tag, or raise `SandboxUnavailable`. Takes minutes."""
    from ptc_sandbox.engine import Engine

    pins = " ".join(f"{name}=={pin[0]}" for name, pin in PINS.items() if name != "pip")
    dockerfile = runtime_dockerfile().read_bytes().replace(b"${PINS}", pins.encode())
    Engine().build(dockerfile, tag, base_image or BASE_IMAGE, network, progress)
    return tag


def runtime_dockerfile() -> Path:
    """A wheel has it inside the runtime's package, and a clone beside it."""
    inside = Path(str(resources.files("ptc_runtime")), "Dockerfile")
    return inside if inside.exists() else inside.parents[1] / "Dockerfile"
