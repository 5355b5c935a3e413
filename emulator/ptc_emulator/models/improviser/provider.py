"""Who answers with `--improvise`: the improviser, or during an audit its tour."""

from collections.abc import Sequence
from dataclasses import dataclass

from ptc_emulator.conversation.request import Request
from ptc_emulator.journal.events import Notice
from ptc_emulator.models.base import Model
from ptc_emulator.models.improviser.model import Improviser
from ptc_emulator.models.improviser.tour import Tour
from ptc_emulator.workspace.conversations import Conversation
from ptc_emulator.workspace.workspace import Workspace


@dataclass(frozen=True)
class ImproviserProvider:
    admitted: Sequence[str]  # The globs of `--may-call`.
    description = "improviser"

    def model_for(
        self, request: Request, conversation: Conversation, workspace: Workspace
    ) -> Model:
        decisions = workspace.decisions
        if not (decisions.replay and decisions.replay.made_up):
            return Improviser(self.admitted)
        conversation.invents_pages = True
        return Tour(
            self.admitted,
            decisions.within(conversation),
            notify=lambda message: workspace.emit(Notice(conversation.id, message)),
        )
