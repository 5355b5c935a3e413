"""The tools that Anthropic defines and the client runs."""

# Each type, with the one name that a tool of that type may have.
CLIENT_TYPES = {
    "memory_20250818": "memory",
    "bash_20241022": "bash",
    "bash_20250124": "bash",
    "text_editor_20241022": "str_replace_editor",
    "text_editor_20250124": "str_replace_editor",
    "text_editor_20250429": "str_replace_based_edit_tool",
    "text_editor_20250728": "str_replace_based_edit_tool",
    "computer_20241022": "computer",
    "computer_20250124": "computer",
    "computer_20251124": "computer",
}

_SHARED_MEMBERS = (
    "double_click", "hold_key", "key", "left_click", "left_click_drag", "left_mouse_down",
    "left_mouse_up", "middle_click", "mouse_move", "right_click", "screenshot", "scroll",
    "triple_click", "type", "wait", "zoom",
)  # fmt: skip
TOOLSET_MEMBERS = {
    "computer_toolset_20260801": (*_SHARED_MEMBERS, "cursor_position"),
    "browser_toolset_20260801": (
        *_SHARED_MEMBERS, "close_tab", "file_upload", "find", "form_input", "get_page_text",
        "hover", "javascript_exec", "list_tabs", "navigate", "new_tab", "read_console",
        "read_network", "read_page", "scroll_to", "switch_tab",
    ),
}  # fmt: skip
OFF_BY_DEFAULT = {
    "browser_toolset_20260801": ("file_upload", "javascript_exec", "read_console", "read_network")
}


def toolset_name(tool_type: str) -> str:
    return tool_type.partition("_")[0]
