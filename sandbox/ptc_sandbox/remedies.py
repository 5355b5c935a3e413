"""What to do about a sandbox that can't be had, given this machine and the cause."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")
_SYSCTL = Path("/proc/sys")
_USERNS_SETTINGS = {
    # The setting, the value that forbids user namespaces, and one that allows them.
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),  # Ubuntu, since 24.04.
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}


def for_no_engine(why: str = "") -> str:
    if why in ("Permission denied", "Access is denied"):
        group = "docker-users" if sys.platform == "win32" else "docker"
        return f"To use Docker, join the `{group}` group and log in again."
    if os.environ.get("DOCKER_HOST"):
        return "Start the Docker engine that DOCKER_HOST names, or unset that variable."
    if _in_a_container():
        return "Give this container a Docker engine: mount its socket, or set DOCKER_HOST."
    product = "Docker" if sys.platform == "linux" else "Docker Desktop"
    if shutil.which("docker"):
        return f"Start {product}, or whichever engine `docker` uses."
    return f"Install and start {product}."


def for_failed_pull(image: str, why: str) -> str:
    if re.search(r"(?i)too ?many ?requests|rate limit", why):
        return "The registry limits pulls: run `docker login`, wait, or use a mirror's image."
    if is_refusal(why) or re.search(r"not found|manifest unknown", why):
        return "Check the image's name, and run `docker login` if it is private."
    return f"Check the engine's network and proxy settings, until `docker pull {image}` works."


def is_refusal(why: str) -> bool:
    """Whether a registry's error is about who is asking."""
    return bool(
        re.search(r"unauthorized|denied|authenticat|credentials|\b40[13]\b", why, re.IGNORECASE)
    )


def for_no_namespaces() -> str:
    if _in_a_container():  # Its engine forbids them, whatever the kernel's settings.
        return ""
    for name, (forbids, allows) in _USERNS_SETTINGS.items():
        with suppress(OSError):
            if _SYSCTL.joinpath(*name.split(".")).read_text("ascii").strip() == forbids:
                return f"`sudo sysctl {name}={allows}` allows the `local` sandbox."
    return ""


def _in_a_container() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ or any(
        os.access(mark, os.F_OK) for mark in _CONTAINER_MARKS
    )
