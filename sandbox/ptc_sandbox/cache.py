"""Where installed libraries are kept: in a folder, or for `docker` in a volume of the engine."""

import hashlib
import os
from pathlib import Path

_VOLUME = "ptc-emulator-libraries"


def cache_folder() -> Path:
    home = os.path.expanduser("~")  # noqa: PTH111 - this one never raises
    return (_chosen_folder() or Path(home, ".cache", "ptc-emulator")).absolute()


def cache_volume() -> str:
    """Whoever chooses another folder gets another volume too."""
    folder = _chosen_folder()
    return f"{_VOLUME}-{hashlib.sha256(bytes(folder)).hexdigest()[:8]}" if folder else _VOLUME


def archive_folder() -> Path | None:
    """Where copies of the volume's contents are kept, for a CI system that saves only folders."""
    return cache_folder() / "archives" if os.environ.get("PTC_EMULATOR_CACHE") else None


def _chosen_folder() -> Path | None:
    if folder := os.environ.get("PTC_EMULATOR_CACHE"):
        return Path(folder).expanduser()
    return Path(caches, "ptc-emulator") if (caches := os.environ.get("XDG_CACHE_HOME")) else None
