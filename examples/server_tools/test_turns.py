"""A long turn pauses, and Claude's memory tool is the client's to run."""

from anthropic.tools import BetaLocalFilesystemMemoryTool


def test_the_runner_resumes_a_paused_turn_and_keeps_a_memory(ptc, tmp_path):
    note = {"command": "create", "path": "/memories/count.txt", "file_text": "{{ stdout }}"}
    ptc.script(
        *[{"bash": "echo >> log; wc -l < log"}] * 11,
        {"call": {"name": "memory", "input": note}},
        {"text": "Noted."},
    )
    code = {"type": "code_execution_20260120", "name": "code_execution"}

    runner = ptc.client().beta.messages.tool_runner(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        tools=[code, BetaLocalFilesystemMemoryTool(base_path=str(tmp_path))],
        messages=[{"role": "user", "content": "Count, and remember how far you got."}],
    )

    assert [message.stop_reason for message in runner] == ["pause_turn", "tool_use", "end_turn"]
    assert int((tmp_path / "memories" / "count.txt").read_text()) == 11
