"""Where installed libraries are kept: a folder, or for `docker` a volume named after the folder."""

import hashlib
import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("PTC_EMULATOR_CACHE"):
        return Path(chosen).expanduser().absolute()
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 - this one never raises
    return Path(caches, "ptc-emulator").absolute()


def cache_volume() -> str:
    return f"ptc-emulator-libraries-{hashlib.sha256(bytes(cache_folder())).hexdigest()[:8]}"
