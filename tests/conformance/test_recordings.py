"""Every recording of the real API, replayed. Run with `-s` to see the figures for the docs."""

import copy
from pathlib import Path
from statistics import median

import pytest

from tests.conformance import recordings
from tests.conformance.comparison import Comparison
from tests.conformance.gaps import GAPS
from tests.conformance.replay import Replay
from tests.conformance.token_error import all_pass_tokens, first_pass_tokens, token_errors
from tests.support import sandboxes
from tests.support.agents import types_of

pytestmark = pytest.mark.skipif(
    not recordings.NAMES, reason="the recordings belong to other projects, and are not here"
)


@pytest.fixture
def replay(workspace):
    def run(name, sandbox=None):
        best = sandboxes.best()
        # A recording's code is not the project's own, so it never runs unconfined.
        sandbox = sandbox or ("local" if best == "unconfined" else best)
        sandboxes.require(sandbox)
        options = {} if sandbox == best else {"sandbox": sandbox}
        if name != "error_404_model":  # The others' models may have been retired since.
            options["allow"] = "model-unknown"
        return Replay(workspace(**options), name)

    return run


def assert_conforms(replayed):
    differences = replayed.comparison.differences
    if gap := GAPS.get(replayed.name):
        assert sorted(each.path for each in differences) == sorted(gap.paths), gap.reason
        assert gap.sign in repr(differences), gap.reason
    else:
        assert differences == []


@pytest.mark.parametrize("name", recordings.NAMES)
def test_a_recording_is_reproduced_or_differs_only_for_its_known_reason(replay, name):
    assert_conforms(replay(name))


@pytest.mark.parametrize("sandbox", ["docker", "local"])
@pytest.mark.parametrize(
    ("name", "calls"), [("ptc_dice_loop_stream", 14), ("ptc_20260120_sequential", 2)]
)
def test_claude_s_own_code_makes_the_recorded_calls(replay, name, calls, sandbox):
    replayed = replay(name, sandbox)
    assert_conforms(replayed)
    recorded = [(call["name"], call["input"]) for call in recordings.client_calls_in(name)]
    assert [(call.name, call.input) for call in replayed.emulator.calls] == recorded
    assert len(recorded) == calls
    printed = [output["stdout"] for output in recordings.outputs_in(name)]
    assert [execution.stdout for execution in replayed.emulator.executions] == printed


def test_input_tokens_are_within_15_percent_on_nine_in_ten_recordings(replay):
    left_out = {"pause_turn_2_stream"}  # It has no request.
    replays = [replay(name) for name in recordings.NAMES if name not in left_out]
    measured, misses = _token_misses(replays, first_pass_tokens)
    assert measured >= 15
    assert len(misses) <= measured / 10
    # Later passes read search results, which are encrypted in a recording and so empty here.
    for name in _token_misses(replays, all_pass_tokens)[1]:
        assert "web_search_tool_result" in types_of({"content": recordings.blocks_in(name)})


def _token_misses(replays, measure):
    errors = {each.name: token_errors(each, measure) for each in replays}
    worst = {name: max(map(abs, each)) for name, each in errors.items() if each}
    misses = [name for name, error in worst.items() if error > 0.15]
    print(
        f"\n{measure.__name__}: {len(worst) - len(misses)} of {len(worst)} within 15%, median "
        f"error {median(worst.values()):.1%}, worst {max(worst.values()):.1%}, misses {misses}"
    )
    return len(worst), misses


def _nested_call(events):
    blocks = (event.get("content_block", {}) for event in events)
    return next(block for block in blocks if "tool_id" in block.get("caller", ()))


MUTATIONS = {
    "a new field": lambda events: events[0]["message"].update(extra=None),
    "a lost field": lambda events: events[-2]["delta"].pop("container"),
    "another stop reason": lambda events: events[-2]["delta"].update(stop_reason="end_turn"),
    "no tokens": lambda events: events[0]["message"]["usage"].update(input_tokens=0),
    "a lost event": lambda events: events.pop(-3),
    "a lost caller": lambda events: _nested_call(events).pop("caller"),
    "another caller": lambda events: _nested_call(events)["caller"].update(
        tool_id="srvtoolu_01" + "A" * 22
    ),
}


@pytest.mark.parametrize("mutate", MUTATIONS.values(), ids=MUTATIONS)
def test_the_comparison_notices(mutate):
    recorded = recordings.exchanges_of("ptc_dice_loop_stream")[0]["response"]
    same, changed = Comparison(), Comparison()
    same.add(recorded, recorded)
    mutate((altered := copy.deepcopy(recorded))["events"])
    changed.add(recorded, altered)
    assert (same.differences, bool(changed.differences)) == ([], True)


def test_the_docs_list_the_same_gaps():
    page = (Path(__file__).parents[2] / "docs" / "conformance.md").read_text("utf-8")
    assert f"{len(recordings.NAMES) - len(GAPS)} of {len(recordings.NAMES)} recordings" in page
    for name, gap in GAPS.items():
        assert f"| `{name}` | {gap.reason} |" in page
