"""Whether a run went wrong.

The wire is asked first: what the API refused, what the verdict found, and whether one user's things
reached another. Then a test is judged by its assertions, and anything else by comparing its output
with that of the plain runs.

A false alarm is worse than a miss. So only what the plain runs agree on is compared, and a run of
which nothing can be seen is not judged.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, permutations
from operator import contains

from ptc_emulator.audit.cases import INTERRUPT, USER_RETURNS, VARIED_TURN, Trial
from ptc_emulator.audit.output import (
    OutputReader,
    as_read,
    is_subsequence,
    shows,
    shows_in_pieces,
)
from ptc_emulator.audit.results import Status
from ptc_emulator.audit.runs import AgentTurn, Run
from ptc_emulator.journal.lines import excerpt
from ptc_emulator.journal.records import Problem
from ptc_emulator.variations.markers import marker_of
from ptc_emulator.variations.table import AUDITED, Duty, Variation

UNKNOWN_MODEL = "model-unknown"
_ESCAPED = "escaped_request"
FIX_THE_ADDRESS = "Take the address from ANTHROPIC_BASE_URL, and let no `.env` file override it."

_SAMPLE = re.compile(r"example-\d+")
_MARKER = re.compile(r" ?\((?:remark|answer|end)-\d*\)?")
_NAMES_AN_ERROR = re.compile(r"\b[\w.]{0,80}(Error|Exception)\b[^:]{0,40}:")
_ACCIDENT = re.compile(r"(Attribute|Index|Key|Reference|Type|UnboundLocal)Error:")
_LOST = ("container-not-found", "thread-not-found")
_QUOTED = 150  # Characters of output.
_CLAUDES_TEXT = "text from Claude"
_FLAGS = {"true", "false", "null", "True", "False", "None"}
_ONLY_IN_THE_ANSWER = ("cited-text", "text-before-answer")

_FIXES = {
    _ESCAPED: FIX_THE_ADDRESS,
    "dead_container": "When a container gets 404, forget its id, and go on without one.",
    "cut_call_answered": "Check `stop_reason` before running a call. If it is `max_tokens`, the "
    "input is incomplete: ask again with a higher limit, or answer with `is_error: true`.",
    "missing_blocks": "Append the whole of `response.content` to `messages`.",
}
_WARNINGS = {
    "repeated_calls": "Retry only the request that failed, or make the tools idempotent.",
    "changed_block": "Send each block back exactly as it came, with its `input` and its `caller`.",
    "unread_cache": "Keep everything before a cache marker the same from request to request.",
}
KEEP_APART = "Keep the history, the container and the files of each user apart."
_END_THE_LOOP = "Put a limit on retries and on waiting, and end the turn on any other stop reason."
_STAY_UP = "Catch errors around each turn: tell the user, restore the history, and go on."
_CLEAN_UP = "However a turn ends, release what it held and leave nothing of it half done."
_UNDO_THE_TURN = "When a turn fails or is interrupted, take its messages out of the history."
_404_ON_A_STREAM = (
    "On a stream it comes as status 200 and an `error` event of type `not_found_error`, so check "
    "the error's type and not its status."
)
_GIVE_INPUTS = "To choose the inputs of made-up calls, give the tool `input_examples`."
_READ_MESSAGE_START = "When streaming, a call from code may arrive whole in `message_start`."
_FIX_THE_PLAIN_RUN = "Read its output. If it needs particular words from Claude, pass --scripts."


@dataclass(frozen=True)
class Finding:
    agent_did: str
    fix: str = ""
    status: Status = Status.FAILED

    def softened(self, preface: str = "") -> "Finding":
        status = Status.WARNING if self.status is Status.FAILED else self.status
        return replace(self, agent_did=preface + self.agent_did, status=status)


def _not_judged(reason: str) -> Finding:
    return Finding(reason, status=Status.NOT_JUDGED)


class Judge(ABC):
    """Judges runs against the plain ones. Subclasses say what the wire can't."""

    compares_output: bool

    def __init__(self, plain_runs: list[Run]) -> None:
        self._plain_runs = plain_runs
        self._plain = plain_runs[0].turn
        # What is wrong in every run would be reported again and again, under other names.
        self._usual = {_identity(each) for run in plain_runs for each in run.verdict.problems}
        self._usual_notices = {each.kind for run in plain_runs for each in run.verdict.notices}

    def plain(self) -> list[Finding]:
        """What is wrong with the first plain run: at most one failure, and then any warnings."""
        run = self._plain_runs[0]
        failure = next(self._plain_failures(run), None)
        return [*filter(None, [failure]), *_warnings(run, set())]

    def varied(self, trial: Trial, run: Run, control: Callable[[], Run]) -> Finding | None:
        """`control` makes the run in which the same text ends normally."""
        findings = chain(
            self._on_the_wire(trial, run),
            _overrun(trial.lead, run.turn),
            self._later_turns(trial, run),
            self._duty(trial, run, control),
            _warnings(run, self._usual_notices),
        )
        finding = min(findings, key=lambda each: list(Status).index(each.status), default=None)
        return finding.softened() if finding and trial.lead.only_warns else finding

    def blind_spot(self, variation: Variation) -> Finding | None:
        """Why a run under this variation proves nothing, although nothing went wrong in it."""
        return None

    def _on_the_wire(self, trial: Trial, run: Run) -> Iterator[Finding]:
        problems = [each for each in run.verdict.problems if _identity(each) not in self._usual]
        yield from _leaks(run)
        yield from _certain(problems, _ESCAPED, "cut_call_answered")
        streams = any(each["stream"] for each in self._plain.entries("request"))
        for finding in _certain(problems, "dead_container"):
            yield replace(finding, fix=f"{finding.fix} {_404_ON_A_STREAM}") if streams else finding
        expected = _LOST if trial.lead.loses_state else ()
        # What a later request is refused for was left in the history by the varied turn.
        advice = trial.lead.fix if run.turn.finished else _UNDO_THE_TURN
        yield from _refusals(run, [each for each in problems if each.rule not in expected], advice)

    def _duty(self, trial: Trial, run: Run, control: Callable[[], Run]) -> Iterator[Finding]:
        variation, turn = trial.lead, run.turn
        if turn.overrun or variation.id == INTERRUPT:
            return
        if variation.duty is Duty.LIMIT:
            if len(turn.passes) - len(self._plain.passes) >= variation.extra_calls:
                did = f"It went on through all {len(turn.passes)} passes, with no limit of its own."
                yield Finding(did, variation.fix, Status.WARNING)
        elif variation.duty in (Duty.SAME, Duty.RETRY):
            gave_up = variation.duty is Duty.RETRY and self._gave_up_loudly(turn)
            for finding in self._differences(trial, run):
                yield finding.softened("It gave up. ") if gave_up else finding
        else:
            yield from self._unnoticed(trial, turn, control)

    def _new_problems(self, trial: Trial, run: Run) -> Iterator[Finding]:
        for problem in run.verdict.problems:
            if _identity(problem) not in self._usual and problem.rule not in _LOST:
                yield Finding(
                    _in_brief(problem, run.turn), _FIXES.get(problem.kind, trial.lead.fix)
                )

    def _finished(self, turn: AgentTurn) -> bool:
        return turn.finished >= self._plain.finished

    def _plain_failures(self, run: Run) -> Iterator[Finding]:
        return iter(())

    def _later_turns(self, trial: Trial, run: Run) -> Iterator[Finding]:
        return iter(())

    @abstractmethod
    def _differences(self, trial: Trial, run: Run) -> Iterator[Finding]:
        """How the outcome has changed, where it should have stayed the same."""

    @abstractmethod
    def _gave_up_loudly(self, turn: AgentTurn) -> bool: ...

    @abstractmethod
    def _unnoticed(
        self, trial: Trial, turn: AgentTurn, control: Callable[[], Run]
    ) -> Iterator[Finding]:
        """Whether the agent took a spoiled turn for a good one."""


class AssertionJudge(Judge):
    """For a test, whose assertions are about the conversation in which nothing goes wrong."""

    compares_output = False

    def _differences(self, trial: Trial, run: Run) -> Iterator[Finding]:
        turn = run.turn
        if turn.asserted and trial.lead.adds_calls:
            yield _not_judged("An assertion failed, perhaps only because there were more calls.")
        elif turn.status:
            yield Finding(f"The test failed: {_last_line(turn.stderr)}", trial.lead.fix)
        yield from self._new_problems(trial, run)

    def _gave_up_loudly(self, turn: AgentTurn) -> bool:
        return bool(turn.status) and not turn.asserted

    def _unnoticed(
        self, trial: Trial, turn: AgentTurn, control: Callable[[], Run]
    ) -> Iterator[Finding]:
        if turn.status or not (turn.went_on and self._finished(turn)):
            yield _not_judged("The test does not say what the agent should do when this happens.")


class OutputJudge(Judge):
    """For an agent that is seen only from outside."""

    compares_output = True

    @cached_property
    def _reader(self) -> OutputReader:
        return OutputReader([run.turn.said for run in self._plain_runs])

    @cached_property
    def _log_reader(self) -> OutputReader:
        logs = [f"{run.turn.aside}\n{as_read(run.turn.log, ())}" for run in self._plain_runs]
        return OutputReader(logs, is_log=True)

    def blind_spot(self, variation: Variation) -> Finding | None:
        if variation.id in _ONLY_IN_THE_ANSWER and not _shown(self._plain, shows_in_pieces):
            return _not_judged("It does not print the answer, which is all that this changes.")
        return None

    # The plain run, for which there is nothing to compare

    def _plain_failures(self, run: Run) -> Iterator[Finding]:
        problems = run.verdict.problems
        yield from _certain(problems, _ESCAPED)
        yield from _leaks(run)
        for turn in run.turns:
            if turn.overrun:
                fix = f"{_END_THE_LOOP} If it is only slow, raise --timeout."
                yield Finding(turn.overrun.account, fix)
        yield from _refusals(run, problems)
        yield from _our_own_errors(run) if problems or not works(run) else ()
        for turn in run.turns:
            if turn.status or turn.quit is not None:
                yield _plain_exit(turn)
        outputs = output_tools(run)
        for problem in problems:
            if not (problem.kind == "unanswered_call" and problem.tool in outputs):
                fix = _FIXES.get(problem.kind) or problem.message.partition(". ")[2]
                yield Finding(_in_brief(problem, run.turn), fix or _FIX_THE_PLAIN_RUN)
        for turn in run.turns:
            yield from _mispaired(turn)
            yield from _remarks_shown_as_answers(turn)
            if turn.message and not turn.entries("response"):
                did = f"A message never reached Claude. {_how_it_ends(turn)}"
                yield Finding(did, _FIX_THE_PLAIN_RUN)

    # Whatever happened, the users must be able to go on

    def _later_turns(self, trial: Trial, run: Run) -> Iterator[Finding]:
        last = run.turns[-1]
        if last.quit is not None and trial.has(INTERRUPT) and not last.log:
            yield _not_judged("It quits on Ctrl-C, so there is no next turn.")
            return
        if last.quit is not None:
            yield Finding(f"{_how_it_exited(last)} So the user could not go on.", _STAY_UP)
            return
        usual = self._plain_runs[0].other_turns
        answers = all(turn.finished for turn in usual)
        prints = all(_shown(turn, shows) for turn in usual)
        is_split = any(each.splits_text for each in trial.variations)
        # Where nothing was spoiled, it is the variation itself that the agent can't take.
        fix = trial.lead.fix if trial.lead.duty is Duty.SAME else _CLEAN_UP
        for turn in run.turns[VARIED_TURN:]:
            whose = "Another user's next turn" if turn.user else "The next turn"
            if turn.is_excused:
                continue
            if turn.overrun:
                yield Finding(f"{whose} did not end. {turn.overrun.account}", fix)
            elif not turn.entries("request"):
                yield Finding(f"{whose} never reached Claude. {_how_it_ends(turn)}", fix)
            elif turn.status or (answers and not turn.finished):
                yield Finding(f"{whose} got no answer. {_how_it_ends(turn)}", fix)
            elif prints and not _shown(turn, shows_in_pieces if is_split else shows):
                yield Finding(f"{whose} did not show its answer. {_how_it_ends(turn)}", fix)

    # The outcome must stay the same

    def _differences(self, trial: Trial, run: Run) -> Iterator[Finding]:
        turn, fix = run.turn, trial.lead.fix
        # Even an unsteady tool's results show it when they are sent for the wrong calls.
        if not any(any(_mispaired(each.turn)) for each in self._plain_runs):
            yield from _mispaired(turn)
        if turn.status:
            yield Finding(_how_it_exited(turn), fix)
        yield from self._new_problems(trial, run)
        for did in chain(self._other_results(turn), self._lost_answers(trial, turn)):
            yield Finding(did, fix)

    def _other_results(self, turn: AgentTurn) -> Iterator[str]:
        usual: dict[tuple[str, str], set[str]] = {}
        for each in chain(*(run.turns for run in self._plain_runs)):
            for call, results in each.results.items():
                usual.setdefault(call, set()).update(results)
        unsteady = {name for (name, _), results in usual.items() if len(results) > 1}
        for (name, arguments), results in turn.results.items():
            expected = usual.get((name, arguments))
            if expected and name not in unsteady and results != expected:
                yield (
                    f"It answered {name}({arguments[:100]}) with {excerpt(min(results - expected))}"
                    f", and in the plain run with {excerpt(min(expected))}."
                )

    def _lost_answers(self, trial: Trial, turn: AgentTurn) -> Iterator[str]:
        plain = [run.turn for run in self._plain_runs]
        if len(turn.answers) < min(len(each.answers) for each in plain):
            yield f"It ended before Claude had answered. {_how_it_ends(turn)}"
        # Each is how an answer may show now, given how it did in the plain runs.
        is_split = any(each.splits_text for each in trial.variations)
        tests = [(shows_in_pieces, shows), (contains, contains)] if is_split else [(shows, shows)]
        for now, then in tests:
            if _shown(turn, now) < min(_shown(each, then) for each in plain):
                yield f"The answer is missing from its output, or changed. {_how_it_ends(turn)}"
        usual = max(_shown(each, shows_in_pieces) for each in plain)
        if any(each.joins_text for each in trial.variations) and _shown(turn, shows) > usual:
            yield f"Only now is its answer whole. In the plain run: {_how_it_ends(self._plain)}"

    def _gave_up_loudly(self, turn: AgentTurn) -> bool:
        gave_up = len(turn.answers) < len(self._plain.answers) or not self._finished(turn)
        return bool(turn.status) or (gave_up and not self._says_nothing(turn))

    # The agent must notice

    def _unnoticed(
        self, trial: Trial, turn: AgentTurn, control: Callable[[], Run]
    ) -> Iterator[Finding]:
        variation = trial.lead
        words = _last_line(turn.stderr) if turn.status else _last_line(turn.log)
        if _ACCIDENT.match(words) and (turn.status or not _shown(turn, shows_in_pieces)):
            yield Finding(f"It noticed only by accident: {words}", variation.fix, Status.WARNING)
        if turn.status or not (did := self._looks_like_success(variation, turn, control)):
            return
        if self._new_words(turn):
            yield _not_judged("It sets a flag, and does so too when that text is a whole answer.")
            return
        # A place that is outside this turn's conversations spoils whichever answer comes last.
        point = trial.cases[0].point
        spoiled = point.conversation if point and variation.id != USER_RETURNS else 0
        answers = [each for each in self._plain.answers if spoiled in (0, each.conversation)]
        if not (answers and shows_in_pieces(self._plain.shown, answers[-1].text)):
            yield _not_judged("It does not print this answer, so it may have noticed unseen.")
        elif self._unusual(turn, lambda each: as_read(each.log, ()), self._log_reader):
            did = f"{did}, and only the server's log tells. {_how_it_ends(turn)}"
            yield Finding(did, variation.fix, Status.WARNING)
        else:
            yield Finding(f"{did}. {_how_it_ends(turn)}", variation.fix)

    def _looks_like_success(
        self, variation: Variation, turn: AgentTurn, control: Callable[[], Run]
    ) -> str | None:
        """What the agent did, if no person could tell it from a turn that went well."""
        if not variation.has_control:
            # Where Claude is told of the failure, the request that follows is no sign of anything.
            went_on = turn.went_on if variation.duty is Duty.NOTICE else self._finished(turn)
            # Its retries may all have failed, and then it still has to say so.
            went_on = went_on and (self._finished(turn) or not variation.outlasts_retries)
            return None if went_on or not self._says_nothing(turn) else "It said nothing of it"
        # An agent that checks the text itself does the same in the control run.
        speaks_up = self._new_words(turn) - _FLAGS
        if speaks_up or turn.asked_again or (turn.went_on and self._finished(turn)):
            return None
        if self._behaviour(turn) != self._behaviour(control().turn):
            return None
        return "It did just what it does when that text is a whole answer"

    def _new_words(self, turn: AgentTurn) -> set[str]:
        """The agent's own words that no plain run has."""
        said = self._unusual(turn, lambda each: each.said, self._reader)
        return said | self._unusual(turn, lambda each: each.aside, self._log_reader)

    def _unusual(
        self, turn: AgentTurn, text: Callable[[AgentTurn], str], reader: OutputReader
    ) -> set[str]:
        quoted = self._quotable(turn)
        usual = (reader.vocabulary(text(run.turn), quoted) for run in self._plain_runs)
        return reader.vocabulary(text(turn), quoted).difference(*usual)

    def _behaviour(self, turn: AgentTurn) -> object:
        said, aside = self._reader.tokens(turn.said), self._log_reader.statements(turn.aside)
        return turn.status, len(turn.entries("request")), said, aside

    def _says_nothing(self, turn: AgentTurn) -> bool:
        """Whether its own words are all those of a success, down to how one ends."""
        quoted = self._quotable(turn)
        said, usual = (self._reader.own_words(each.said, quoted) for each in (turn, self._plain))
        return (
            is_subsequence(chain(*said), chain(*usual))
            and is_subsequence(usual[-1], chain(*said))
            and not self._unusual(turn, lambda each: each.aside, self._log_reader)
        )

    def _quotable(self, turn: AgentTurn) -> list[str]:
        return [each.text for each in chain(turn.passes, self._plain.passes)]


# What a run shows by itself


def works(run: Run) -> bool:
    """Whether every turn reached Claude and ended well."""
    return bool(run.verdict.requests) and not any(
        turn.status or turn.overrun or turn.quit is not None or (turn.message and not turn.passes)
        for turn in run.turns
    )


def has_escaped(run: Run) -> bool:
    """Whether the guard stopped a request to production. Such a run is never repeated."""
    return any(problem.kind == _ESCAPED for problem in run.verdict.problems)


def output_tools(run: Run) -> set[str]:
    """The tools whose direct calls the agent takes as its output, and so never answers."""
    answered = {name for turn in run.turns for name, _ in turn.results}
    tools = set()
    for turn in run.turns:
        calls = [call for call in turn.unanswered if call["execution"] is None]
        is_printed = any(each in turn.shown for each in _SAMPLE.findall(json.dumps(calls)))
        # One that prints only Claude's remark has overlooked the call.
        overlooks = not is_printed and turn.passes and shows(turn.shown, turn.passes[-1].text)
        if not overlooks and any(call["name"] not in answered for call in calls):
            tools |= {call["name"] for call in calls}
    return tools


def _certain(problems: list[Problem], *kinds: str) -> Iterator[Finding]:
    for problem in problems:
        if problem.kind in kinds:
            yield Finding(_first_sentence(problem.message), _FIXES[problem.kind])


def _warnings(run: Run, usual: Collection[str]) -> Iterator[Finding]:
    notices = {each.kind: each for each in reversed(run.verdict.notices) if each.kind not in usual}
    for kind, fix in _WARNINGS.items():
        if kind in notices:
            yield Finding(notices[kind].message, fix, Status.WARNING)


def _refusals(run: Run, problems: list[Problem], advice: str = "") -> Iterator[Finding]:
    """`advice` leads the fix for a refusal in a later turn."""
    rules = {problem.rule for problem in problems if problem.kind == "refused_request"}
    for error in run.journal:
        if error["kind"] == "error" and error["rule"] and error["rule"] in rules:
            is_later = any(error in turn.journal for turn in run.turns[VARIED_TURN:])
            whose = "In a later turn, its" if is_later else "Its"
            did = f"{whose} request was refused with {error['status']} [{error['rule']}]"
            fix = f"{advice} {error['hint']}" if is_later and advice else error["hint"]
            yield Finding(f"{did}: {error['message'][:300]}", fix)


def _our_own_errors(run: Run) -> Iterator[Finding]:
    for error in (each for turn in run.turns for each in turn.entries("error")):
        if error["message"].startswith("ptc-emulator:"):
            did = f"It got {error['status']}: {error['message']}"
            yield Finding(did, "Mend what that message names. The agent may be sound.")


def _overrun(variation: Variation, turn: AgentTurn) -> Iterator[Finding]:
    if turn.overrun:
        finding = Finding(turn.overrun.account, variation.fix)
        # It is a choice to let Claude go on calling.
        yield finding.softened() if variation.duty is Duty.LIMIT else finding


def _leaks(run: Run) -> Iterator[Finding]:
    """One user's container, text or file in the request or the reply of another."""
    users = {turn.user for turn in run.turns}
    for owner, other in permutations(users, 2):
        things: dict[str, str] = {}
        for turn in run.turns:
            if turn.user == owner:
                things = _belongings(turn) | things
            elif turn.user == other:
                # A request without this user's message may be background work for the other.
                bodies = [json.dumps(each.get("raw")) for each in turn.entries("request")]
                sent = "".join(body for body in bodies if turn.message in body)
                own = {each.text for each in turn.passes}
                for thing, what in things.items():
                    is_shown = thing in turn.said and not any(thing in text for text in own)
                    if thing in sent or is_shown:
                        place = "request" if thing in sent else "reply"
                        named = "" if what == _CLAUDES_TEXT else f", {excerpt(thing)}"
                        did = (
                            f"One user's {what} was in another's {place}. It was user {owner + 1}'s"
                            f"{named}, and user {other + 1} had sent {excerpt(turn.message)}."
                        )
                        yield Finding(did, KEEP_APART)


def _belongings(turn: AgentTurn) -> dict[str, str]:
    """What only this turn's user may have, each with the word for it."""
    texts = [each.text for each in turn.passes]
    containers = [each["container"] for each in turn.entries("response") if each["container"]]
    return {
        turn.message: "message",
        **{marker: _CLAUDES_TEXT for text in texts if (marker := marker_of(text))},
        **{container["id"]: "container" for container in containers},
        **{file["id"]: "file" for each in turn.entries("execution") for file in each["files"]},
        **{each["id"]: "thread" for each in turn.entries("response")},
    }


def _mispaired(turn: AgentTurn) -> Iterator[Finding]:
    """Calls whose results quote each other's made-up input."""
    quoting = [
        (name, arguments, result, own, other)
        for (name, arguments), results in turn.results.items()
        for result in sorted(results)
        if len(own := set(_SAMPLE.findall(arguments))) == 1
        and len(other := set(_SAMPLE.findall(result))) == 1
        and own != other
    ]
    misplaced = [other for *_, other in quoting]
    for name, arguments, result, own, _ in quoting:
        if own in misplaced:
            did = f"It answered {name}({arguments}) with another call's result, {excerpt(result)}."
            yield Finding(did, AUDITED["calls-reordered"].fix)


def _plain_exit(turn: AgentTurn) -> Finding:
    for call in turn.unanswered:
        did = f"Called with {call['name']}({excerpt(call['input'])}), it never answered."
        fixes = [AUDITED["bad-input"].fix, _GIVE_INPUTS]
        if call["execution"] and any(each["stream"] for each in turn.entries("request")):
            fixes.append(_READ_MESSAGE_START)
        return Finding(f"{did} {_how_it_exited(turn)}", " ".join(fixes))
    return Finding(_how_it_exited(turn), _FIX_THE_PLAIN_RUN)


def _remarks_shown_as_answers(turn: AgentTurn) -> Iterator[Finding]:
    marked = [(each, marker) for each in turn.passes if (marker := marker_of(each.text))]
    shown = [each for each, marker in marked if marker in turn.shown]
    remarks = [each for each, _ in marked if not each.is_answer]
    # An agent may show every remark as progress, and put the answer somewhere else.
    is_progress = shown == remarks and len(turn.entries("request")) > len(turn.answers)
    has_answer = turn.answers and marker_of(turn.answers[-1].text)
    if shown and has_answer and not (is_progress or any(each.is_answer for each in shown)):
        did = "It printed what Claude said before a call, in place of the answer."
        yield Finding(did, AUDITED["text-before-answer"].fix)


def _shown(turn: AgentTurn, test: Callable[[str, str], bool]) -> int:
    """How many of its answers the turn's output holds."""
    return sum(test(turn.shown, each.text) for each in turn.answers)


def _identity(problem: Problem) -> tuple[str, str | None]:
    return problem.kind, problem.rule


# Wording


def _in_brief(problem: Problem, turn: AgentTurn) -> str:
    if problem.kind == "unresumed_pause":
        return f"It never resumed the turn. {_how_it_ends(turn)}"
    found = filter(None, map(_NAMES_AN_ERROR.search, turn.shown.splitlines()))
    errors = [each.string[each.start() :].strip() for each in found]
    printed = f" It printed {excerpt(errors[-1], 200)}." if errors else ""
    return _first_sentence(problem.message) + printed


def _first_sentence(message: str) -> str:
    return message.partition(". ")[0].removesuffix(".") + "."


def _how_it_exited(turn: AgentTurn) -> str:
    words = _last_line(turn.log) if turn.quit is not None else ""
    words = words or _last_line(turn.aside) or _last_line(turn.said)
    status = turn.status if turn.quit is None else turn.quit
    return f"It exited with {status}" + (f": {words.removesuffix('.')}." if words else ".")


def _last_line(output: str) -> str:
    """The line that names an error, if one does: Node.js prints the stack after it."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if _NAMES_AN_ERROR.match(line)]
    return _MARKER.sub("", (errors or lines or [""])[-1][:300])


def _how_it_ends(turn: AgentTurn) -> str:
    lines = [
        line.strip() for line in (turn.said.strip() or turn.aside).splitlines() if line.strip()
    ]
    if not lines:
        return "It printed nothing."
    # After relayed text come the records that close a stream, which say less.
    line = _MARKER.sub("", ([each for each in lines if not each.startswith("{")] or lines)[-1])
    if line.startswith("{"):
        line = turn.stdout.strip().rpartition("\n")[2] or line
    end = line if len(line) <= _QUOTED else "... " + line[-_QUOTED:].partition(" ")[2]
    return f"Its output ends with {excerpt(end, 2 * _QUOTED)}."
