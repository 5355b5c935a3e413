"""Builds the server's Docker image from the installed packages, since no registry has one."""

import hashlib
import shutil
import tempfile
import tomllib
from collections import deque
from importlib import metadata, resources
from pathlib import Path

from ptc_emulator.testkit.process import EmulatorError
from ptc_sandbox import SandboxUnavailable
from ptc_sandbox.engine import Engine

_HERE = Path(__file__).parent
_QUOTED_LOG_LINES = 20


def build_server_image(base_image: str, network: str | None) -> str:
    """The image's tag, which follows from its content: only a change builds it again."""
    log: deque[str] = deque(maxlen=_QUOTED_LOG_LINES)
    with tempfile.TemporaryDirectory() as folder:
        _lay_out_source(Path(folder))
        tag = f"ptc-emulator:{_digest(Path(folder), base_image)}"
        try:
            if not (engine := Engine()).has(tag):
                engine.build(Path(folder), tag, base_image, network, log.append)
        except SandboxUnavailable as error:
            raise EmulatorError("\n".join([f"{error}. {error.remedy}".strip(), *log])) from None
    return tag


def _lay_out_source(root: Path) -> None:
    """Put the installed packages where a clone has them."""
    site, clone = _HERE.parents[2], _HERE.parents[3]
    from_wheel = (_HERE / "project.toml").exists()
    project = _HERE / "project.toml" if from_wheel else clone / "pyproject.toml"
    wheel = tomllib.loads(project.read_text("utf-8"))["tool"]["hatch"]["build"]["targets"]["wheel"]
    included: dict[str, str] = wheel["force-include"]
    ignore = shutil.ignore_patterns("__pycache__", *(Path(name).name for name in included.values()))
    for place in wheel["packages"]:
        shutil.copytree(str(resources.files(Path(place).name)), root / place, ignore=ignore)
    for in_clone, in_wheel in included.items():
        shutil.copy(site / in_wheel if from_wheel else clone / in_clone, root / in_clone)
    (root / "README.md").write_text(metadata.metadata("ptc-emulator")["Summary"], "utf-8")


def _digest(root: Path, base_image: str) -> str:
    digest = hashlib.sha256(base_image.encode())
    for file in sorted(filter(Path.is_file, root.rglob("*"))):
        digest.update(f"\0{file.relative_to(root).as_posix()}\0".encode() + file.read_bytes())
    return digest.hexdigest()[:12]
