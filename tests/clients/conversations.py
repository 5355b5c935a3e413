"""What the agents are asked, and what a sound one does about it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import yaml

from ptc_emulator import Emulator

SCRIPTS = Path(__file__).with_name("scripts")
THANKS, WELCOME = "Thanks.", "You're welcome."


@dataclass(frozen=True)
class Conversation:
    script: str
    question: str
    answer: str  # No script holds it: it takes the agent's results or a real run of the code.
    counted: tuple[str, ...] = ()  # The items that the agent's tool is called for, sorted.
    # A second user turn sends the finished first one back, which is where histories break.
    follows_up: bool = True

    @property
    def one_turn(self) -> Self:
        return replace(self, follows_up=False)

    @property
    def dialogue(self) -> dict[str, str]:
        return {self.question: self.answer} | ({THANKS: WELCOME} if self.follows_up else {})

    def post_to(self, emulator: Emulator) -> None:
        script = yaml.safe_load((SCRIPTS / f"{self.script}.yaml").read_text())
        steps = script.pop("steps") + ([{"text": WELCOME}] if self.follows_up else [])
        emulator.script(*steps, name=self.script, **script)


STOCK = Conversation(
    "stock", "How many parts do we have?", "We have 432 parts.", ("bolts", "nuts", "washers")
)
PAUSED = Conversation("paused", "How many bolts are 12 gross?", "That makes 1728 bolts.")
FILTERED_SEARCH = Conversation("filtered_search", "Any recalls?", "Recalled: batch 7.")
FILTERED_SEARCH_AND_CALL = Conversation(
    "filtered_search_and_call", "Any recalls?", "Recalled: batch 7.", ("bolts",)
)
SEARCH_THEN_CALL = Conversation(
    "search_then_call", "Any recalls?", "The recall affects our 400 bolts.", ("bolts",)
)
