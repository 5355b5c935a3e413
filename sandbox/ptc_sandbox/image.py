"""The runtime image: the libraries and programs that the real container documents."""

import hashlib
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from ptc_runtime.pins import PINS

if TYPE_CHECKING:
    from ptc_sandbox.engine import Engine

BASE_IMAGE = "python:3.11-slim"
RUNTIME_IMAGE = "ptc-emulator-runtime:latest"

_REQUIREMENTS = " ".join(f"{name}=={pin.version}" for name, pin in PINS.items() if name != "pip")
_PINS_LABEL = "ptc-emulator.pins"
_PINS_DIGEST = hashlib.sha256(_REQUIREMENTS.encode()).hexdigest()[:16]


def default_image(engine: "Engine", progress: Callable[[str], None]) -> str:
    """The runtime image if it was built with today's pins, or else the base image."""
    if not engine.has(RUNTIME_IMAGE):
        return BASE_IMAGE
    if (engine.configuration(RUNTIME_IMAGE).get("Labels") or {}).get(_PINS_LABEL) == _PINS_DIGEST:
        return RUNTIME_IMAGE
    progress(
        f"{RUNTIME_IMAGE} has another release's libraries, so {BASE_IMAGE} is used. "
        "Run `ptc-emulator image build` again."
    )
    return BASE_IMAGE


def build_runtime_image(
    *,
    base_image: str | None = None,
    network: str | None = None,
    progress: Callable[[str], None] = print,
    tag: str = RUNTIME_IMAGE,
) -> str:
    """Build the image and return its tag, or raise `SandboxUnavailable`. Takes minutes."""
    from ptc_sandbox.engine import Engine

    dockerfile = runtime_dockerfile().read_bytes().replace(b"${PINS}", _REQUIREMENTS.encode())
    dockerfile += f"LABEL {_PINS_LABEL}={_PINS_DIGEST}\n".encode()
    Engine().build(dockerfile, tag, base_image or BASE_IMAGE, network, progress)
    return tag


def runtime_dockerfile() -> Path:
    """A wheel has it inside the runtime's package, and a clone beside it."""
    inside = Path(str(resources.files("ptc_runtime")), "Dockerfile")
    return inside if inside.exists() else inside.parents[1] / "Dockerfile"
