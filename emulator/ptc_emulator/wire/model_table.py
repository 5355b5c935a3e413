"""Which models exist, and what each accepts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelInfo:
    """The defaults describe a model we have never heard of, which can do everything."""

    id: str
    line: str | None = None
    version: tuple[int, ...] = ()
    programmatic_calls: bool = True
    prefill: bool = True
    manual_thinking: bool = True
    adaptive_thinking: bool = True
    forced_tool_use: bool = True
    binds_thinking: bool = False
    inference_geo: str = "global"
    refused_tool_types: tuple[str, ...] = ()


# Only pairs that were seen refused; the real lists are longer.
_REFUSED_TOOL_TYPES = {
    "haiku-4-5": ("browser_toolset_20260801",),
    "sonnet-4-5": ("text_editor_20250429",),
    "sonnet-4-6": ("browser_toolset_20260801",),
    "opus-5": ("computer_20241022",),
    "opus-5-5": ("computer_20250124", "computer_20251124"),
}
_NO_FORCED_TOOL_USE = {
    "opus-5-5",
    "sonnet-5-5",
    "fable-5-1",
    "fable-5-2",
    "mythos-5-1",
    "mythos-5-2",
}
_SNAPSHOT_DATES = {"opus-4-5": "20251101", "haiku-4-5": "20251001", "sonnet-4-5": "20250929"}
_NEWEST_FIRST = (
    "opus-5-6", "sonnet-5-6", "fable-5-2", "mythos-5-2", "haiku-5-5", "sonnet-5-5", "fable-5-1",
    "opus-5-5", "mythos-5-1", "sonnet-5", "fable-5", "mythos-5", "opus-5", "opus-4-8", "opus-4-7",
    "opus-4-6", "sonnet-4-6", "opus-4-5", "haiku-4-5", "sonnet-4-5",
)  # fmt: skip


def _describe(name: str) -> ModelInfo:
    line, *numbers = name.split("-")
    version = tuple(map(int, numbers))
    snapshot = f"-{_SNAPSHOT_DATES[name]}" if name in _SNAPSHOT_DATES else ""
    return ModelInfo(
        id=f"claude-{name}{snapshot}",
        line=line,
        version=version,
        programmatic_calls=name != "haiku-4-5",
        prefill=version < (4, 6),
        manual_thinking=version < (4, 7),
        adaptive_thinking=version >= (4, 6),
        forced_tool_use=name not in _NO_FORCED_TOOL_USE,
        binds_thinking=version >= (5, 1),
        inference_geo="global" if version >= (4, 6) else "not_available",
        refused_tool_types=_REFUSED_TOOL_TYPES.get(name, ()),
    )


_BY_ALIAS = {f"claude-{name}": _describe(name) for name in _NEWEST_FIRST}
KNOWN_MODELS = {model.id: model for model in _BY_ALIAS.values()}


def model_info(name: str) -> ModelInfo:
    return _BY_ALIAS.get(name) or KNOWN_MODELS.get(name) or ModelInfo(name)


def model_exists(name: str) -> bool:
    """Any `claude-*` id exists, so that a new model never breaks a user."""
    return name.startswith("claude-")
