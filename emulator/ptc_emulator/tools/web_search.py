"""`web_search`, over the offline web."""

import json
from itertools import islice

from ptc_emulator.conversation.results import readable_result
from ptc_emulator.tools.base import Done, ToolContext, text_argument
from ptc_emulator.tools.web_pages import SITE, Web, is_under, made_up_page, passes_filters
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.seals import seal
from ptc_emulator.wire.server_tools import ToolFailure

MAX_RESULTS = 10
MAX_QUERY_LENGTH = 500
MAX_RESULT_CHARACTERS = 20_000


async def run(web: Web, call: Json, context: ToolContext) -> Done:
    tool = context.definition(server_tools.WEB_SEARCH)
    query, uses = text_argument(call, "query"), context.uses
    if not query.strip():
        raise ToolFailure("invalid_tool_input")
    if len(query) > MAX_QUERY_LENGTH:
        raise ToolFailure("query_too_long")
    if is_used_up(context):
        raise ToolFailure("max_uses_exceeded")
    uses[server_tools.WEB_SEARCH] += 1
    sites = SITE.findall(query)
    ranked = await web.search(query, context.conversation.script)
    if context.conversation.invents_pages:
        ranked = [made_up_page(), *ranked]
    allowed = (
        page
        for page in ranked
        if passes_filters(page.url, tool, with_paths=True)
        and (not sites or any(is_under(page.url, site) for site in sites))
    )
    results = [
        {
            "type": "web_search_result",
            "title": page.title,
            "url": page.url,
            "encrypted_content": seal(page.content[:MAX_RESULT_CHARACTERS].encode()),
            "page_age": page.page_age,
        }
        for page in islice(allowed, MAX_RESULTS)
    ]
    return Done({"content": results})


def is_used_up(context: ToolContext) -> bool:
    """Whether one more search would pass `max_uses`."""
    limit = context.definition(server_tools.WEB_SEARCH).get("max_uses")
    return limit is not None and context.uses[server_tools.WEB_SEARCH] >= limit


def for_code(result: Json, tool_type: str) -> str:
    """Code gets each page's text in the clear."""
    content = readable_result(result)
    if isinstance(content, list):
        content = [{"type": "web_search_result", **page} for page in content]
    return json.dumps(content, ensure_ascii=False)
