"""Sends the official SDK's clients to an emulator, whenever and however they were built."""

import os
import threading
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ptc_emulator.settings import is_this_machine
from ptc_emulator.testkit.patches import Patches
from ptc_emulator.wire.clouds import MANTLE_PATH, VERTEX_PATH
from ptc_emulator.wire.errors import INVALID_KEYS

if TYPE_CHECKING:
    from ptc_emulator.testkit.emulator import Emulator

_PATHS = {"BaseMantleClient": MANTLE_PATH, "BaseVertexClient": VERTEX_PATH}
_CREDENTIAL_HEADERS = ("x-api-key", "authorization", "api-key")


def is_nearby(host: str) -> bool:
    """This machine, or a name such as a compose service's: where a test's own gateway runs."""
    return is_this_machine(host) or not {".", ":"} & set(host)


def allow_foundry_resource(patches: Patches) -> None:
    """Foundry's clients refuse `resource=` beside the variable that redirects them."""
    import anthropic

    def build(original: Callable[..., None], client: object, **options: Any) -> None:
        if options.get("base_url") is None and (url := os.getenv("ANTHROPIC_FOUNDRY_BASE_URL")):
            options |= {"resource": None, "base_url": url}
        original(client, **options)

    for name in ("AnthropicFoundry", "AsyncAnthropicFoundry"):
        if hasattr(anthropic, name):
            patches.around(getattr(anthropic, name), "__init__", build)


class SdkRedirect:
    """Changes each client as it makes a request, until `patches` is closed.

    `inherited` are the addresses that the environment held before it was redirected.
    """

    def __init__(
        self, patches: Patches, emulator: Callable[[], "Emulator"], inherited: Collection[str]
    ) -> None:
        from anthropic._base_client import AsyncAPIClient, SyncAPIClient

        self._patches = patches
        self._emulator = emulator
        self._inherited = inherited
        self._lock = threading.Lock()
        patches.around(SyncAPIClient, "request", self._request)
        patches.around(AsyncAPIClient, "request", self._request)
        allow_foundry_resource(patches)

    def _request(self, original: Callable[..., Any], client: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with self._lock:
            emulator = self._emulator()
            if self._would_escape(str(client.base_url), emulator.url):
                self._move(client, emulator.url)
            if _is_under(client.base_url, emulator.url) and "_prepare_request" not in vars(client):
                self._replace_credentials(client, emulator.api_key)
                self._bypass_proxies(client._client, emulator.url)
        return original(client, *args, **kwargs)

    def _would_escape(self, address: str, url: str) -> bool:
        if _is_under(address, url):
            return False
        if address.rstrip("/") in {each.rstrip("/") for each in self._inherited}:
            return True
        host = urlsplit(address).hostname  # Google Cloud has none until it has found its project.
        return not host or not (is_nearby(host) or host == urlsplit(url).hostname)

    def _move(self, client: Any, url: str) -> None:
        path = next((_PATHS[c.__name__] for c in type(client).__mro__ if c.__name__ in _PATHS), "")
        # The setter knows what else each kind of client has to change.
        moved = object.__new__(type(client))
        vars(moved).update(vars(client))
        moved.base_url = url + path
        for name, value in vars(moved).items():
            if value is not vars(client).get(name):
                self._patches.replace(client, name, value)
        vars(moved).clear()  # A subclass's `__del__` must not close what the two share.
        self._patches.replace(client, "_validate_headers", lambda *_: None)  # It may have no key.

    def _replace_credentials(self, client: Any, key: str) -> None:
        """The SDK's own preparation only signs, for which it might ask a cloud for credentials."""
        from anthropic._base_client import AsyncAPIClient

        prepare = client._prepare_request
        is_the_users = not type(client)._prepare_request.__module__.startswith("anthropic.")

        def set_key(request: Any) -> None:
            sent = (request.headers.get(name, "") for name in _CREDENTIAL_HEADERS)
            if not any(each.removeprefix("Bearer ").startswith(INVALID_KEYS) for each in sent):
                for name in _CREDENTIAL_HEADERS:
                    request.headers.pop(name, None)
                request.headers["x-api-key"] = key

        def prepare_sync(request: Any) -> None:
            if is_the_users:
                prepare(request)
            set_key(request)

        async def prepare_async(request: Any) -> None:
            if is_the_users:
                await prepare(request)
            set_key(request)

        is_async = isinstance(client, AsyncAPIClient)
        self._patches.replace(
            client, "_prepare_request", prepare_async if is_async else prepare_sync
        )
        for name, stand_in in (("_custom_auth", None), ("_azure_ad_token_provider", lambda: key)):
            if getattr(client, name, None):
                self._patches.replace(client, name, stand_in)

    def _bypass_proxies(self, http: Any, url: str) -> None:
        """An HTTP client keeps the proxies that it found when it was built."""

        def transport_for(original: Callable[[object], object], target: object) -> object:
            return http._transport if _is_under(target, url) else original(target)

        if getattr(http, "_mounts", None) and "_transport_for_url" not in vars(http):
            self._patches.around(http, "_transport_for_url", transport_for)


def _is_under(address: object, url: str) -> bool:
    return f"{address}/".startswith(f"{url}/")
