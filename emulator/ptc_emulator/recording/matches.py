"""A `match` for a new recording, such that every script in its folder still replays.

`match.user` is a substring and a tie is an error, so "hi" and "hi again" can't simply sit side by
side. The longer one needs a further condition, which makes it win where both fit.
"""

from functools import lru_cache
from pathlib import Path

from ptc_emulator.scripts.format import comparable
from ptc_emulator.scripts.loading import ScriptError, load_file, script_files
from ptc_emulator.wire.blocks import Json

Conditions = dict[str, str]


def unrivalled_match(
    folder: Path, opening: str, model: str | None, tools: list[str]
) -> tuple[Json, Path | None]:
    """The shortest match that does it, or else the plain one and the file in its way."""
    others = [
        (file, conditions)
        for file in script_files(folder)
        for conditions in _conditions_in(file, file.stat().st_mtime_ns)
    ]
    facts = {"user": opening, "model": model, "tool": tools[-1] if tools else None}
    known = [(field, value) for field, value in facts.items() if value]
    rival = None
    for count in range(1, len(known) + 1):
        match = dict(known[:count])
        rivals = (file for file, other in others if _compete(other, comparable(opening), count))
        if (blocker := next(rivals, None)) is None:
            return match, None
        rival = rival or blocker
    return dict(known[:1]), rival


def _compete(other: Conditions, opening: str, conditions: int) -> bool:
    """Whether either would tie with, or beat, the other in that one's own conversation."""
    theirs = other.get("user", "")
    takes_ours = theirs in opening and len(other) >= conditions
    gives_up_theirs = opening in theirs and conditions >= len(other)
    return takes_ours or gives_up_theirs


@lru_cache(maxsize=4096)
def _conditions_in(file: Path, modified: int) -> list[Conditions]:
    try:
        return [script.conditions for script in load_file(file)]
    except ScriptError:
        return []
