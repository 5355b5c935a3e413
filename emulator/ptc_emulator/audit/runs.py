"""One run of an agent: what is changed in it, and what can be seen of it from outside."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from ptc_emulator.audit.watchdog import Limits, Overrun
from ptc_emulator.journal.records import Problem
from ptc_emulator.testkit.emulator import Emulator
from ptc_emulator.variations.points import Point
from ptc_emulator.wire.blocks import CALL_TYPES

Json = dict[str, Any]
CallKey = tuple[str, str]  # A tool's name, and its input as JSON.


@dataclass(frozen=True)
class Change:
    fault: str
    control: bool
    start: Point


@dataclass(frozen=True)
class Ending:
    status: int = 0
    stdout: str = ""
    stderr: str = ""
    overrun: Overrun | None = None
    asserted: bool = False  # Whether it was a test's assertion that failed.
    seconds: float = 0

    @property
    def output(self) -> str:
        return "\n".join(filter(None, [self.stdout.rstrip(), self.stderr.rstrip()]))


@dataclass(frozen=True)
class Pass:
    conversation: int  # From 1, in the order in which they began.
    text: str
    is_answer: bool  # It calls nothing.


@dataclass
class Run:
    ending: Ending
    requests: int = 0
    problems: list[Problem] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    was_changed: bool = False
    journal: list[Json] = field(default_factory=list)

    @cached_property
    def passes(self) -> list[Pass]:
        ordinals: dict[str, int] = {}
        return [
            Pass(
                ordinals.setdefault(entry["conversation"], len(ordinals) + 1),
                "".join(block["text"] for block in entry["wrote"] if block["type"] == "text"),
                not any(block["type"] in CALL_TYPES for block in entry["wrote"]),
            )
            for entry in self.entries("pass")
        ]

    @property
    def answers(self) -> list[Pass]:
        return [each for each in self.passes if each.is_answer]

    @cached_property
    def results(self) -> dict[CallKey, set[str]]:
        """What the agent answered to each call of its tools."""
        calls = {
            entry["id"]: (entry["name"], json.dumps(entry["input"], sort_keys=True))
            for entry in self.entries("call")
            if entry["runs_on"] == "client"
        }
        results = defaultdict(set)
        for entry in self.entries("result"):
            if entry["id"] in calls:
                results[calls[entry["id"]]].add(entry["content"])
        return dict(results)

    @property
    def finished_turns(self) -> int:
        endings = ("end_turn", "stop_sequence")
        return sum(each["stop_reason"] in endings for each in self.entries("response"))

    @property
    def went_on(self) -> bool:
        """Whether a request arrived after the one that the change spoiled."""
        kinds = [entry["kind"] for entry in self.journal]
        spoiled = kinds[kinds.index("fault") :] if "fault" in kinds else []
        return "request" in spoiled or spoiled.count("error") > 1

    @property
    def asked_again(self) -> bool:
        """Whether the pass that the change spoiled was thrown away, and written anew."""
        kinds = [entry["kind"] for entry in self.journal]
        later = self.journal[kinds.index("fault") :] if "fault" in kinds else []
        places = [(each["conversation"], each["step"]) for each in later if each["kind"] == "pass"]
        return bool(places) and places[0] in places[1:]

    def entries(self, kind: str) -> list[Json]:
        return [entry for entry in self.journal if entry["kind"] == kind]


class Agent(Protocol):
    """Whatever is audited: a command, a test or a function."""

    is_test: bool  # Its assertions judge the outcome, in place of a comparison.

    def run(self, change: Change | None, limits: Limits) -> Run: ...

    def command_for(self, run_id: str) -> str:
        """What a user types to repeat that run."""


def arrange(emulator: Emulator, change: Change | None, *, made_up: bool) -> None:
    """Give an empty workspace the plan for one run."""
    plan: Json = {"made_up": made_up}
    if change:
        start = change.start.as_json()
        plan["faults"] = [{"type": change.fault, "start": start, "control": change.control}]
    emulator._send("POST", "plan", plan)


def observe(emulator: Emulator, ending: Ending, *, is_test: bool = False) -> Run:
    plan, verdict = emulator._send("GET", "plan?points=true"), emulator.verify()
    needs_journal = not is_test or ending.status or verdict.problems  # A passing test is judged.
    return Run(
        ending,
        verdict.requests,
        verdict.problems,
        [Point.from_json(point) for point in plan["points"]],
        any(plan["fired"]),
        emulator.journal() if needs_journal else [],
    )
