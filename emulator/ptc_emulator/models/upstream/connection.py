"""The one place that talks to the upstream. It uses only what `anthropic` 0.75 already had."""

import os
from collections.abc import AsyncGenerator
from typing import Any
from urllib.parse import urlsplit

import orjson

from ptc_emulator.settings import Settings, is_loopback
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import ApiError, UsageError
from ptc_emulator.wire.headers import OLD_VERSION

_NO_KEY = "none"  # Given no key at all, the SDK looks for profiles on disk.
_QUOTED_LENGTH = 2000
# Older SDKs replace a header of their own only if its case is the same.
_SDK_SPELLING = {name.lower(): name for name in ("X-Api-Key", "Authorization", "User-Agent")}
_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
# An error in mid-stream has a type, and no status of its own.
_STATUS_BY_TYPE = {
    "invalid_request_error": 400,
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}
# These would otherwise read as if they were about the agent's own key or URL.
_OPTIONS_TO_CHECK = {
    401: "--upstream-key",
    403: "--upstream-key",
    404: "--upstream and --upstream-model",
}


class UpstreamConnection:
    def __init__(self, url: str, settings: Settings) -> None:
        _forget_sdk_variables()
        import anthropic  # Only now, and only for an upstream: it takes a second.

        self._sdk = anthropic
        self._url = url
        self._secrets = settings.upstream_secrets
        key, extra = settings.upstream_key or _NO_KEY, dict(settings.upstream_headers)
        self._betas = [beta for beta in [extra.pop("anthropic-beta", "")] if beta]
        # Some servers read only one of the two, and which one the SDK sends depends on its version.
        headers = {"x-api-key": key, "authorization": f"Bearer {key}", **extra}
        self._headers: Json = {
            _SDK_SPELLING.get(name, name): value or anthropic.Omit()
            for name, value in headers.items()
        }
        self._client = anthropic.AsyncAnthropic(
            base_url=url,
            api_key=key,
            max_retries=0,  # Retrying is the agent's job, and part of what it is here to try.
            default_headers={"anthropic-version": OLD_VERSION},
            http_client=anthropic.DefaultAsyncHttpxClient(
                follow_redirects=False,  # The key goes to this URL and no other.
                trust_env=not is_loopback(urlsplit(url).hostname or ""),
            ),
        )

    async def events(self, body: Json, betas: list[str]) -> AsyncGenerator[Json]:
        """Closing the generator hangs up, which is what stops the model."""
        betas = [*betas, *self._betas]
        headers = self._headers | ({"anthropic-beta": ",".join(betas)} if betas else {})
        try:
            stream = await self._client.post(
                "/v1/messages",
                body={**body, "stream": True},
                options={"headers": headers},
                cast_to=object,
                stream=True,
                stream_cls=self._sdk.AsyncStream[object],
            )
            async with stream:
                async for event in stream:
                    yield orjson.loads(orjson.dumps(event))  # `json` reads more than we can send.
        except self._sdk.APIStatusError as error:
            raise self._passed_on(error.status_code, error.body, error.response.headers) from None
        except Exception as error:  # Which HTTP library raises depends on the SDK's version.
            cause = error.__cause__ or error
            raise self.failure(f"failed: {str(cause) or type(cause).__name__}") from None

    def failure(self, what: str) -> UsageError:
        return UsageError(self._without_key(f"the upstream at {self._url} {what}"), 502)

    async def close(self) -> None:
        await self._client.close()

    def _passed_on(self, status: int, body: object, headers: Any) -> ApiError:
        match body:
            case {"error": {"message": str(message)} as error}:
                kind = str(error.get("type"))
            case _:
                message, kind = f"The upstream answered with {status}: {body or 'no body'}", ""
        message = self._without_key(message)
        if options := _OPTIONS_TO_CHECK.get(status):
            message += f" (from the upstream; check {options})"
        return ApiError(
            status if status >= 400 else _STATUS_BY_TYPE.get(kind, 502),
            message,
            headers={name: headers[name] for name in _RETRY_HEADERS if name in headers},
        )

    def _without_key(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return text[:_QUOTED_LENGTH].encode(errors="replace").decode()


def _forget_sdk_variables() -> None:
    """They are meant for the agent. The SDK would take keys, headers and tracing from them."""
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        del os.environ[name]
    os.environ["ANTHROPIC_OPEN_TELEMETRY"] = "false"
