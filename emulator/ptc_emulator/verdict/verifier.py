"""Bugs that the real API answers with 200. Kept apart from the journal, which may forget."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ptc_emulator.conversation.transcript import Transcript
from ptc_emulator.journal.records import Problem
from ptc_emulator.scripts.format import Script
from ptc_emulator.variations.faults import Fault
from ptc_emulator.wire.blocks import SERVER_CALL_TYPES, Json
from ptc_emulator.workspace.conversations import Conversation

MAX_PROBLEMS = 1000
_MAX_OPEN_TURNS = 10_000
_HARMLESS_FAULTS = ("slow", "shuffle", "pause_turn", "tool_error")


@dataclass
class OpenTurn:
    """A delivered response that the client still has to follow up."""

    problem: Problem  # What it comes to if the client never does.
    issued: dict[str, str] = field(default_factory=dict)  # Blocks of the turn so far, by identity.


class Verifier:
    def __init__(self) -> None:
        self.requests = 0
        self._found: list[Problem] = []
        self._open: dict[str, OpenTurn] = {}
        self._reached: dict[int, tuple[Script, set[int]]] = {}
        # Conversations that an injected fault has stopped, and that have not gone on since.
        self._struck: dict[str, Conversation] = {}

    def reached(self, script: Script, step: int) -> None:
        self._reached.setdefault(script.identity, (script, set()))[1].add(step)

    def missed(self, message: str, conversation: str) -> None:
        self._report(Problem("script_miss", message, conversation))

    def struck(self, fault: Fault, conversation: Conversation) -> None:
        if fault.type not in _HARMLESS_FAULTS:
            self.stopped_by_fault(conversation)

    def stopped_by_fault(self, conversation: Conversation) -> None:
        if len(self._struck) < _MAX_OPEN_TURNS:
            self._struck[conversation.id] = conversation

    def accepted(self, transcript: Transcript, conversation: str, *, whole: bool) -> dict[str, str]:
        """Note a request, and return what its turn has issued so far."""
        self._struck.pop(conversation, None)
        followed_up = [answer.call["id"] for answer in transcript.answers] or transcript.open_calls
        turn = next((self._open.pop(key) for key in followed_up if key in self._open), None)
        if turn is None or not whole:
            return {}  # In a thread the server holds the history, so nothing can go missing.
        absent = turn.issued.keys() - transcript.call_ids
        if absent:
            absent -= {entry.block.get("signature") for entry in transcript.seen}
        if absent:
            names = _listing(name for key, name in turn.issued.items() if key in absent)
            message = (
                f"Blocks of the current turn were left out of the history: {names}. Claude loses "
                "what they told it. Append the whole of `response.content` to `messages`."
            )
            self._report(Problem("missing_blocks", message, conversation))
        return {key: name for key, name in turn.issued.items() if key not in absent}

    def delivered(
        self, content: list[Json], stop_reason: str, conversation: str, issued: dict[str, str]
    ) -> None:
        if stop_reason == "tool_use":
            calls = [block for block in content if block["type"] == "tool_use"]
            message = (
                f"The agent never answered {_listing(map(_describe, calls))}. Send a `tool_result` "
                "for each `tool_use` while `stop_reason` is `tool_use`. When streaming, a call "
                "may arrive whole in `message_start`."
            )
            problem, key = Problem("unanswered_call", message, conversation), calls[0]["id"]
        elif stop_reason == "pause_turn":
            last = next(block for block in reversed(content) if block["type"] in SERVER_CALL_TYPES)
            message = (
                f"The turn stopped with `pause_turn` at {_describe(last)} and was never resumed, "
                "so the answer is unfinished. Send the assistant message back as the last message."
            )
            problem, key = Problem("unresumed_pause", message, conversation), last["id"]
        else:
            return
        for block in content:
            if block["type"] in SERVER_CALL_TYPES:
                issued[block["id"]] = _describe(block)
            elif block["type"] == "thinking" and block["signature"]:
                issued[block["signature"]] = "a thinking block"
        self._open[key] = OpenTurn(problem, issued)
        if len(self._open) > _MAX_OPEN_TURNS:
            self._report(self._open.pop(next(iter(self._open))).problem)

    def problems(self, posted: Iterable[Script]) -> list[Problem]:
        problems = [
            *self._found,
            *(
                turn.problem
                for turn in self._open.values()
                if turn.problem.conversation not in self._struck
            ),
        ]
        scripts = {script.name: (script, set[int]()) for script in posted}
        for script, steps in self._reached.values():
            # Of a script that was edited or posted again, only the newest version counts.
            newest, reached = scripts.setdefault(script.name, (script, steps))
            if reached or newest.identity == script.identity:
                scripts[script.name] = (script, steps)
        excused = {each.script.name if each.script else None for each in self._struck.values()}
        for script, steps in scripts.values():
            if script.name not in excused and (steps or None not in excused):
                problems += _unreached(script, steps)
        return problems[:MAX_PROBLEMS]

    def _report(self, problem: Problem) -> None:
        if len(self._found) < MAX_PROBLEMS:
            self._found.append(problem)


def _unreached(script: Script, reached: set[int]) -> list[Problem]:
    missing = [str(index + 1) for index in range(len(script.steps)) if index not in reached]
    if not missing:
        return []
    if reached:
        message = (
            f"Script '{script.name}' never reached step {_listing(missing)} of "
            f"{len(script.steps)}. The agent stopped early, or the script has steps to spare."
        )
    else:
        message = (
            f"Script '{script.name}' was posted and never used. Check its `match`, and that the "
            "agent uses the emulator's URL and the same API key."
        )
    return [Problem("unreached_steps", message)]


def _describe(call: Json) -> str:
    return f"{call['name']} ({call['id']})"


def _listing(items: Iterable[str]) -> str:
    listed = list(items)
    return ", ".join(listed[:5]) + (f" and {len(listed) - 5} more" if len(listed) > 5 else "")
