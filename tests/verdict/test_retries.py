"""A fault and its retry never change the verdict."""

import contextlib

import httpx2
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.support.agents import Chat, assistant, calls_in, direct_tool, tool
from tests.support.verdicts import kinds

STEPS = [
    {"thinking": "Hm.", "bash": "true"},
    {"call": {"name": "ask"}},
    {"code": "print(await lookup({}))"},
    {"call": {"name": "ask"}},
    {"text": "Done."},
]
REQUESTS = 4
FAULT = st.sampled_from(["rate_limit", "api_error", "overloaded", "stream_error", "disconnect"])


def verdict(emulator, faults, drops_before, stops_after, stream):
    """Of an agent that retries, and may drop its first blocks or stop early."""
    emulator.reset()
    emulator.script(*STEPS)
    chat = Chat(emulator, tools=[tool(), direct_tool()], stream=stream)
    for number in range(stops_after):
        if number == drops_before:
            chat.body["messages"][1] = assistant(calls_in(chat.body["messages"][1]))
        more = [chat.results()] if number else []
        for fault in faults.get(number, ()):
            emulator.fault(fault)
            with contextlib.suppress(httpx2.TransportError):
                assert "message_stop" not in chat.post(*more).text
        chat.send(*more)
    return kinds(emulator), len(emulator.executions)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(
    faults=st.dictionaries(st.integers(0, REQUESTS - 1), st.lists(FAULT, max_size=2), min_size=1),
    drops_before=st.none() | st.integers(1, REQUESTS - 1),
    stops_after=st.integers(1, REQUESTS),
    stream=st.booleans(),
)
@example(faults={1: ["rate_limit"]}, drops_before=1, stops_after=REQUESTS, stream=False)
@example(faults={1: ["disconnect"]}, drops_before=3, stops_after=REQUESTS, stream=True)
def test_a_fault_and_its_retry_never_change_the_verdict(
    emulator, faults, drops_before, stops_after, stream
):
    found, executions = verdict(emulator, faults, drops_before, stops_after, stream)
    assert (found, executions) == verdict(emulator, {}, drops_before, stops_after, stream)
    assert found.count("missing_blocks") == (
        drops_before is not None and drops_before < stops_after
    )
