"""The MCP connector, against a real MCP server on loopback and against declared tools."""

import socket
import threading

import pytest
import uvicorn
from mcp.types import CallToolResult, ToolAnnotations
from starlette.responses import Response

from ptc_emulator import Emulator
from tests.support.agents import CODE, Chat, error_of, results_in, text_in, types_of, user
from tests.support.production import listening

try:
    from mcp.server.mcpserver import Image, MCPServer
except ImportError:  # Version 1 of the SDK.
    from mcp.server.fastmcp import FastMCP as MCPServer
    from mcp.server.fastmcp import Image

BETA = "mcp-client-2025-11-20"
BM25 = {"type": "tool_search_tool_bm25", "name": "tool_search_tool_bm25"}


@pytest.fixture(scope="module")
def real():
    """The server's URLs, and the Authorization header of each request to it."""
    server, authorizations = MCPServer("maths"), []

    @server.tool(annotations=ToolAnnotations.model_validate({"readOnlyHint": True}))
    def add(a: int, b: int) -> int:
        """Sums two numbers."""
        return a + b

    @server.tool()
    def plot() -> Image:
        """Draws."""
        return Image(data=b"picture", format="png")

    @server.tool(annotations=ToolAnnotations.model_validate({"destructiveHint": True}))
    def get_next() -> str:
        """Finds."""
        return "taken"

    @server.tool()
    def locate() -> CallToolResult:
        """Finds."""
        return CallToolResult(content=[], structuredContent={"city": "Malmö", "zip": None})

    streamable, sse = server.streamable_http_app(), server.sse_app()

    async def app(scope, receive, send):
        authorizations.append(dict(scope.get("headers", ())).get(b"authorization"))
        if scope.get("path", "").startswith("/locked"):
            return await Response(status_code=401)(scope, receive, send)
        return await (
            sse if scope.get("path", "").startswith(("/sse", "/messages")) else streamable
        )(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    host = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=host.run, args=([listener],))
    thread.start()
    base = f"http://127.0.0.1:{listener.getsockname()[1]}"
    paths = {"maths": "mcp", "older": "sse?k=1", "broken": "nowhere"}
    paths |= {"locked": "locked/mcp", "locked_older": "locked/sse"}
    yield [f"{name}={base}/{path}" for name, path in paths.items()], authorizations
    host.should_exit = True
    thread.join()


@pytest.fixture
def connected(workspace, real):
    return workspace(mcp=real[0])


def chat_with(emulator, *names, toolset=(), tools=(), beta=BETA, url="https://mcp.example.com"):
    return Chat(
        emulator,
        betas=[beta],
        mcp_servers=[
            {"type": "url", "name": name, "url": url, "authorization_token": "t0ken"}
            for name in names
        ],
        tools=[
            *({"type": "mcp_toolset", "mcp_server_name": name, **dict(toolset)} for name in names),
            *tools,
        ],
        stream=True,
    )


ADD = {"call": {"name": "add", "input": {"a": 40, "b": 2}}}


@pytest.mark.parametrize("server", ["maths", "older"])
def test_a_call_runs_on_the_real_server(connected, real, server):
    connected.script(ADD, {"text": "It is {{ results[0] }}."}, {"text": "Next."})
    chat = chat_with(connected, server)
    call, outcome, answer = chat.send()["content"]
    assert call == {
        "type": "mcp_tool_use",
        "id": call["id"],
        "name": "add",
        "input": {"a": 40, "b": 2},
        "server_name": server,
    }
    assert outcome == {
        "type": "mcp_tool_result",
        "tool_use_id": call["id"],
        "is_error": False,
        "content": [{"type": "text", "text": "42"}],
    }
    assert answer["text"] == "It is 42."
    assert real[1][-1] == b"Bearer t0ken"
    assert text_in(chat.send(user("More."))) == "Next."
    assert "t0ken" not in str(connected.journal(raw=True))


def test_a_result_with_only_structured_content_is_its_json(connected):
    connected.script({"call": {"name": "locate"}}, {"text": "{{ results[0] }}"})
    assert text_in(chat_with(connected, "maths").send()) == '{"city":"Malmö","zip":null}'


def test_no_proxy_sees_a_request_to_this_machine(real, monkeypatch):
    with listening() as proxy:
        for name in ("http_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, proxy.url if name == "http_proxy" else "")
        with Emulator(mcp=real[0]) as emulator:
            for server in ("maths", "older"):
                emulator.script(ADD, {"text": "{{ results[0] }}"}, name="only")
                assert text_in(chat_with(emulator, server).send()) == "42"
    assert proxy.received == []


def test_a_failing_tool_is_an_error_result(connected):
    connected.script({"call": {"name": "add", "input": {"a": "x"}}}, {"text": "Done."})
    assert chat_with(connected, "maths").send()["content"][1]["is_error"] is True


def test_a_name_that_two_servers_share_needs_the_server(connected):
    connected.script(ADD, name="only")
    assert "maths and older each have a `add`" in error_of(
        chat_with(connected, "maths", "older").post(), 422
    )
    connected.script({"call": ADD["call"] | {"server": "older"}}, {"text": "Done."}, name="only")
    assert chat_with(connected, "maths", "older").send()["content"][0]["server_name"] == "older"


def test_configs_override_the_default_field_by_field(connected):
    toolset = {
        "default_config": {"enabled": False, "defer_loading": True},
        "configs": {"add": {"enabled": True}, "unknown": {}},
    }
    connected.script(
        {"tool_search": "sums draws"}, ADD, {"text": "{{ results[0] }}"}, {"text": "Next."}
    )
    chat = chat_with(connected, "maths", toolset=toolset, tools=[BM25])
    assert results_in(chat.send())[0]["tool_references"] == [
        {"type": "tool_reference", "tool_name": "maths_add"}
    ]
    assert text_in(chat.last) == "42"
    assert text_in(chat.send(user("More."))) == "Next."


def test_newer_betas_pin_the_listing_and_pass_images(connected, real):
    connected.script({"call": {"name": "plot"}}, {"text": "Done."}, {"text": "Next."})
    chat = chat_with(connected, "maths", beta="mcp-client-2026-11-21")
    assert types_of(chat.send()) == ["mcp_tool_listing", "mcp_tool_use", "mcp_tool_result", "text"]
    assert results_in(chat.last)[0][0]["source"]["media_type"] == "image/png"
    requests = len(real[1])
    assert types_of(chat.send(user("More."))) == ["text"]
    assert len(real[1]) == requests


def test_code_cannot_call_mcp_tools(connected):
    connected.script(
        {"code": "print([name for name in globals() if 'add' in name])"}, {"text": "{{ stdout }}"}
    )
    assert text_in(chat_with(connected, "maths", tools=[CODE]).send()) == "[]\n"


def test_a_server_that_does_not_answer_is_named(connected):
    connected.script(ADD)
    assert "MCP server 'broken' did not list its tools" in error_of(
        chat_with(connected, "broken").post(), 422
    )


@pytest.mark.parametrize("server", ["locked", "locked_older"])
@pytest.mark.parametrize(
    "pinned", [{}, {"tools": [{"name": "add", "input_schema": {"type": "object"}}]}]
)
def test_a_401_is_a_400(connected, server, pinned):
    connected.script({"call": ADD["call"] | {"server": server}})
    chat = chat_with(connected, "maths", server, toolset=pinned, beta="mcp-client-2026-09-15")
    assert error_of(chat.post(stream=False), 400) == (
        f"mcp_servers[1] '{server}': Authentication error while communicating with MCP server. "
        "Please check your authorization token."
    )


def test_a_requests_url_is_never_dialled(emulator):
    emulator.script(ADD)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        chat = chat_with(
            emulator, "maths", url=f"https://127.0.0.1:{listener.getsockname()[1]}/mcp"
        )
        assert "--mcp maths=URL" in error_of(chat.post(), 422)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_script_can_declare_the_tools(emulator):
    declared = {"maths": [{"name": "add", "result": "{{ input.a + input.b }}"}]}
    emulator.script(ADD, {"text": "{{ results[0] }}"}, mcp=declared)
    assert text_in(chat_with(emulator, "maths").send()) == "42"


def test_the_improviser_goes_by_annotations_before_names(workspace, real):
    emulator = workspace(mcp=real[0], improvise=True)
    chat = chat_with(emulator, "maths", beta="mcp-client-2026-09-15")
    for message in (chat.send(), chat.send(user("Again, with the listing in the history."))):
        assert [each["name"] for each in message["content"] if "input" in each] == ["add"]
