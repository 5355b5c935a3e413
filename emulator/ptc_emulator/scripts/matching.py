"""Which script answers a conversation."""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from textwrap import shorten

from ptc_emulator.conversation.request import Request
from ptc_emulator.scripts.format import Script, comparable
from ptc_emulator.scripts.variables import latest_prompt
from ptc_emulator.wire.blocks import text_of
from ptc_emulator.wire.errors import UsageError

_PLACES = {"user": "the first user message", "system": "the system prompt", "model": "the model id"}
_QUOTED_LENGTH = 120


class ScriptMiss(UsageError):
    """The scripts have no answer to this request."""


class Subject:
    """A request, as `match` sees it."""

    def __init__(self, request: Request) -> None:
        self._transcript = request.transcript
        self._tools = request.toolbox.by_name
        self._originals = {
            "user": request.transcript.opening,
            "system": text_of(request.system),
            "model": request.model.id,
        }
        self._comparables: dict[str, str] = {}

    def best(self, scripts: Iterable[Script]) -> Script | None:
        matches = [script for script in scripts if not self._unmet(script)]
        most = max((len(script.conditions) for script in matches), default=0)
        winners = [script for script in matches if len(script.conditions) == most]
        if len(winners) > 1:
            whole = self._text("user").strip()
            winners = [each for each in winners if each.conditions.get("user") == whole] or winners
        if len(winners) > 1:
            raise ScriptMiss(
                f"scripts '{winners[0].name}' and '{winners[1].name}' match equally well. "
                "Give one of them another condition under `match`."
            )
        return winners[0] if winners else None

    def fits_apart_from_user(self, script: Script) -> bool:
        """For a history that may have lost its first message."""
        return self._unmet(script) in ([], ["user"])

    def miss(self, scripts: Sequence[Script]) -> str:
        if not scripts:
            return (
                f"no script matches {self._quote('user')}, because there are none. "
                "Post one to /_emulator/scripts with this API key, or start with --scripts."
            )
        nearest = max(scripts, key=self._closeness)
        reasons = "; ".join(self._explain(nearest, field) for field in self._unmet(nearest))
        return f"no script matches. The nearest is '{nearest.name}', but {reasons}."

    def _unmet(self, script: Script) -> list[str]:
        return [
            field
            for field, wanted in script.conditions.items()
            if wanted not in (self._tools if field == "tool" else self._text(field))
            and not (field == "user" and script.skip_history and wanted in self._latest_prompt)
        ]

    def _text(self, field: str) -> str:
        if field not in self._comparables:  # A system prompt is long, and few scripts look at it.
            self._comparables[field] = comparable(self._originals[field])
        return self._comparables[field]

    @cached_property
    def _latest_prompt(self) -> str:
        return comparable(latest_prompt(self._transcript))

    def _closeness(self, script: Script) -> float:
        """The mean, over a script's conditions, of how much of each was found."""
        score = float(len(script.conditions))
        for field in self._unmet(script):
            wanted = script.conditions[field][:_QUOTED_LENGTH]
            found = " ".join(self._tools) if field == "tool" else self._text(field)
            runs = SequenceMatcher(None, wanted, found[:500], autojunk=False).get_matching_blocks()
            score -= 1 - sum(run.size for run in runs if run.size > 2) / (len(wanted) + 1)
        return score / len(script.conditions)

    def _explain(self, script: Script, field: str) -> str:
        wanted = getattr(script.match, field)
        if field == "tool":
            return f"match.tool '{wanted}' is not on offer ({offered(self._tools)})"
        return f"match.{field} '{wanted}' is not in {_PLACES[field]}, {self._quote(field)}"

    def _quote(self, field: str) -> str:
        text = self._originals[field]
        return repr(text if len(text) <= _QUOTED_LENGTH else f"{text[:_QUOTED_LENGTH]}...")


def offered(names: Iterable[str]) -> str:
    return "the request offers " + (
        shorten(", ".join(names), 300, placeholder=" ...") or "no tools"
    )
