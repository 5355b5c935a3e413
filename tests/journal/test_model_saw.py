"""`assert secret not in ptc.model_saw` fails wherever the model could read the secret."""

import json

import pytest

from tests.support import context
from tests.support.agents import (
    CODE,
    THREADS,
    Chat,
    assistant,
    direct_tool,
    message_of,
    post,
    result,
    tool,
    user,
)

SECRET = 'Zoë\'s "C:\\key"'
SCHEMA = {"type": "object", "properties": {"a": {"enum": [SECRET]}}, "additionalProperties": False}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "ask", "input": {}}
STEPS = [{"text": "{}"}] * 3


def called(arguments, answer="ok"):
    messages = [user("Hi."), assistant([CALL | {"input": arguments}]), user([result(CALL, answer)])]
    return {"tools": [direct_tool()], "messages": messages}


PLACES = {
    "description": {"tools": [direct_tool(description=SECRET)]},
    "description for code": {"tools": [CODE, tool(description=SECRET)]},
    "schema": {"tools": [direct_tool() | {"input_schema": SCHEMA}]},
    "example": {"tools": [direct_tool(input_examples=[{"key": SECRET}])]},
    "output schema": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    "input": called({"key": [{"deep": SECRET}]}),
    "name in an input": called({SECRET: 1}),
    "escaped result": called({}, json.dumps({"name": SECRET})),
    "result escaped twice": called({}, json.dumps([json.dumps({"name": SECRET})])),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_is_found_as_it_was_written(emulator, place):
    emulator.script(*STEPS)
    message_of(post(emulator, **PLACES[place]))
    assert SECRET in emulator.model_saw


def test_the_name_of_a_file_is_seen_even_once_it_is_deleted(emulator):
    emulator.script(*STEPS)
    files = emulator.client().files
    uploaded = files.upload(file=("layoffs-zoë.csv", b"only code reads this", "text/csv"))
    upload = {"type": "container_upload", "file_id": uploaded.id}
    message_of(post(emulator, tools=[CODE], messages=[user([upload])]))
    files.delete(uploaded.id)
    assert "layoffs-zoë.csv" in emulator.model_saw
    assert "only code reads this" not in emulator.model_saw


def test_a_deferred_tool_is_seen_once_it_is_found(emulator):
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    tools = [
        direct_tool(name, description=f"About {name}.", defer_loading=True)
        for name in ("tides", "winds")
    ]
    emulator.script({"tool_search": "tides"}, {"text": "Found."})
    Chat(emulator, tools=[search, *tools]).finish()
    assert "About tides." in emulator.model_saw
    assert "winds" not in emulator.model_saw


def test_a_result_that_was_cleared_before_any_pass_was_never_seen(emulator):
    emulator.script(*STEPS)
    body = called({}, "a private result " * 100)
    body["messages"] += [
        assistant([CALL | {"id": "toolu_2"}]),
        user([result({"id": "toolu_2"}, "kept")]),
    ]
    uses = {"type": "tool_uses", "value": 1}
    edits = [{"type": "clear_tool_uses_20250919", "trigger": uses, "keep": uses}]
    message_of(
        post(emulator, **body, betas=[context.CLEARING], context_management={"edits": edits})
    )
    assert "kept" in emulator.model_saw
    assert "private" not in emulator.model_saw


def test_each_turn_of_a_thread_is_seen_once(emulator):
    emulator.script(*STEPS)
    thread = {"type": "create"}
    for prompt in ("One.", "Two.", "Two."):
        reply = message_of(post(emulator, betas=[THREADS], thread=thread, messages=[user(prompt)]))
        thread = {"type": "continue", "previous_message_id": reply["id"]}
    assert emulator.model_saw == "One.\nTwo.\nTwo."
