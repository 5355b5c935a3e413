"""Responses with the real API's headers, and errors in its envelope."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache
from urllib.parse import quote

import orjson
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import ApiError
from ptc_emulator.wire.ids import opaque_id
from ptc_emulator.workspace.files import StoredFile
from ptc_emulator.workspace.workspace import Workspace

RawHeaders = list[tuple[bytes, bytes]]

_RATE_LIMITS = {
    "requests": 4000,
    "tokens": 2_400_000,
    "input-tokens": 2_000_000,
    "output-tokens": 400_000,
}
_ORGANIZATION = (b"anthropic-organization-id", b"00000000-0000-4000-8000-000000000000")


def request_id(request: Request) -> str:
    if "request_id" not in request.scope:
        workspace: Workspace | None = request.scope.get("workspace")
        issued = workspace.new_id("req") if workspace else opaque_id("req", secrets.token_hex())
        request.scope["request_id"] = issued
    return str(request.scope["request_id"])


def api_headers(request: Request) -> RawHeaders:
    headers = [(b"request-id", request_id(request).encode()), _ORGANIZATION]
    if request.scope["path"] == "/v1/messages":
        headers += _rate_limit_headers(int(time.time()))
    return headers


def json_response(
    request: Request, body: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    response = Response(orjson.dumps(body), status, media_type="application/json")
    response.raw_headers += api_headers(request)
    if headers:
        response.headers.update(headers)
    return response


def file_response(stored: StoredFile) -> Response:
    """Code wrote this file, so a browser must never run it as one of our pages."""
    headers = {
        "content-security-policy": "sandbox",
        "x-content-type-options": "nosniff",
        "content-length": str(stored.size),
        "content-disposition": (
            f'attachment; filename="{name}"'
            if (name := quote(stored.filename)) == stored.filename
            else f"attachment; filename*=utf-8''{name}"
        ),
    }

    async def chunks() -> AsyncIterator[bytes]:
        for chunk in stored.chunks():
            yield chunk
            await asyncio.sleep(0)  # Lets a disconnection be noticed.

    return StreamingResponse(chunks(), headers=headers, media_type=stored.mime_type)


def error_response(request: Request, error: ApiError) -> Response:
    headers = {"x-should-retry": str(error.invites_retry).lower(), **error.headers}
    return json_response(request, reported(request, error), error.status, headers)


def reported(request: Request, error: ApiError) -> Json:
    """The error's envelope. Its workspace is told of it too."""
    workspace: Workspace | None = request.scope.get("workspace")
    if workspace:
        workspace.report(error, request.scope["path"], request.scope.get("body", b""))
    return error.envelope(request_id(request))


@lru_cache(maxsize=1)
def _rate_limit_headers(second: int) -> RawHeaders:
    reset = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second + 1))
    return [
        (f"anthropic-ratelimit-{resource}-{name}".encode(), str(value).encode())
        for resource, limit in _RATE_LIMITS.items()
        for name, value in (("limit", limit), ("remaining", limit - 1), ("reset", reset))
    ]
