"""The tools on offer after the `tool_addition` and `tool_removal` blocks of a conversation."""

from collections.abc import Iterable

from ptc_emulator.conversation.toolbox import Toolbox
from ptc_emulator.conversation.transcript import ContextBlock, Flaw
from ptc_emulator.wire import client_tools, server_tools
from ptc_emulator.wire.blocks import Json

_MCP_TOOLSET = "mcp_toolset"
_DISABLED = {"default_config": {"enabled": False}, "configs": None}
_OFFERED = {"enabled": True, "defer_loading": False}


class ToolChanges:
    def __init__(self, declared: Toolbox, changes: Iterable[ContextBlock]) -> None:
        self._declared = {_key(definition): definition for definition in declared.definitions}
        self._known = dict(self._declared)
        self._withdrawn: set[str] = set()
        self._defined: dict[str, None] = {}  # An ordered set of the keys defined in a message.
        self._latest: dict[tuple[str, str], Json] = {}
        self.flaws: list[Flaw] = []
        for change in changes:
            self._apply(change)

    def definitions(self) -> list[Json]:
        """The `tools` that would offer the same from the start."""
        offered = [
            definition | _DISABLED if key in self._withdrawn else definition
            for key, definition in self._known.items()
            # Each MCP server must keep its toolset.
            if key not in self._withdrawn or definition.get("type") == _MCP_TOOLSET
        ]
        # Code that `allowed_callers` implied may be suspended, so it outlasts those tools.
        implied = Toolbox([self._known[key] for key in self._withdrawn]).code_version
        if implied and server_tools.PYTHON not in self._known:
            offered.append({"type": implied, "name": server_tools.PYTHON})
        return offered

    def defined(self) -> list[Json]:
        """The definitions that came in a message, and are still on offer."""
        return [self._known[key] for key in self._defined if key not in self._withdrawn]

    def net(self) -> list[Json]:
        """The fewest blocks that have the same effect."""
        additions = [
            {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}
            for definition in map(_without_marker, self.defined())
        ]
        return additions + [
            _without_marker(block)
            for (key, _), block in self._latest.items()
            if key not in self._defined or (key in self._withdrawn and key in self._declared)
        ]

    def _apply(self, change: ContextBlock) -> None:
        block, tool = change.block, change.block["tool"]
        key = _key(tool.get("definition", tool))
        known = self._known.get(key)
        is_addition = block["type"] == "tool_addition"
        member = tool["name"] if tool["type"] == "mcp_tool_reference" else ""
        if tool["type"] == "tool_definition":
            if known and key not in self._withdrawn and _kind(known) != _kind(tool["definition"]):
                self.flaws.append(Flaw("tool-name-conflict", {"path": change.path, "name": key}))
            self._known[key], self._defined[key] = tool["definition"], None
        elif known is None:
            details: Json = {"path": change.path, "name": changed_name(block)}
            self.flaws.append(Flaw("tool-change-unknown", details))
            return
        elif member:
            toolset = known | _DISABLED if key in self._withdrawn else known
            settings = {member: _OFFERED | {"enabled": is_addition}}
            self._known[key] = toolset | {"configs": (toolset.get("configs") or {}) | settings}
        elif is_addition:
            self._known[key] = _revealed(known)
        if is_addition or member:
            self._withdrawn.discard(key)
        else:
            self._withdrawn.add(key)
        self._latest.pop((key, member), None)  # So that the newest comes last.
        self._latest[key, member] = block


def changed_name(change: Json) -> str:
    """The name of the tool, toolset or MCP server that a block adds or removes."""
    tool = change["tool"].get("definition", change["tool"])
    return str(tool.get("name") or _key(tool).removeprefix("mcp:"))


def _key(tool: Json) -> str:
    """What a definition and a reference to it have in common."""
    if (server := tool.get("mcp_server_name", tool.get("server_name"))) is not None:
        return f"mcp:{server}"
    return tool["name"] if "name" in tool else client_tools.toolset_name(tool.get("type", ""))


def _kind(definition: Json) -> str:
    """A tool's type without its version."""
    return str(definition.get("type") or "custom").rstrip("0123456789_")


def _revealed(definition: Json) -> Json:
    if "name" in definition:
        return definition | {"defer_loading": False}
    defaults = (definition.get("default_config") or {}) | {"defer_loading": False}
    return definition | {"default_config": defaults}


def _without_marker(holder: Json) -> Json:
    return {name: value for name, value in holder.items() if name != "cache_control"}
