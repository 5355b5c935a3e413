"""A Docker engine and its images. The SDK is slow to import, so import this on demand."""

import io
import json
import os
import ssl
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import docker
from docker import auth
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.context import ContextAPI
from docker.credentials import StoreError
from docker.errors import DockerException, ImageNotFound
from docker.tls import TLSConfig
from docker.utils import kwargs_from_env, parse_repository_tag
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError

from ptc_sandbox import remedies, tunnel
from ptc_sandbox.errors import SandboxUnavailable

ENGINE_ERRORS = (DockerException, HTTPError, OSError)  # Those of `requests` are OSErrors.
STALL_SECONDS = 45
"""How long a pull may make no progress."""

_HELLO_SECONDS = 5
_REQUEST_SECONDS = 30
_REPORT_SECONDS = 3


class _Client(docker.APIClient):
    def _set_auth_headers(self, headers: dict[str, str]) -> None:
        """A build needs no credentials, since its base is pulled first. The SDK would read them
        all, and fail if any helper is missing."""


class _TlsAdapter(HTTPAdapter):
    """Trusts what the `docker` command trusts: the engine's own authority, on the same terms.

    `requests` would let `REQUESTS_CA_BUNDLE` replace that authority. From Python 3.13 it refuses
    one without a key usage extension, such as older releases of docker-in-docker make.
    """

    def __init__(self, tls: TLSConfig) -> None:
        self._context = ssl.create_default_context(cafile=tls.ca_cert if tls.verify else None)
        self._context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._context.check_hostname = self._verify = bool(tls.verify)
        if tls.cert:
            self._context.load_cert_chain(*tls.cert)
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._context)

    def proxy_manager_for(self, *arguments: Any, **options: Any) -> Any:
        return super().proxy_manager_for(*arguments, **options, ssl_context=self._context)

    def cert_verify(self, conn: Any, *arguments: Any, **options: Any) -> None:
        conn.cert_reqs = "CERT_REQUIRED" if self._verify else "CERT_NONE"

    def send(self, request: Any, *arguments: Any, **options: Any) -> Any:
        options.update(verify=self._verify, cert=None)  # The context holds the certificates.
        return super().send(request, *arguments, **options)


class Engine:
    """The engine that the `docker` command would use."""

    def __init__(self) -> None:
        try:
            with _connect(MINIMUM_DOCKER_API_VERSION, _HELLO_SECONDS) as hello:
                about = hello.version(api_version=False)
            self.api = _connect(about["ApiVersion"], _REQUEST_SECONDS)
        except (*ENGINE_ERRORS, KeyError, ValueError) as error:
            why = explain(error)
            reason = f"no Docker engine answers ({why})"
            raise SandboxUnavailable(reason, remedies.for_no_engine(why)) from error
        if about.get("Os") == "windows":
            reason = "the Docker engine runs Windows containers"
            raise SandboxUnavailable(reason, "Switch it to Linux containers.")

    def configuration(self, image: str) -> dict[str, Any]:
        return self.api.inspect_image(image).get("Config") or {}  # type: ignore[no-untyped-call]

    def has(self, image: str) -> bool:
        try:
            self.configuration(image)
        except ImageNotFound:
            return False
        return True

    def pull(self, image: str, progress: Callable[[str], None]) -> None:
        """Raise `SandboxUnavailable` if the pull fails, or stalls for `STALL_SECONDS`."""
        progress(f"Pulling {image}. This happens once.")
        credentials = None
        # The helper that keeps them may have been uninstalled.
        with suppress(DockerException, StoreError), warnings.catch_warnings(action="ignore"):
            credentials = auth.get_config_header(self.api, auth.resolve_repository_name(image)[0])
        try:
            try:
                _report_download(self._pull_events(image, credentials), image, progress)
            except ENGINE_ERRORS as error:
                if not credentials or not remedies.is_refusal(explain(error)):
                    raise
                # A login that has expired is refused even for a public image.
                _report_download(self._pull_events(image, None), image, progress)
        except ENGINE_ERRORS as error:
            stalled = isinstance(_root_cause(error), TimeoutError)
            why = f"no progress for {STALL_SECONDS} s" if stalled else explain(error)
            progress(f"Could not pull {image}: {why}")
            remedy = remedies.for_failed_pull(image, why)
            raise SandboxUnavailable(f"could not pull {image} ({why})", remedy) from error
        progress(f"Pulled {image}.")

    def build(
        self,
        source: bytes | Path,
        tag: str,
        base_image: str,
        network: str | None,
        progress: Callable[[str], None],
    ) -> None:
        """Build a Dockerfile's text, or a folder, with the argument `BASE_IMAGE`."""
        context: dict[str, Any] = (
            {"fileobj": io.BytesIO(source)} if isinstance(source, bytes) else {"path": str(source)}
        )
        try:
            if not self.has(base_image):
                self.pull(base_image, progress)
            for event in self.api.build(
                **context,
                tag=tag,
                buildargs={"BASE_IMAGE": base_image},
                network_mode=network,
                rm=True,
                forcerm=True,
                decode=True,
            ):
                for line in filter(str.strip, _checked(event).get("stream", "").splitlines()):
                    progress(line)
        except ENGINE_ERRORS as error:
            raise SandboxUnavailable(f"could not build {tag}: {explain(error)}") from error

    def _pull_events(self, image: str, credentials: bytes | None) -> Iterator[dict[str, Any]]:
        """The SDK's own `pull` has no timeout, and insists on reading credentials."""
        repository, tag = parse_repository_tag(image)
        with self.api.post(
            f"{self.api.base_url}/v{self.api.api_version}/images/create",
            params={"fromImage": repository, "tag": tag or "latest"},
            headers={"X-Registry-Auth": credentials} if credentials else {},
            stream=True,
            timeout=STALL_SECONDS,
        ) as response:
            if not response.ok:
                raise DockerException(response.json().get("message", response.reason))
            for line in filter(None, response.iter_lines()):
                yield _checked(json.loads(line))


def _connect(version: str, timeout: int) -> docker.APIClient:
    options = _address()
    address = str(options.get("base_url"))
    if address.startswith(tunnel.SCHEMES):
        api = _Client("tcp://docker:2375", version=version, timeout=timeout)
        api.mount("http://", tunnel.TunnelAdapter(address))
        api.trust_env = False  # No proxy lies on this way.
    else:
        api = _Client(**options, version=version, timeout=timeout)
        if isinstance(tls := options.get("tls"), TLSConfig):
            api.mount("https://", _TlsAdapter(tls))
    # The SDK pools connections by URL, so it would keep idle ones for containers long gone.
    api.headers["Connection"] = "close"
    return api


def _address() -> dict[str, Any]:
    """`DOCKER_HOST`, or else the current context, which the SDK ignores before version 7.2."""
    options: dict[str, Any] = dict(kwargs_from_env())
    if "base_url" in options:
        return options
    try:
        context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
    except Exception as error:  # The SDK raises nothing narrower for a damaged file.
        raise DockerException(f"can't read the Docker context: {error}") from None
    if context is None:
        raise DockerException("the current Docker context does not exist")
    return {"base_url": context.Host, "tls": context.TLSConfig, **options}


def _report_download(
    events: Iterator[dict[str, Any]], image: str, progress: Callable[[str], None]
) -> None:
    latest: dict[str, dict[str, Any]] = {}  # By layer.
    downloaded: dict[str, int] = {}
    changed = reported = time.monotonic()
    for event in events:
        now, layer = time.monotonic(), event.get("id", "")
        if latest.get(layer) != event:  # Some engines repeat themselves while they wait.
            latest[layer], changed = event, now
        elif now - changed > STALL_SECONDS:
            raise TimeoutError
        if event.get("status") == "Downloading":
            downloaded[layer] = event.get("progressDetail", {}).get("current", 0)
        if now - reported > _REPORT_SECONDS:
            reported = now
            progress(f"Pulling {image}: {sum(downloaded.values()) / 1e6:.1f} MB so far")


def _checked(event: dict[str, Any]) -> dict[str, Any]:
    if "errorDetail" in event or "error" in event:
        raise DockerException(event.get("error") or event["errorDetail"].get("message"))
    return event


def explain(error: BaseException) -> str:
    """The root cause, without the layers of HTTP client that the SDK wraps around it."""
    error = _root_cause(error)
    text = getattr(error, "explanation", None) or getattr(error, "strerror", None) or error
    return str(text).strip().removesuffix(".")


def _root_cause(error: BaseException) -> BaseException:
    while not isinstance(error, DockerException) and (
        cause := error.__cause__ or error.__context__
    ):
        error = cause
    return error
