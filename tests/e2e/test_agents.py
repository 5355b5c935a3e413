"""Agents on the official SDK, unchanged apart from their base URL."""

import json

import anthropic
import pytest

from tests.support.agents import CODE, MODEL

CODE_STEP = """\
import asyncio, json
first = json.loads(await stock({"item": "nails"}))
rest = await asyncio.gather(*(stock({"item": item}) for item in ["glue", "saws"]))
print(first + sum(map(int, rest)))
"""
STOCK = {
    "name": "stock",
    "description": "How many of an item there are.",
    "input_schema": {"type": "object", "properties": {"item": {"type": "string"}}},
    "allowed_callers": ["code_execution_20260120"],
}
REQUEST = {"model": MODEL, "max_tokens": 1024}
QUESTION = {"role": "user", "content": "How much stock is there?"}


def follow_up(response, count):
    results = [
        {
            "type": "tool_result",
            "tool_use_id": block.id,
            "content": json.dumps(count(**block.input)),
        }
        for block in response.content
        if block.type == "tool_use"
    ]
    return [
        {"role": "assistant", "content": response.content},
        {"role": "user", "content": results},
    ]


def manual_loop(create, count):
    messages, container = [QUESTION], anthropic.omit
    while True:
        response = create(**REQUEST, tools=[CODE, STOCK], messages=messages, container=container)
        if response.stop_reason != "tool_use":
            return response
        messages += follow_up(response, count)
        container = response.container.id


def plain(emulator, count):
    return manual_loop(emulator.client(_strict_response_validation=True).messages.create, count)


def streamed(emulator, count):
    client = emulator.client()

    def create(**request):
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()

    return manual_loop(create, count)


def runner(emulator, count, **options):
    @anthropic.beta_tool(allowed_callers=["code_execution_20260120"])
    def stock(item: str) -> str:
        """How many of an item there are."""
        return json.dumps(count(item))

    messages = emulator.client().beta.messages
    return messages.tool_runner(
        **REQUEST, tools=[CODE, stock], messages=[QUESTION], **options
    ).until_done()


AGENTS = {
    "manual": plain,
    "stream": streamed,
    "runner": runner,
    "runner-unthreaded": lambda emulator, count: runner(emulator, count, thread=False),
    "runner-streaming": lambda emulator, count: runner(emulator, count, stream=True),
}


@pytest.fixture
def scripted(on_each_sandbox):
    on_each_sandbox.script(
        {"text": "Counting.", "code": CODE_STEP}, {"text": "Total: {{ stdout }}"}
    )
    return on_each_sandbox


@pytest.mark.parametrize("agent", AGENTS)
def test_the_answer_follows_from_the_tool_results(scripted, agent):
    assert AGENTS[agent](scripted, lambda item: len(item)).content[-1].text == "Total: 13\n"
    assert AGENTS[agent](scripted, lambda item: 100).content[-1].text == "Total: 300\n"
    assert [call.input["item"] for call in scripted.calls] == ["nails", "glue", "saws"] * 2
    scripted.check()


@pytest.mark.anyio
async def test_async_client(scripted):
    async with scripted.async_client() as client:
        for each, total in ((2, "6"), (5, "15")):
            messages, container = [QUESTION], anthropic.omit
            while True:
                response = await client.messages.create(
                    **REQUEST, tools=[CODE, STOCK], messages=messages, container=container
                )
                if response.stop_reason != "tool_use":
                    break
                messages += follow_up(response, lambda item, each=each: each)
                container = response.container.id
            assert response.content[-1].text == f"Total: {total}\n"


def test_the_runner_really_uses_a_thread(emulator):
    emulator.script({"code": CODE_STEP}, {"text": "Done."})
    runner(emulator, lambda item: len(item))
    requests = [entry for entry in emulator.journal(raw=True) if entry["kind"] == "request"]
    assert [entry["thread"] for entry in requests] == ["create", "continue", "continue"]
    assert "tools" not in requests[-1]["raw"]
    assert emulator.calls[0].result == "5"


def test_results_of_calls_from_code_never_reach_the_model(emulator):
    emulator.script({"code": "print(len(await stock({'item': 'x'})))"}, {"text": "{{ results }}"})
    answer = plain(emulator, lambda item: "confidential").content[-1].text
    assert answer == '[{"stdout": "14\\n", "stderr": "", "return_code": 0}]'
    assert emulator.model_saw.endswith("How much stock is there?\n14\n")
