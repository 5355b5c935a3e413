"""Talking to a real MCP server, through the official SDK. Failures are `ConnectionError`s."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

import mcp
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from ptc_emulator.settings import is_this_machine
from ptc_emulator.wire.blocks import Json, text_block

TIMEOUT_SECONDS = 60

# Version 2 of the SDK has another client and another HTTP library, and renames fields.
_IS_VERSION_2 = hasattr(mcp, "Client")
_httpx = import_module("httpx2" if _IS_VERSION_2 else "httpx")


class Unauthorized(ConnectionError):
    """The server answered 401."""


async def list_tools(url: str, token: str | None) -> list[Json]:
    async with _connected(url, token) as client:
        pages = [_as_sent(await client.list_tools())]
        while cursor := pages[-1].get("nextCursor"):
            pages.append(_as_sent(await client.list_tools(cursor=cursor)))
    return [
        {
            "name": tool["name"],
            "description": tool.get("description"),
            "input_schema": tool["inputSchema"],
            "annotations": tool.get("annotations") or {},
        }
        for page in pages
        for tool in page["tools"]
    ]


async def call_tool(
    url: str, token: str | None, name: str, arguments: Json
) -> tuple[bool, list[Json]]:
    """Whether the tool failed, and its content as the API's blocks."""
    async with _connected(url, token) as client:
        result = _as_sent(await client.call_tool(name, arguments))
    blocks = [_as_block(content) for content in result["content"]]
    if not blocks and "structuredContent" in result:
        blocks = [_json_block(result["structuredContent"])]
    return result.get("isError", False), blocks


@asynccontextmanager
async def _connected(url: str, token: str | None) -> AsyncIterator[Any]:
    parts = urlsplit(url)
    is_local = is_this_machine(parts.hostname or "")
    statuses: set[int] = set()  # The SDK's errors don't always say which status caused them.

    async def note_status(response: Any) -> None:
        statuses.add(response.status_code)

    def new_http_client(*_: object, **__: object) -> Any:
        return _httpx.AsyncClient(
            headers={"authorization": f"Bearer {token}"} if token else {},
            timeout=TIMEOUT_SECONDS,
            event_hooks={"response": [note_status]},
            # Given a transport, it uses no proxy, which would see the token and reach itself.
            transport=_httpx.AsyncHTTPTransport() if is_local else None,
        )

    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            if parts.path.rstrip("/").endswith("/sse"):
                async with _client(sse_client(url, httpx_client_factory=new_http_client)) as client:
                    yield client
            else:
                async with (
                    new_http_client() as http,
                    _client(streamable_http_client(url, http_client=http)) as client,
                ):
                    yield client
    except Exception as error:  # The SDK wraps whatever its transports raise in task groups.
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        reason = str(cause) or type(cause).__name__
        failure = Unauthorized if HTTPStatus.UNAUTHORIZED in statuses else ConnectionError
        raise failure(reason.replace(token, "[hidden]") if token else reason) from error


@asynccontextmanager
async def _client(transport: Any) -> AsyncIterator[Any]:
    if _IS_VERSION_2:
        async with mcp.Client(transport) as client:
            yield client
    else:
        async with transport as streams, mcp.ClientSession(*streams[:2]) as session:
            await session.initialize()
            yield session


def _as_sent(result: Any) -> Json:
    return dict(result.model_dump(mode="json", by_alias=True, exclude_none=True))


def _as_block(content: Json) -> Json:
    if content["type"] == "text":
        return text_block(content["text"])
    if content["type"] == "image":
        source = {"type": "base64", "media_type": content["mimeType"], "data": content["data"]}
        return {"type": "image", "source": source}
    return _json_block(content)


def _json_block(value: object) -> Json:
    return text_block(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
