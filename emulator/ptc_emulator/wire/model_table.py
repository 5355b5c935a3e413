"""Which models exist, and what each accepts."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

EFFORTS = ("low", "medium", "high", "xhigh", "max")
THINKING_TYPES = ("adaptive", "between_tools", "disabled", "enabled")


@dataclass(frozen=True)
class ModelInfo:
    """The defaults describe a model we have never heard of, which can do everything."""

    id: str
    line: str | None = None
    version: tuple[int, ...] = ()
    retires_on: str | None = None
    context_window: int = 1_000_000
    max_output: int | None = None
    programmatic_calls: bool = True
    prefill: bool = True
    forced_tool_use: bool = True
    refused_tool_types: tuple[str, ...] = ()
    thinking_types: tuple[str, ...] = THINKING_TYPES
    binds_thinking: bool = False
    efforts: tuple[str, ...] = EFFORTS
    high_efforts_need_thinking: bool = False
    task_budgets: bool = True
    compaction: bool = True
    system_messages: bool = True  # Whether `messages` may hold them.
    sampling: bool = True  # Whether `temperature`, `top_p` and `top_k` may leave their defaults.
    fast_mode: str | None = "fast"  # The speed that `speed: "fast"` gets. None if it is refused.
    fallbacks: bool = True
    regions: bool = True  # Whether `inference_geo` may be set.
    unfinished_turns: bool = True  # Whether a past assistant turn may be empty, or only thinking.

    @property
    def inference_geo(self) -> str:
        return "global" if self.regions else "not_available"


_NEWEST_FIRST = (
    "opus-5-6", "sonnet-5-6", "fable-5-2", "mythos-5-2", "haiku-5-5", "sonnet-5-5", "fable-5-1",
    "opus-5-5", "mythos-5-1", "sonnet-5", "fable-5", "mythos-5", "opus-5", "opus-4-8", "opus-4-7",
    "opus-4-6", "sonnet-4-6", "opus-4-5", "haiku-4-5", "sonnet-4-5",
)  # fmt: skip
_SNAPSHOT_DATES = {"opus-4-5": "20251101", "haiku-4-5": "20251001", "sonnet-4-5": "20250929"}
_RETIREMENT_DATES = {"opus-4-5": "2027-01-22"}
# No documentation names these yet, so they get the benefit of every doubt.
_UNDOCUMENTED = {"opus-5-6", "sonnet-5-6"}
_ALWAYS_THINKING = {
    "opus-5-5", "fable-5", "fable-5-1", "fable-5-2", "mythos-5", "mythos-5-1", "mythos-5-2",
}  # fmt: skip
_NO_FORCED_TOOL_USE = _ALWAYS_THINKING - {"fable-5", "mythos-5"} | {"sonnet-5-5"}
_FAST_MODE_BEFORE_5_1 = {"opus-4-6": "standard", "opus-4-8": "fast", "opus-5": "fast"}
_TOOLSETS = ("browser_toolset_20260801", "computer_toolset_20260801")
# Only pairs that are documented or were seen refused; the real lists are longer.
_REFUSED_TOOL_TYPES = {
    "haiku-4-5": ("computer_20251124",),
    "sonnet-4-5": ("computer_20251124", "text_editor_20250429"),
    "sonnet-4-6": ("computer_20250124",),
    "opus-5": ("computer_20241022",),
    "opus-5-5": ("computer_20250124", "computer_20251124"),
    "haiku-5-5": ("computer_20250124",),
}


def _describe(name: str) -> ModelInfo:
    line, *numbers = name.split("-")
    version = tuple(map(int, numbers))
    snapshot = f"-{_SNAPSHOT_DATES[name]}" if name in _SNAPSHOT_DATES else ""
    since_4_6, since_4_7 = version >= (4, 6), version >= (4, 7)
    return ModelInfo(
        id=f"claude-{name}{snapshot}",
        line=line,
        version=version,
        retires_on=_RETIREMENT_DATES.get(name),
        context_window=1_000_000 if since_4_6 else 200_000,
        max_output=128_000 if since_4_6 else 64_000,
        programmatic_calls=name != "haiku-4-5",
        prefill=not since_4_6,
        forced_tool_use=name not in _NO_FORCED_TOOL_USE,
        refused_tool_types=_REFUSED_TOOL_TYPES.get(name, ()) + _TOOLSETS * (version < (4, 8)),
        thinking_types=_thinking_types(name, version),
        binds_thinking=version >= (5, 1),
        efforts=_efforts(name, version),
        high_efforts_need_thinking=name in ("opus-5", "haiku-5-5", "sonnet-5-5"),
        task_budgets=since_4_7,
        compaction=since_4_6,
        system_messages=version >= (4, 8) and name != "sonnet-5",
        sampling=not since_4_7,
        fast_mode="fast" if version >= (5, 1) else _FAST_MODE_BEFORE_5_1.get(name),
        fallbacks=name not in ("sonnet-5", "haiku-5-5"),
        regions=since_4_6,
        unfinished_turns=version >= (5,),
    )


def _thinking_types(name: str, version: tuple[int, ...]) -> tuple[str, ...]:
    supported = {
        "adaptive": version >= (4, 6),
        "between_tools": name == "sonnet-5-5" or name in _UNDOCUMENTED,
        "disabled": name != "sonnet-5-5" and name not in _ALWAYS_THINKING,
        "enabled": version < (4, 7),
    }
    return tuple(kind for kind in THINKING_TYPES if supported[kind])


def _efforts(name: str, version: tuple[int, ...]) -> tuple[str, ...]:
    if version >= (4, 7):
        return EFFORTS
    if version == (4, 6):
        return ("low", "medium", "high", "max")
    return ("low", "medium", "high") if name == "opus-4-5" else ()


_BY_ALIAS = {f"claude-{name}": _describe(name) for name in _NEWEST_FIRST}
KNOWN_MODELS = {model.id: model for model in _BY_ALIAS.values()}

_NEWEST_VERSIONS = {
    str(model.line): model.version
    for model in sorted(KNOWN_MODELS.values(), key=lambda model: model.version)
}
_MODEL_ID = re.compile(
    r"claude(?:-(?P<line>[a-z]{1,30}))?"
    r"-(?:preview|(?P<major>\d{1,2})(?:-(?P<minor>\d{1,2}))?)(?:-[a-z]+)*(?:-\d{8})?"
)


def model_info(name: str) -> ModelInfo:
    """What is known of a model. Of one that is not in the table, that is at most its version."""
    if known := _BY_ALIAS.get(name) or KNOWN_MODELS.get(name):
        return known
    numbers = re.search(r"-(\d)(?:-(\d))?(?!\d)", name) if name.startswith("claude-") else None
    return ModelInfo(
        name, version=tuple(map(int, filter(None, numbers.groups()))) if numbers else ()
    )


def model_exists(name: str) -> bool:
    """Whether the id is a known model's, or could be that of a model newer than the table.

    Retired models, misspellings and versions that never came out do not exist.
    """
    if name in _BY_ALIAS or name in KNOWN_MODELS:
        return True
    if not (parts := _MODEL_ID.fullmatch(name)):
        return False
    line = parts["line"] or ""
    if line not in _NEWEST_VERSIONS and get_close_matches(line, _NEWEST_VERSIONS, cutoff=0.7):
        return False
    if parts["major"] is None:
        return bool(line)  # A preview.
    version = int(parts["major"]), int(parts["minor"] or 0)
    newest_of_all = max(_NEWEST_VERSIONS.values())
    # A new line may start anywhere in today's generation.
    return version > _NEWEST_VERSIONS.get(line, newest_of_all[:1] if line else newest_of_all)
