"""Recordings of the real API, and the requests that stand in where a recording kept none."""

import json
import re
from functools import cache
from pathlib import Path

from tests.support.agents import CODE, accumulate, assistant, calls_in, direct_tool, tool, user

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "recordings"
NAMES = sorted(file.stem for file in FOLDER.glob("*.json"))

FETCH = {"type": "web_fetch_20260209", "name": "web_fetch"}
SHELL = {"type": "code_execution_20250825", "name": "code_execution"}
SEARCH = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}


@cache
def exchanges_of(name):
    exchanges = json.loads((FOLDER / f"{name}.json").read_bytes())["exchanges"]
    # One conversation in two files: the second can't be asked for without the first.
    first_half = exchanges_of("pause_turn_1_stream") if name == "pause_turn_2_stream" else []
    return first_half + exchanges


def message_in(response):
    """The recorded message, or None for any other answer."""
    if "events" in response:
        return accumulate(response["events"]) if response["events"][0]["type"] != "error" else None
    return response["body"] if response["body"].get("type") == "message" else None


def blocks_in(name):
    messages = (message_in(exchange["response"]) for exchange in exchanges_of(name))
    return [block for message in messages if message for block in message["content"]]


def client_calls_in(name):
    return calls_in({"content": blocks_in(name)})


def outputs_in(name):
    return [block["content"] for block in blocks_in(name) if "tool_use_id" in block]


def lost_request(name):
    """The least that a request must have held to get the recorded response."""
    match name:
        case "dynfilter_fetch" | "dynfilter_fetch_stream":
            return {"tools": [FETCH], "messages": [user("Read https://example.com")]}
        case "editor_bash_output_files":
            return {"tools": [SHELL]}
        case "editor_view_input_dir":
            upload = {"type": "container_upload", "file_id": "file_01LostWithItsRequest1111"}
            return {"tools": [SHELL], "messages": [user([upload])]}
        case "error_missing_tool_result":
            text = exchanges_of(name)[0]["response"]["body"]["error"]["message"]
            call = {"type": "tool_use", "id": re.search(r"toolu_\w+", text)[0], "input": {}}
            return {"messages": [user("Go."), assistant([call | {"name": "ask"}]), user("Well?")]}
        case "mcp_stream":
            server = blocks_in(name)[0]["server_name"]
            return {
                "betas": ["mcp-client-2025-04-04"],
                "mcp_servers": [{"type": "url", "name": server, "url": "https://mcp.example"}],
            }
        case "mixed_toolsearch_bm25_stream":
            loaded, found = (call["name"] for call in client_calls_in(name))
            return {"tools": [SEARCH, direct_tool(loaded), direct_tool(found, defer_loading=True)]}
        case "ptc_dice_loop_stream":
            roll = client_calls_in(name)[0]
            return {"tools": [SHELL, tool(roll["name"], [SHELL["type"]], roll["input"])]}
        case "skills_pptx_str_replace":
            container = exchanges_of(name)[0]["response"]["body"]["container"]
            return {"tools": [CODE], "container": {"skills": container["skills"]}}
        case "text_stream":
            return {}
    raise LookupError(f"{name} kept no request, so it needs one here")


def lost_results(name):
    """What the client's tools returned, in order, where the recording shows it."""
    if name != "ptc_dice_loop_stream":
        return []
    return re.findall(r"rolls: (\d)", outputs_in(name)[0]["stdout"])


def lost_upload(name):
    """A file that was uploaded before the recording began, and that it then prints."""
    match name:
        case "editor_view_input_dir":
            return "sample.csv", outputs_in(name)[0]["content"]
        case "mixed_bash_client_stream":
            return "data.csv", outputs_in(name)[0]["stdout"]
    return None
