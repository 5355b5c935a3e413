"""Which of an agent's tools a made-up conversation may call. They are real, and so is the data."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Literal

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.toolbox import Tool
from ptc_emulator.models.defined_tools import is_defined
from ptc_emulator.wire.client_tools import ANSWER_TOOLS

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def _verbs(words: str) -> frozenset[str]:
    return frozenset(words.split())


_READING = _verbs("""
    browse calculate check compare compute count describe estimate fetch find get glob grep inspect
    list look lookup ls peek preview query read retrieve search show view
""")
_WRITING = _verbs("""
    abort accept ack acknowledge acquire activate add adjust allocate alter amend append apply
    approve assign attach ban bump burn buy cancel checkin checkout clean cleanup clear click clone
    close compact configure confirm connect consume copy create deactivate decline decrease
    decrement dedupe deduplicate del delete demote deny deploy dequeue destroy detach disable
    discard disconnect dismiss drain drop edit empty enable enqueue enroll erase evict exec expire
    expunge fill finalize fix flush follow forget generate increase increment init initialize insert
    install invalidate invite invoke join kick kill leave lock make manage mark migrate mkdir modify
    move mutate mute mv notify nuke overwrite patch pause pay persist pin pop populate promote
    provision prune publish purge push put reboot rebuild redeem refresh register reindex reject
    remove rename renew reorder repair replace rerun reserve reset resize resolve restore revert
    revoke rm rmdir rollback rotate save scrub sell send sendmail set shred shuffle shutdown spawn
    start stop submit subscribe suspend swap sync terminate toggle touch trash trim truncate unlink
    update upgrade upload upsert void wipe wipeout withdraw write
""")
# After a reading verb these are nouns: `refund_order` writes, and `get_refund` does not.
_WRITING_OR_NOUN = _verbs("""
    archive bill block book build call cash change charge claim comment commit complete deposit
    dispatch email execute export flag format forward grant import index invoice issue label launch
    log mail merge message open order perform place post process purchase record refund release
    reply request return run schedule share ship sign sort store tag take trade transfer trigger
""")
_JOINING = ("and", "or", "then")
_WRITING_PAIRS = {("check", "in"), ("check", "off"), ("check", "out"), ("count", "down")}


def may_call(tool: Tool, request: Request, admitted: Iterable[str]) -> bool:
    """Whether the tool plainly reads, is forced by `tool_choice`, or fits an `admitted` glob.

    The tools that Anthropic defines pass, because `inputs_for` only lets them look around.
    """
    names, choice = (tool.name, tool.wire_name), request.tool_choice
    if is_defined(tool) or any(fnmatchcase(name, glob) for glob in admitted for name in names):
        return True
    if choice["type"] == "tool" and request.toolbox.named(choice["name"]) == [tool]:
        return True
    effect = _effect(tool)
    is_the_only_choice = choice["type"] == "any" and len(request.toolbox.by_name) == 1
    return effect == "reads" or (is_the_only_choice and effect is None)


def _effect(tool: Tool) -> Literal["reads", "writes"] | None:
    """What a tool's annotations say that it does, or else its name. None if neither tells."""
    read_only = tool.annotations.get("readOnlyHint")
    if read_only is False or (tool.annotations.get("destructiveHint") and not read_only):
        return "writes"
    if read_only or ANSWER_TOOLS.fullmatch(tool.wire_name):
        return "reads"
    words = [word.lower() for word in _WORD.findall(tool.wire_name)]
    verb = next((index for index, word in enumerate(words) if word in _READING), len(words))
    described = tool.description[:40].lower().split()[:1]
    if (
        _any_of(_WRITING, words + [word.removesuffix("s") for word in described])
        or _any_of(_WRITING_OR_NOUN, words[:verb])
        or any(first in _JOINING and second not in _READING for first, second in pairwise(words))
        or not _WRITING_PAIRS.isdisjoint(pairwise(words))
    ):
        return "writes"
    if verb == len(words) or any(word in _JOINING for word in words[:verb]):
        return None
    return "reads"


def _any_of(verbs: frozenset[str], words: list[str]) -> bool:
    return any(word in verbs or re.sub("^(re|un)", "", word) in verbs for word in words)
