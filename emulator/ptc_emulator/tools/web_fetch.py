"""`web_fetch`, over the offline web."""

import ipaddress
import json
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

import orjson

from ptc_emulator.conversation.results import result_text
from ptc_emulator.tools.base import Done, ToolContext, text_argument
from ptc_emulator.tools.web_pages import Web, address, made_up_page, passes_filters
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import CALL_TYPES, Json
from ptc_emulator.wire.server_tools import ToolFailure
from ptc_emulator.workspace.clock import timestamp

MAX_URL_LENGTH = 250
_LISTING_VERSION = "web_fetch_20260318"
_URL = re.compile(r"(?<![\w.-])(?:https?://|(?=[\w-]{1,63}\.[\w.-]))[^\s\"'<>\\]{1,300}")


async def run(web: Web, call: Json, context: ToolContext) -> Done:
    tool = context.definition(server_tools.WEB_FETCH)
    uses = context.uses
    uses[server_tools.WEB_FETCH] += 1  # Failures count too.
    if tool.get("max_uses") is not None and uses[server_tools.WEB_FETCH] > tool["max_uses"]:
        raise ToolFailure("max_uses_exceeded")
    url = text_argument(call, "url")
    if len(url) > MAX_URL_LENGTH:
        raise ToolFailure("url_too_long")
    if _is_private(_host(url)) or not passes_filters(url, tool, with_paths=False):
        raise ToolFailure("url_not_allowed")
    if not _has_appeared(url, tool, context):
        raise ToolFailure("url_not_in_prior_context")
    page = web.fetch(url, context.conversation.script)
    if page is None and context.conversation.invents_pages:
        page = made_up_page(url)
    if page is None:
        raise ToolFailure("url_not_accessible")
    limit = tool.get("max_content_tokens")
    tokenizer = context.request.tokenizer
    text = page.content if limit is None else tokenizer.within(page.content, max(limit, 0))
    cited = (tool.get("citations") or {}).get("enabled")
    document = {
        "type": "document",
        "source": {"type": "text", "media_type": "text/plain", "data": text},
        "title": page.title,
        **({"citations": {"enabled": True}} if cited else {}),
    }
    retrieved_at = timestamp(context.clock.now()).replace("Z", "+00:00")
    result = {"type": "web_fetch_result", "url": url, "retrieved_at": retrieved_at}
    return Done({"content": {**result, "content": document}})


def for_code(result: Json, tool_type: str) -> str:
    content = result["content"]
    if tool_type >= _LISTING_VERSION:
        title = {"title": content["content"]["title"]} if "content" in content else {}
        content = [content | title]
    return json.dumps(content)  # With the real API's spacing and escapes.


def note_urls(context: ToolContext, text: str, source: str, tool_name: str) -> None:
    """Remember URLs that reached only the code, since the model's context won't show them."""
    context.conversation.urls_seen_by_code |= dict.fromkeys(_addresses(text), (source, tool_name))


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ToolFailure("invalid_tool_input") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ToolFailure("invalid_tool_input")
    return parts.hostname


def _is_private(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _has_appeared(url: str, tool: Json, context: ToolContext) -> bool:
    wanted, rules = address(url), tool.get("url_sources") or {}
    from_code = context.conversation.urls_seen_by_code.get(wanted)
    if from_code and _counts(rules, *from_code):
        return True
    return any(
        _counts(rules, source, name) and wanted in _addresses(text)
        for source, name, text in _sources(context)
    )


def _sources(context: ToolContext) -> Iterator[tuple[str, str, str]]:
    """Text whose URLs may be fetched. What the model or its container wrote is not among it."""
    names = {}
    for role, block, *_ in context.request.transcript.seen:
        if block["type"] in CALL_TYPES:
            names[block["id"]] = block["name"]
        elif block["type"] == "tool_result":
            yield "client_tool_results", names.get(block["tool_use_id"], ""), result_text(block)
        elif block["type"] in ("web_search_tool_result", "web_fetch_tool_result"):
            yield "server_tool_results", names.get(block["tool_use_id"], ""), result_text(block)
        elif role == "user":
            yield "user_input", "", block.get("text") or orjson.dumps(block).decode()


def _counts(rules: Json, source: str, tool_name: str) -> bool:
    rule = rules.get(source) or {"type": "all"}
    listed = any(reference["name"] == tool_name for reference in rule.get("tools", ()))
    return {"none": False, "only": listed, "except": not listed}.get(rule["type"], True)


def _addresses(text: str) -> set[str]:
    """Each URL in `text`, with and without the punctuation that may follow one."""
    found = _URL.findall(text)
    return {address(url) for each in found for url in (each, each.rstrip(".,;:!?)]}*_`"))}
