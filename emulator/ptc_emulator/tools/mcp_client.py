"""Talking to a real MCP server, through the official SDK. Failures are `ConnectionError`s."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ContentBlock, ImageContent, TextContent

from ptc_emulator.wire.blocks import Json, text_block

TIMEOUT_SECONDS = 60


async def list_tools(url: str, token: str | None) -> list[Json]:
    async with _connected(url, token) as client:
        page = await client.list_tools()
        tools = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            tools += page.tools
    return [
        {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
        for tool in tools
    ]


async def call_tool(
    url: str, token: str | None, name: str, arguments: Json
) -> tuple[bool, list[Json]]:
    """Whether the tool failed, and its content as the API's blocks."""
    async with _connected(url, token) as client:
        result = await client.call_tool(name, arguments)
    return result.is_error, [_as_block(content) for content in result.content]


@asynccontextmanager
async def _connected(url: str, token: str | None) -> AsyncIterator[Client]:
    headers = {"authorization": f"Bearer {token}"} if token else {}
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            httpx2.AsyncClient(headers=headers, timeout=TIMEOUT_SECONDS) as http,
            Client(
                sse_client(url, headers)
                if url.endswith("/sse")
                else streamable_http_client(url, http_client=http)
            ) as client,
        ):
            yield client
    except Exception as error:  # The SDK wraps whatever its transports raise in task groups.
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        reason = str(cause) or type(cause).__name__
        raise ConnectionError(reason.replace(token, "[hidden]") if token else reason) from error


def _as_block(content: ContentBlock) -> Json:
    if isinstance(content, TextContent):
        return text_block(content.text)
    if isinstance(content, ImageContent):
        source = {"type": "base64", "media_type": content.mime_type, "data": content.data}
        return {"type": "image", "source": source}
    return text_block(content.model_dump_json(exclude_none=True))
