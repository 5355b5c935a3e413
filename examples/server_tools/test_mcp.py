"""A request keeps its production MCP server, and the script stands in for it."""


def test_a_declared_mcp_tool(ptc):
    ptc.script(
        {"call": {"name": "ticket_status", "input": {"id": 17}}},
        {"text": "{{ results[0] }}"},
        mcp={"helpdesk": [{"name": "ticket_status", "result": "Ticket {{ input.id }} is open."}]},
    )

    response = ptc.client().beta.messages.create(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        betas=["mcp-client-2025-11-20"],
        mcp_servers=[{"type": "url", "name": "helpdesk", "url": "https://mcp.example.com"}],
        tools=[{"type": "mcp_toolset", "mcp_server_name": "helpdesk"}],
        messages=[{"role": "user", "content": "Is ticket 17 still open?"}],
    )

    assert [block.type for block in response.content] == ["mcp_tool_use", "mcp_tool_result", "text"]
    assert response.content[-1].text == "Ticket 17 is open."
