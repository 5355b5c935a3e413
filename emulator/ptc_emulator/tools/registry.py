"""Which function runs each server tool. `wire/server_tools.py` has their static facts."""

from functools import partial

from ptc_emulator.tools import bash, editor, python, web_fetch, web_search
from ptc_emulator.tools.base import ServerTool
from ptc_emulator.tools.mcp import McpServers
from ptc_emulator.tools.tool_search import ToolSearch
from ptc_emulator.tools.web_pages import Web
from ptc_emulator.wire import server_tools


def build_tools(web: Web, mcp: McpServers) -> dict[str, ServerTool]:
    search = ToolSearch()
    return {
        server_tools.PYTHON: python.run,
        server_tools.BASH: bash.run,
        server_tools.EDITOR: editor.run,
        server_tools.REGEX_SEARCH: search.run,
        server_tools.BM25_SEARCH: search.run,
        server_tools.WEB_SEARCH: partial(web_search.run, web),
        server_tools.WEB_FETCH: partial(web_fetch.run, web),
        server_tools.MCP_CONNECTOR: mcp.run,
    }
