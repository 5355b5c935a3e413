"""What a script's steps came to: those left over, and code that failed."""

import re
from collections.abc import Collection, Iterable, Iterator

import orjson

from ptc_emulator.journal.events import ExecutionFinished
from ptc_emulator.journal.lines import excerpt
from ptc_emulator.journal.records import Problem
from ptc_emulator.scripts.format import Script, Step
from ptc_emulator.verdict.turns import listing

_READS_FAILURE = re.compile(r"\b(stderr|return_code)\b")
_UNDEFINED_NAME = re.compile(r"NameError: name '(\w+)'")
_EXPRESSION = re.compile(r"\{\{.*?\}\}|\{%.*?%\}")


class ReachedSteps:
    def __init__(self) -> None:
        self._by_script: dict[int, tuple[Script, set[int]]] = {}
        self._last_used_in: dict[int, str | None] = {}

    def add(self, script: Script, step: int, conversation: str | None) -> None:
        self._by_script.setdefault(script.identity, (script, set()))[1].add(step)
        self._last_used_in[script.identity] = conversation

    def problems(
        self, posted: Iterable[Script], excused: Collection[str | None], why_unused: str
    ) -> Iterator[Problem]:
        """`excused` names scripts that something else has stopped. None stands for unused ones."""
        scripts = {script.name: (script, set[int]()) for script in posted}
        for script, steps in self._by_script.values():
            # Of a script that was edited or posted again, only the newest version counts.
            newest, reached = scripts.setdefault(script.name, (script, steps))
            if reached or newest.identity == script.identity:
                scripts[script.name] = (script, steps)
        for script, steps in scripts.values():
            if script.name not in excused and (steps or None not in excused):
                if steps:
                    yield from _unreached(script, steps, self._last_used_in.get(script.identity))
                else:
                    message = f"Script '{script.name}' was posted and never used. {why_unused}"
                    yield Problem("unreached_steps", message)


def code_failure(run: ExecutionFinished, script: Script, step: int) -> Problem | None:
    """The problem with an execution that failed, unless its script is ready for that."""
    later_steps = [] if script.is_function else script.steps[step + 1 :]
    if not run.return_code or _reads_failure(later_steps):
        return None
    last_line = run.stderr.strip().rpartition("\n")[2]
    message = f"The code of {script.step_name(step)} exited with {run.return_code}"
    message += f": {excerpt(last_line, 300)}. " if last_line else ". "
    if run.in_new_container and any(map(_uses_container, script.steps[:step])):
        message += (
            "It ran in a new container, without the variables and files of earlier steps, because "
            "the request had no `container`. Send back the id in `response.container`."
        )
    else:
        message += (
            "Fix the code, or the tool's result. If it is meant to fail, read `stderr` or "
            "`return_code` in the next step."
        )
    return Problem("code_failed", message, run.conversation, tool=run.tool)


def is_typo(run: ExecutionFinished, earlier_steps: list[Step]) -> bool:
    """Whether the code would have failed with all of its state, too."""
    last_line = run.stderr.strip().rpartition("\n")[2]
    if undefined := _UNDEFINED_NAME.match(last_line):
        earlier = (each for step in earlier_steps for each in (*step.vars, *step.code))
        source = "\n".join([*earlier, run.code])
        # Its one mention is the one that failed, so nothing could have bound it.
        return len(re.findall(rf"\b{undefined[1]}\b|import \*|\bexec\(", source)) == 1
    return last_line.startswith(("SyntaxError", "IndentationError"))


def goes_on_after(script: Script, step: int, *, is_forced: bool) -> bool:
    """Whether a later step is meant to follow this one, and is not just its alternative."""
    if step in script.closing_calls and (is_forced or step in script.conditional_steps):
        return False
    later = (script.steps[index].when for index in range(step + 1, len(script.steps)))
    if step in script.conditional_steps:
        return True in later
    return any(when is not False for when in later)


def _reads_failure(later_steps: list[Step]) -> bool:
    """Whether a step looks at the outcome, before another execution replaces it."""
    for step in later_steps:
        written = orjson.dumps(step.model_dump(exclude={"code", "bash"})).decode()
        written = re.sub(r"\\[nrt]", " ", written)  # JSON's escapes would join the next word.
        if any(map(_READS_FAILURE.search, [str(step.when), *_EXPRESSION.findall(written)])):
            return True
        if step.executions and step.when is True:
            break
    return False


def _uses_container(step: Step) -> bool:
    return bool(step.code or step.bash or step.editor)


def _unreached(script: Script, reached: set[int], conversation: str | None) -> Iterator[Problem]:
    due = range(0 if script.is_function else len(script.steps))
    excused = reached | script.conditional_steps
    missing = [str(index + 1) for index in due if index not in excused]
    if missing:
        message = (
            f"Script '{script.name}' never reached step {listing(missing)} of "
            f"{len(script.steps)}. The agent stopped early, or the script has steps to spare."
        )
        yield Problem("unreached_steps", message, conversation)
