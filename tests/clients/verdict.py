"""Judges an agent from the outside: by the journal, by `verify`, and by what it printed."""

import re
from collections.abc import Iterator
from subprocess import CompletedProcess
from typing import Any

from ptc_emulator import Emulator
from tests.clients.conversations import Conversation
from tests.clients.outcomes import Broken, Completed, Crashed, Outcome, Refused, Reported

Json = dict[str, Any]


def judge(
    emulator: Emulator, process: CompletedProcess[str], conversation: Conversation, *, stream: bool
) -> Outcome:
    journal = emulator.journal(raw=True)
    accepted = _entries("request", journal)
    if any(request["stream"] != stream for request in accepted):
        return Broken("did not stream" if stream else "streamed unasked")

    if errors := _entries("error", journal):
        return _refusal(errors[0], before=journal[: journal.index(errors[0])])
    if process.returncode:
        return Crashed(process.stderr.strip().rpartition("\n")[2], len(accepted))
    if kinds := {problem.kind for problem in emulator.verify().problems}:
        # Whatever stops a conversation early also leaves steps over.
        causes = kinds - {"unreached_steps"} or kinds
        return Reported(", ".join(sorted(causes)), len(accepted))

    counted = tuple(sorted(call.input["item"] for call in emulator.calls))
    if counted != conversation.counted:
        return Broken(f"counted {counted}")
    if not all(answer in process.stdout for answer in conversation.dialogue.values()):
        return Broken("printed the wrong answer")
    return Completed()


def _refusal(error: Json, before: list[Json]) -> Refused:
    named = re.search(r"\b(srv)?toolu_", error["message"])
    return Refused(
        error["rule"],
        request=len(_entries("request", before)) + 1,
        naming=named and named[0],
        lost=_lost_types(error.get("raw", {}), _entries("response", before)),
        status=error["status"],
    )


def _lost_types(request: Json, responses: list[Json]) -> tuple[str, ...]:
    """One rule can have several causes, and what the history lacks tells them apart."""
    if "messages" not in request or request.get("thread"):
        return ()  # In a thread the server holds the history.
    issued = {
        event["content_block"]["type"]
        for response in responses
        for event in response["raw"]
        if event["type"] == "content_block_start"
    }
    return tuple(sorted(issued - set(_assistant_types(request["messages"]))))


def _assistant_types(messages: list[Json]) -> Iterator[str]:
    for message in messages:
        if message["role"] == "assistant":
            content = message["content"]
            yield from ["text"] if isinstance(content, str) else (each["type"] for each in content)


def _entries(kind: str, journal: list[Json]) -> list[Json]:
    return [entry for entry in journal if entry["kind"] == kind]
