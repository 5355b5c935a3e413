"""By default the improviser calls only tools that plainly read."""

import pytest

from tests.support.agents import Chat, calls_in, direct_tool, error_of, post, text_in, tool

READING = """
    get_order list_orders getRefundStatus crm-search mcp__crm__get_customer customers_list
    check_inventory query_database look_up_user list_deleted_items search_and_fetch GetHTTPLog
    read_file get_cash_balance count_late final_result
"""
OTHERS = """
    delete_customer write_file get_or_create_user listAndDelete check_out checkIn checkout
    find_replace search_and_frobnicate frobnicate_and_get mark_read prune_list reindex_search
    run_query execute_query email_list unset_view list_append getorcreate weather budget bash
    increment_view_count GET_THEN_DROP cash_check search_reindex unlink_list sort_list
"""
BM25 = {"type": "tool_search_tool_bm25", "name": "tool_search_tool_bm25"}


def called(emulator):
    return {call.name for call in emulator.calls}


@pytest.mark.parametrize("name", READING.split() + OTHERS.split())
def test_a_name_must_plainly_read(improviser, name):
    message = Chat(improviser, tools=[direct_tool(name)]).send()
    assert [call["name"] for call in calls_in(message)] == [name] * (name in READING.split())


@pytest.mark.parametrize("deferred", [False, True])
def test_the_summary_names_the_tools_left_alone_and_how_to_admit_them(improviser, deferred):
    tools = [
        tool("list_customers", defer_loading=deferred),
        tool("delete_customer", defer_loading=deferred),
        direct_tool("write_file", defer_loading=deferred),
        direct_tool("get_ticket", description="Creates a ticket.", defer_loading=deferred),
    ]
    summary = text_in(Chat(improviser, "How many customers?", tools=[BM25, *tools]).finish())
    assert called(improviser) == {"list_customers"}
    assert "delete_customer, write_file, get_ticket" in summary
    assert "--may-call delete_customer" in summary


def test_may_call_admits_by_name_or_glob(workspace):
    emulator = workspace(improvise=True, may_call=["weather", "draft_*"])
    tools = [tool("weather"), direct_tool("draft_reply"), direct_tool("send_reply")]
    Chat(emulator, tools=tools).finish()
    assert called(emulator) == {"weather", "draft_reply"}


def test_tool_choice_admits_only_the_tool_that_it_forces(improviser):
    def forced(*names, **choice):
        response = post(improviser, tools=list(map(direct_tool, names)), tool_choice=choice)
        if response.is_error:
            return error_of(response, 422)
        return [call["name"] for call in calls_in(response.json())]

    assert forced("get_a", "delete_a", type="tool", name="delete_a") == ["delete_a"]
    assert forced("get_a", "delete_a", type="any") == ["get_a"]
    assert forced("Person", type="any") == ["Person"]
    assert "--may-call delete_a" in forced("delete_a", type="any")
    assert "--may-call Person" in forced("Person", "delete_a", type="any")


def test_code_in_the_message_is_not_run_if_it_names_a_tool_that_may_write(improviser):
    prompt = "Why is this slow?\n```python\nawait delete_customer({'key': 1})\n```"
    summary = text_in(Chat(improviser, prompt, tools=[tool("delete-customer")]).finish())
    assert (improviser.calls, improviser.executions) == ([], [])
    assert "was not run" in summary
    assert "--may-call delete-customer" in summary
