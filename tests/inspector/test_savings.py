"""The estimate, against the same work really done with direct calls."""

import pytest

from tests.support.agents import CODE, Chat, direct_tool, send, tool

INSPECTOR = "/_emulator/inspector"
BATCHES = [["a"], ["b", "c", "d"], ["e"]]


def spent(emulator):
    passes = [entry["usage"] for entry in emulator.journal() if entry["kind"] == "pass"]
    return len(passes), sum(usage["input_tokens"] + usage["output_tokens"] for usage in passes)


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-opus-4-7"])
@pytest.mark.parametrize("result", ["7", "a row of data, " * 1000], ids=["small", "large"])
def test_the_estimate_matches_a_real_run_with_direct_calls(emulator, model, result):
    steps = [{"call": [{"name": "get", "input": {"key": key}} for key in each]} for each in BATCHES]
    emulator.script(*steps, {"text": "Done."})
    Chat(emulator, model=model, tools=[direct_tool("get")]).finish(result)
    direct_passes, direct_tokens = spent(emulator)

    emulator.reset()
    code = f"for keys in {BATCHES}: await asyncio.gather(*(get({{'key': k}}) for k in keys))"
    emulator.script({"code": f"import asyncio\n{code}\nprint('ok')"}, {"text": "Done."})
    Chat(emulator, model=model, tools=[CODE, tool("get")]).finish(result)
    (row,) = send(emulator, "GET", f"{INSPECTOR}/overview").json()["rows"]
    route = f"{INSPECTOR}/{row['workspace']}/conversations/{row['id']}/after/0"
    estimate = send(emulator, "GET", route).json()["savings"]

    assert (estimate["passes"], estimate["tokens"]) == spent(emulator)
    assert estimate["direct_passes"] == direct_passes == 4
    assert estimate["direct_tokens"] == pytest.approx(direct_tokens, rel=0.03)
    assert (estimate["tokens"] < direct_tokens) == (len(result) > 1)
