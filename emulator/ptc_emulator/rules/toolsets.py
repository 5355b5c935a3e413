"""Rules about the results of the computer and browser toolsets."""

from collections.abc import Iterator

from ptc_emulator.wire.blocks import Json, blocks_of

_TAB_MEMBERS = ("new_tab", "switch_tab", "close_tab", "list_tabs")


def toolset_result_faults(call: Json, result: Json) -> Iterator[str]:
    """Why the result can't answer this call, in the emulator's words."""
    toolset, parts = call.get("toolset_name"), blocks_of(result.get("content"))
    states = [part for part in parts if part["type"] == "browser_state"]
    if toolset and any(part["type"] not in ("text", "image", "browser_state") for part in parts):
        yield "a toolset's result may hold only text, image and browser_state blocks"
    if states and (toolset != "browser" or result.get("is_error") or states[1:]):
        yield "a browser_state block is allowed once, in a successful result of the browser toolset"
    manages_tabs = toolset == "browser" and call["name"] in _TAB_MEMBERS
    if manages_tabs and not result.get("is_error") and (len(parts), len(states)) != (1, 1):
        yield f"the result of `{call['name']}` must be exactly one browser_state block"
    for state in states:
        yield from _state_faults(state)


def _state_faults(state: Json) -> Iterator[str]:
    tabs, changes = state["tabs"], state.get("state_changes")
    tab_ids = {tab["tab_id"] for tab in tabs}
    if len(tab_ids) < len(tabs):
        yield "browser_state has the same tab_id twice"
    if tabs and sum(bool(tab.get("active")) for tab in tabs) != 1:
        yield "browser_state must have exactly one active tab"
    if changes == []:
        yield "browser_state.state_changes may be left out, but not empty"
    if any(
        each["type"] == "tab_opened" and each["tab_id"] not in tab_ids for each in changes or ()
    ):
        yield "browser_state reports an opened tab that is not in `tabs`"
