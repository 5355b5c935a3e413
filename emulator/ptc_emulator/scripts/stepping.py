"""Which step of a script comes next, worked out from the history alone."""

from contextlib import suppress
from copy import copy

from ptc_emulator.conversation.transcript import ContextBlock, Transcript, newest_origin
from ptc_emulator.scripts.format import Script
from ptc_emulator.scripts.templates import TemplateProblem, holds
from ptc_emulator.scripts.variables import template_variables
from ptc_emulator.wire.blocks import is_server_result


def next_step(script: Script, transcript: Transcript) -> int:
    """The step after the newest tool id's, and one more for each pass since. From 0."""
    origin, later_passes = newest_origin(transcript)
    if script.skip_history and not (origin and origin.script == script.identity):
        return 0
    step = origin.step + 1 if origin else 0
    droppable = script.steps_with_calls - {len(script.steps) - 1, *script.closing_calls}
    if not (droppable or script.conditional_steps):
        return step + len(later_passes)
    starts = _pass_starts(transcript) if later_passes and script.conditional_steps else []
    for back, call_id in enumerate(later_passes, -len(later_passes)):
        # A client that keeps only a turn's text has dropped the steps with calls too.
        while (call_id is None and step in droppable) or (
            step in script.conditional_steps
            and -back <= len(starts)
            and _was_skipped(script, step, _before(transcript, starts[back]))
        ):
            step += 1
        step += 1
    return step


def _was_skipped(script: Script, step: int, transcript: Transcript) -> bool:
    with suppress(TemplateProblem):  # The client has dropped what it reads.
        return not holds(script.steps[step].when, lambda: template_variables(transcript, 1))
    return False


def _pass_starts(transcript: Transcript) -> list[int]:
    """Where in `seen` each finished pass begins."""
    wrote = [False, *map(_is_written, transcript.seen)]
    starts = [index for index in range(len(wrote) - 1) if wrote[index + 1] and not wrote[index]]
    return starts[:-1] if transcript.is_prefilled else starts


def _before(transcript: Transcript, start: int) -> Transcript:
    """The transcript as far as templates read it, when the pass at `start` began."""
    earlier = copy(transcript)
    earlier.seen = seen = transcript.seen[:start]
    earlier.unread_from = next((n for n in range(start, 0, -1) if _is_written(seen[n - 1])), 0)
    return earlier


def _is_written(entry: ContextBlock) -> bool:
    is_given = is_server_result(entry.block) or entry.block["type"] == "compaction"
    return entry.role == "assistant" and not is_given
