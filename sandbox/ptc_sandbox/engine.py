"""A Docker engine's images. Importing the SDK is slow, so this module is imported on demand."""

import io
from collections.abc import Callable, Iterable
from typing import Any

import docker
from docker.errors import APIError, DockerException, ImageNotFound
from urllib3.exceptions import HTTPError

from ptc_sandbox.errors import SandboxUnavailable

ENGINE_ERRORS = (DockerException, HTTPError, OSError)  # Those of `requests` are OSErrors.

_HELLO_SECONDS = 5
_REQUEST_SECONDS = 30


class Engine:
    """The engine that the `docker` command would use."""

    def __init__(self) -> None:
        try:
            self._client = docker.from_env(timeout=_HELLO_SECONDS)
        except ENGINE_ERRORS as error:
            raise SandboxUnavailable(f"no Docker engine answers ({explain(error)})") from error
        self.api = self._client.api
        self.api.timeout = _REQUEST_SECONDS
        # The SDK pools connections by URL, so it would keep idle ones for containers long gone.
        self.api.headers["Connection"] = "close"

    def configuration(self, image: str) -> dict[str, Any]:
        return self._client.images.get(image).attrs.get("Config") or {}

    def has(self, image: str) -> bool:
        try:
            self.configuration(image)
        except ImageNotFound:
            return False
        return True

    def pull(self, image: str, progress: Callable[[str], None]) -> None:
        progress(f"Pulling {image}")
        try:
            _follow(self.api.pull(image, stream=True, decode=True), progress)
        except ENGINE_ERRORS as error:
            raise SandboxUnavailable(f"could not pull {image} ({explain(error)})") from error

    def build(
        self,
        dockerfile: bytes,
        tag: str,
        arguments: dict[str, str],
        network: str | None,
        progress: Callable[[str], None],
    ) -> None:
        try:
            events = self.api.build(
                fileobj=io.BytesIO(dockerfile),
                tag=tag,
                buildargs=arguments,
                network_mode=network,
                rm=True,
                forcerm=True,
                decode=True,
            )
            _follow(events, progress)
        except ENGINE_ERRORS as error:
            raise SandboxUnavailable(f"could not build {tag}: {explain(error)}") from error


def _follow(events: Iterable[dict[str, Any]], progress: Callable[[str], None]) -> None:
    """Report a build's output, and each change in the status of a layer."""
    statuses: dict[str, str] = {}
    for event in events:
        if "error" in event:
            raise DockerException(event["error"])
        for line in filter(str.strip, event.get("stream", "").splitlines()):
            progress(line)
        layer, status = event.get("id", ""), event.get("status")
        if status and statuses.get(layer) != status:
            statuses[layer] = status
            progress(f"{layer}: {status}" if layer else status)


def explain(error: BaseException) -> str:
    """The root cause, without the layers of HTTP client that the SDK wraps around it."""
    while not isinstance(error, APIError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return str(getattr(error, "explanation", None) or getattr(error, "strerror", None) or error)
