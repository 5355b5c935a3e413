"""The examples in docs/api.md."""

from tests.support.agents import Chat, direct_tool, text_in, types_of
from tests.support.commands import code_blocks
from tests.support.context import compacting


def test_the_first_example_passes(emulator):
    defined = {}
    exec(code_blocks("api.md", "python")[0], defined)
    defined["test_only_a_stable_prompt_is_read_from_the_cache"](emulator)


def test_the_script_with_a_summary_compacts_a_short_conversation(emulator, tmp_path):
    (tmp_path / "tide.yaml").write_text(code_blocks("api.md", "yaml")[0], "utf-8")
    emulator.load(tmp_path)
    message = Chat(emulator, tools=[direct_tool("get_tide")], **compacting()).finish("high")
    assert (types_of(message), text_in(message)) == (["compaction", "text"], "The tide is high.")
