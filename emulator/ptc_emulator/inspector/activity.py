"""What each conversation is doing now. The journal hears of a pass or an execution at its end."""

import time
from dataclasses import dataclass, field

from ptc_emulator.journal import events
from ptc_emulator.lru import LruMap
from ptc_emulator.wire.blocks import Json

_MAX_CONVERSATIONS = 1024
_TAIL_LENGTH = 8000
_PROMPT_LENGTH = 4000
_EXECUTION_ENDINGS = (events.ExecutionFinished, events.ToolAnswered)
_PASS_ENDINGS = (events.PassWritten, events.ResponseSent, events.ErrorSent, events.ClientLeft)


@dataclass(slots=True)
class _Activity:
    execution: str | None = None  # None for a pass of the model.
    prompt: str = ""
    started: float = field(default_factory=time.monotonic)
    tails: dict[str, str] = field(default_factory=dict)  # By stream, or by type of block.

    def write(self, name: str, text: str) -> None:
        tail = self.tails.get(name, "") + text
        self.tails[name] = f"…{tail[-_TAIL_LENGTH:]}" if len(tail) > _TAIL_LENGTH else tail


class Activities:
    """An observer. It listens with no page open, since people look once something seems to hang."""

    def __init__(self) -> None:
        self._current = LruMap[tuple[str, str | None], _Activity](_MAX_CONVERSATIONS)

    def observe(self, label: str, event: events.Event) -> None:
        key = label, event.conversation
        if isinstance(event, events.PassStarted):
            prompt = "\n".join(prompts_in(event.saw))[:_PROMPT_LENGTH]
            self._current.keep(key, _Activity(prompt=prompt))
        elif isinstance(event, events.ExecutionStarted):
            self._current.keep(key, _Activity(event.id))
        elif activity := self._current.get(key):
            match event:
                case events.TextWritten():
                    activity.write(event.type, event.text)
                case events.OutputPrinted(id=activity.execution):
                    activity.write(event.stream, event.text)
                case _ if _ends(activity, event):
                    del self._current[key]

    def describe(self, label: str, conversation: str) -> Json | None:
        if not (activity := self._current.get((label, conversation))):
            return None
        return {
            "execution": activity.execution,
            "prompt": activity.prompt,
            "seconds": time.monotonic() - activity.started,
            "tails": activity.tails,
        }


def prompts_in(saw: list[Json]) -> list[str]:
    return [block["text"] for block in saw if (block["role"], block["type"]) == ("user", "text")]


def _ends(activity: _Activity, event: events.Event) -> bool:
    if activity.execution:  # Code outlives a refusal, and a client that leaves.
        return isinstance(event, _EXECUTION_ENDINGS) and event.id == activity.execution
    return isinstance(event, _PASS_ENDINGS)
