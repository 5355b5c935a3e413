"""Compaction, at a threshold and on demand."""

import json
import random

import pytest
from anthropic import beta_tool

from ptc_emulator.wire.seals import seal
from tests.support.agents import (
    CODE,
    MODEL,
    THREADS,
    Chat,
    assistant,
    calls_in,
    direct_tool,
    events_of,
    message_of,
    post,
    text_in,
    tool,
    types_of,
    user,
)
from tests.support.context import (
    INLINE_TOOLS,
    NEW_MODEL,
    ON_DEMAND,
    PAST_TRIGGER,
    SUMMARIZE,
    compacting,
    definition,
    removal,
    system,
)
from tests.support.upstream import calls, ending, says, start, text

ASK = {"call": {"name": "ask"}}
TALK = [{"text": word} for word in ("One.", "Two.", "Three.")]
BOTH_WAYS = pytest.mark.parametrize("stream", [False, True])


def kinds_of_iteration(message):
    return [each["type"] for each in message["usage"]["iterations"]]


def compact(chat, **changes):
    """Replace a chat's history with its summary."""
    message = message_of(chat.post(compaction=SUMMARIZE, **changes))
    chat.body["messages"] = [assistant(message["content"])]
    return message


@BOTH_WAYS
def test_past_the_trigger_the_answer_opens_with_the_script_s_summary(emulator, stream):
    emulator.script(*TALK, summary="They asked about {{ 'tide' }}s.")
    messages = emulator.client().beta.messages
    body = {"model": MODEL, "max_tokens": 999, "messages": [user(PAST_TRIGGER)], **compacting()}
    if stream:
        with messages.stream(**body) as events:
            message = events.get_final_message()
    else:
        message = messages.create(**body)
    assert [message.content[0].content, message.content[1].text] == [
        "They asked about tides.",
        "One.",
    ]
    summing_up, answering = message.usage.iterations
    assert (summing_up.type, answering.type) == ("compaction", "message")
    assert summing_up.input_tokens > 50_000 > 200 > answering.input_tokens
    assert message.usage.input_tokens == answering.input_tokens
    assert message.usage.output_tokens == answering.output_tokens
    assert message.context_management.applied_edits == []
    [entry] = [entry for entry in emulator.journal() if entry["kind"] == "compaction"]
    assert (entry["summary"], entry["cause"]) == ("They asked about tides.", "threshold")


def test_a_stream_sends_the_summary_in_one_delta_and_its_input_falls(emulator):
    emulator.script(*TALK)
    events = events_of(post(emulator, messages=[user(PAST_TRIGGER)], stream=True, **compacting()))
    opened, delta, _ = (event for event in events if event.get("index") == 0)
    assert opened["content_block"] == {"type": "compaction", "content": None}
    assert delta["delta"]["type"] == "compaction_delta"
    assert delta["delta"]["content"].startswith("[synthetic]")
    assert events[0]["message"]["usage"]["input_tokens"] > 50_000
    assert events[-2]["usage"]["input_tokens"] < 500


def test_below_the_trigger_only_the_passes_are_listed(emulator):
    emulator.script({"code": "print(1)"}, {"text": "Done."})
    message = message_of(post(emulator, tools=[CODE], **compacting()))
    assert "compaction" not in types_of(message)
    assert kinds_of_iteration(message) == ["message", "message"]
    assert "iterations" not in message_of(post(emulator, tools=[CODE]))["usage"]


def as_sent(messages):
    return messages


def pruned(messages):
    return messages[1:]


def pruned_to_its_text(messages):
    block, *rest = messages[1]["content"]
    return [assistant([{"type": "compaction", "content": block["content"]}, *rest])]


@pytest.mark.parametrize("keep", [as_sent, pruned, pruned_to_its_text])
@pytest.mark.parametrize("pauses", [False, True])
def test_the_script_goes_on_whatever_the_client_keeps(emulator, keep, pauses):
    emulator.script(*TALK, match={"user": "tide"})
    chat = Chat(emulator, PAST_TRIGGER, **compacting(pause_after_compaction=pauses))
    message = chat.send()
    chat.body["messages"] = keep(chat.body["messages"])
    if pauses:
        assert (types_of(message), message["stop_reason"]) == (["compaction"], "compaction")
        assert (message["usage"]["input_tokens"], message["usage"]["output_tokens"]) == (0, 0)
        message = chat.send()
    assert [text_in(each) for each in (message, *map(chat.send, [user("More.")] * 2))] == [
        "One.",
        "Two.",
        "Three.",
    ]
    assert chat.last["usage"]["input_tokens"] < 500
    assert len({entry["conversation"] for entry in emulator.journal()}) == 1
    emulator.check()


@BOTH_WAYS
def test_a_bare_summary_is_enough_for_a_template_to_read_the_last_result(emulator, stream):
    emulator.script(ASK, {"text": "{{ results[0][:4] }}"}, summary="They asked.")
    body = compacting(pause_after_compaction=True)
    chat = Chat(emulator, tools=[direct_tool()], stream=stream, **body)
    chat.send()
    [block] = chat.answer("High " + PAST_TRIGGER)["content"]
    assert block == {"type": "compaction", "content": "They asked."}
    chat.body["messages"] = [assistant([block])]
    assert text_in(chat.send()) == "High"


def test_conversations_with_one_summary_keep_their_own_results(emulator):
    emulator.script(ASK, {"text": "{{ results[0][:4] }}"}, summary="They asked.")
    body, paused = compacting(pause_after_compaction=True), []
    for tide in ("High", "High", "Low "):
        chat = Chat(emulator, tools=[direct_tool()], **body)
        chat.send()
        paused.append(chat.answer(tide + PAST_TRIGGER)["content"])
    assert [block["content"] == "They asked." for [block] in paused] == [True, True, False]
    resumed = (post(emulator, messages=[assistant(each)], **body) for each in paused)
    assert [text_in(message_of(each)) for each in resumed] == ["High", "High", "Low "]


def test_a_history_that_an_earlier_release_stored_still_finds_its_step(emulator):
    emulator.script(ASK, *TALK)
    [call] = calls_in(message_of(post(emulator, tools=[direct_tool()])))
    sealed = seal(b"bookmark:" + json.dumps([call["id"], [], [], 0, "", ""]).encode())
    block = {"type": "compaction", "content": "Long ago.", "encrypted_content": sealed}
    resumed = post(emulator, messages=[assistant([block])], tools=[direct_tool()], **compacting())
    assert text_in(message_of(resumed)) == "One."


def test_a_pause_that_is_taken_for_the_answer_is_a_problem(emulator):
    emulator.script(*TALK)
    Chat(emulator, PAST_TRIGGER, **compacting(pause_after_compaction=True)).send()
    assert "unresumed_pause" in [problem.kind for problem in emulator.verify().problems]


def test_blocks_before_a_summary_may_be_dropped_in_mid_turn(emulator):
    emulator.script({"code": "print('1 ' * 35_000)"}, ASK, {"text": "Got {{ stdout | length }}."})
    chat = Chat(emulator, tools=[CODE, direct_tool()], **compacting())
    chat.body["messages"] = [assistant(chat.send()["content"][2:])]
    assert text_in(chat.answer()) == "Got 70001."
    emulator.check()


def test_a_retry_keeps_the_summary_that_was_written(emulator):
    emulator.script({"text": "One.", "fault": "overloaded"})
    create = emulator.client(max_retries=1).beta.messages.create
    message = create(model=MODEL, max_tokens=99, messages=[user(PAST_TRIGGER)], **compacting())
    assert [each.type for each in message.usage.iterations] == ["compaction", "message"]
    assert [entry["kind"] for entry in emulator.journal()].count("compaction") == 1


def test_what_was_summarised_counts_as_seen(emulator):
    emulator.script(*TALK)
    Chat(emulator, f"Secret. {PAST_TRIGGER}", **compacting()).send()
    assert "Secret." in "".join(emulator.model_saw)


def test_skipped_steps_move_neither_the_bookmark_nor_the_fault(emulator):
    skipped = {"when": "user == 'Never.'", "text": "Skipped."}
    emulator.script(skipped, TALK[0], skipped, TALK[1] | {"fault": "compaction"}, TALK[2])
    chat = Chat(emulator, **compacting())
    chat.send()
    chat.body["messages"] = [assistant(chat.send(user("More."))["content"])]
    assert types_of(chat.last) == ["compaction", "text"]
    assert text_in(chat.send(user("More."))) == "Three."


def test_a_function_plays_on_after_a_summary(emulator):
    emulator.model(lambda seen: {"text": f"Step {seen.step}."})
    chat = Chat(emulator, betas=[ON_DEMAND])
    chat.send(), compact(chat)
    assert text_in(chat.send(user("More."))) == "Step 2."


def play(chat, turns, *, prunes):
    """Everything that the model says in so many turns."""
    said, more = [], []
    while turns:
        message = chat.send(*more)
        said += [block["text"] for block in message["content"] if block["type"] == "text"]
        if prunes and "compaction" in (kinds := types_of(message)):
            last = len(kinds) - 1 - kinds[::-1].index("compaction")
            chat.body["messages"] = [assistant(message["content"][last:])]
        turns -= message["stop_reason"] == "end_turn"
        more = {"end_turn": [user("More.")], "tool_use": [chat.results("High.")]}.get(
            message["stop_reason"], []
        )
    return said


@pytest.mark.parametrize("seed", range(12))
def test_compacting_anywhere_changes_nothing_that_is_said(emulator, seed):
    chance = random.Random(seed)
    moves = [ASK, {"code": "print(await lookup({}))"}, {"bash": "echo 1"}, {}, {}]
    steps = [
        {"text": f"{number}: {{{{ user }}}} {{{{ results }}}}"} | move
        for number, move in enumerate([*chance.choices(moves, k=6), {}])
    ]
    turns, tools = sum(len(step) == 1 for step in steps), [CODE, tool(), direct_tool()]
    emulator.script(*steps, name="only")
    plain = play(Chat(emulator, tools=tools), turns, prunes=False)

    faults = [{}, {"fault": "compaction"}]
    emulator.script(*(step | chance.choice(faults) for step in steps), name="only")
    options = compacting(pause_after_compaction=bool(seed % 2)) | {"stream": bool(seed % 3)}
    assert play(Chat(emulator, tools=tools, **options), turns, prunes=seed > 3) == plain
    emulator.check()


def test_a_thread_goes_on_from_its_summary(emulator):
    emulator.script(*TALK)
    body = compacting() | {"betas": [*compacting()["betas"], THREADS]}
    first = message_of(
        post(emulator, **body, thread={"type": "create"}, messages=[user(PAST_TRIGGER)])
    )
    thread = {"type": "continue", "previous_message_id": first["id"]}
    second = message_of(post(emulator, **body, thread=thread))
    assert (types_of(first), types_of(second)) == (["compaction", "text"], ["text"])
    assert (text_in(second), second["usage"]["input_tokens"] < 500) == ("Two.", True)


def test_a_failed_compaction_hides_nothing(emulator):
    emulator.script(*TALK)
    failed = assistant([{"type": "compaction", "content": None}, {"type": "text", "text": "One."}])
    history = [user("tide " * 1000), failed, user("More.")]
    message = message_of(post(emulator, messages=history, **compacting()))
    assert (text_in(message), message["usage"]["input_tokens"] > 1000) == ("Two.", True)


@BOTH_WAYS
def test_the_trigger_is_tested_before_each_pass(emulator, stream):
    flood = {"code": "print('1 ' * 35_000)"}
    emulator.script(flood, flood, {"text": "{{ stdout | length }}"})
    message = message_of(post(emulator, tools=[CODE], stream=stream, **compacting()))
    assert kinds_of_iteration(message) == ["message", *["compaction", "message"] * 2]
    assert (types_of(message)[-2:], text_in(message)) == (["compaction", "text"], "70001")


def test_what_only_code_read_triggers_nothing(emulator):
    emulator.script({"code": "await lookup({})"}, {"text": "Done."})
    last = Chat(emulator, tools=[CODE, tool()], **compacting()).finish(PAST_TRIGGER)
    assert kinds_of_iteration(last) == ["message"]


def test_a_system_prompt_past_the_trigger_does_not_pause_for_ever(emulator):
    emulator.script(*TALK)
    chat = Chat(emulator, system=PAST_TRIGGER, **compacting(pause_after_compaction=True))
    assert [chat.send()["stop_reason"] for _ in range(2)] == ["compaction", "end_turn"]


def test_a_fault_compacts_a_short_conversation_if_the_request_allows_it(emulator):
    emulator.script(ASK, {"text": "{{ results[0] }}", "fault": {"type": "compaction"}})
    plain = Chat(emulator, tools=[direct_tool()]).finish("High.")
    compacted = Chat(emulator, tools=[direct_tool()], **compacting()).finish("High.")
    assert (types_of(plain), types_of(compacted)) == (["text"], ["compaction", "text"])
    assert text_in(compacted) == "High."


def test_thinking_that_is_bound_to_its_prefix_survives_pruning(emulator):
    emulator.script(*({"thinking": "Hmm."} | step for step in TALK))
    chat = Chat(emulator, PAST_TRIGGER, model="claude-opus-5-5", **compacting())
    chat.send()
    chat.body["messages"] = pruned(chat.body["messages"])
    assert text_in(chat.send(user("More."))) == "Two."


@BOTH_WAYS
def test_on_demand_the_answer_is_one_signed_block(emulator, stream):
    emulator.script(*TALK, match={"user": "tide"}, summary="We counted to one.")
    chat = Chat(emulator, "tide " * 1000, betas=[ON_DEMAND], stream=stream)
    chat.send()
    message = compact(chat)
    [block] = message["content"]
    assert (block.keys(), block["content"]) == (
        {"type", "content", "signature"},
        "We counted to one.",
    )
    assert (message["stop_reason"], kinds_of_iteration(message)) == ("compaction", ["compaction"])
    assert (message["usage"]["input_tokens"], message["usage"]["output_tokens"]) == (0, 0)
    assert text_in(chat.send(user("More."))) == "Two."
    assert chat.last["usage"]["input_tokens"] < 200
    compact(chat)
    assert text_in(chat.send(user("More."))) == "Three."
    emulator.check()


def test_on_demand_the_block_streams_whole(emulator):
    emulator.script(*TALK)
    events = events_of(post(emulator, betas=[ON_DEMAND], compaction=SUMMARIZE, stream=True))
    of_the_block = [event["type"] for event in events if "index" in event]
    assert of_the_block == ["content_block_start", "content_block_stop"]


def test_a_summary_that_max_tokens_cuts_is_not_returned(emulator):
    emulator.script(*TALK)
    message = message_of(post(emulator, betas=[ON_DEMAND], compaction=SUMMARIZE, max_tokens=5))
    assert (message["content"], message["stop_reason"]) == ([], "max_tokens")
    assert message["usage"]["iterations"][0]["output_tokens"] == 5


def test_turns_that_were_left_out_of_the_summary_follow_it(emulator):
    emulator.script(*TALK, match={"user": "Go"})
    chat = Chat(emulator, betas=[ON_DEMAND])
    chat.send(), chat.send(user("More."))
    chat.body["messages"], tail = chat.body["messages"][:2], chat.body["messages"][2:]
    compact(chat)
    assert text_in(chat.send(*tail, user("More."))) == "Three."


def test_the_block_keeps_tool_changes_and_found_tools(emulator):
    steps = [{"tool_search": "tides"}, {"text": "Found."}]
    emulator.script(*steps, {"call": [{"name": "tides"}, {"name": "moon"}]})
    search = {"type": "tool_search_tool_bm25", "name": "tool_search_tool_bm25"}
    tools = [search, direct_tool(), direct_tool("tides", defer_loading=True)]
    chat = Chat(emulator, model=NEW_MODEL, tools=tools, betas=[ON_DEMAND, INLINE_TOOLS])
    lasting = [definition(direct_tool("moon")), removal("ask")]
    chat.send(system([definition(direct_tool("sun")), removal("sun"), *lasting]))
    assert compact(chat)["content"][0]["tool_changes"] == lasting
    assert [call["name"] for call in calls_in(chat.send(user("Now?")))] == ["tides", "moon"]


@beta_tool
def get_tide(port: str) -> str:
    """Gets the state of the tide."""
    return "High."


def run_compacting_each_round(emulator, **options):
    runner = emulator.client().beta.messages.tool_runner(
        model=MODEL,
        max_tokens=999,
        messages=[user("How is the tide?")],
        tools=[get_tide],
        betas=[ON_DEMAND],
        **options,
    )
    messages = []
    for each in runner:
        messages.append(each.get_final_message() if options["stream"] else each)
        if messages[-1].stop_reason == "tool_use":
            runner.compact_before_next_turn()
    emulator.check()
    return [message.stop_reason for message in messages], messages[-1].content[-1].text


@BOTH_WAYS
@pytest.mark.parametrize("options", [{}, {"thread": False}])
def test_the_tool_runner_compacts_in_mid_turn(emulator, stream, options):
    call = {"call": {"name": "get_tide", "input": {"port": "Oslo"}}}
    emulator.script(call, call, {"text": "It is {{ results[0] }}"}, match={"user": "tide"})
    assert run_compacting_each_round(emulator, stream=stream, **options) == (
        [*["tool_use", "compaction"] * 2, "end_turn"],
        "It is High.",
    )


def test_the_improviser_does_not_start_its_turn_again(improviser):
    stops, answer = run_compacting_each_round(improviser, stream=False)
    assert stops == ["tool_use", "compaction", "end_turn"]
    assert "High." in answer


def test_an_upstream_writes_the_summary_and_then_reads_only_that(live, upstream):
    summary = [start(input_tokens=60_000), *text("We ", "asked."), *ending(output_tokens=7)]
    upstream.will(calls("ask", {}), summary, says("Done."))
    chat = Chat(live, tools=[direct_tool()], **compacting(instructions="Keep the numbers."))
    message = chat.finish(PAST_TRIGGER)
    assert (message["content"][0]["content"], text_in(message)) == ("We asked.", "Done.")
    first = message["usage"]["iterations"][0]
    assert (first["input_tokens"], first["output_tokens"]) == (60_000, 7)
    _, summing_up, answering = upstream.bodies
    assert summing_up["messages"][-1]["content"][-1]["text"] == "Keep the numbers."
    [only] = answering["messages"]
    assert (only["role"], "We asked." in only["content"][0]["text"]) == ("user", True)


def test_an_upstream_that_writes_no_summary_gives_a_failed_compaction(live, upstream):
    upstream.will(calls("ask", {}), says("Done."), calls("ask", {}))
    body = {"tools": [direct_tool()], "messages": [user(PAST_TRIGGER)]}
    message = message_of(post(live, **body, **compacting()))
    assert (message["content"][0]["content"], text_in(message)) == (None, "Done.")
    message = message_of(post(live, **body, betas=[ON_DEMAND], compaction=SUMMARIZE))
    assert (message["content"], message["stop_reason"]) == ([], "tool_use")


def test_the_words_of_a_summary_alone_keep_the_scripts_place(emulator):
    steps = {"text": "One."}, {"text": "Two.", "fault": "compaction"}
    emulator.script(*steps, summary="So far.", match={"user": "Go."})
    chat = Chat(emulator, **compacting(pause_after_compaction=True))
    chat.send()
    assert types_of(chat.send(user("More."))) == ["compaction"]
    chat.body["messages"] = [assistant([{"type": "compaction", "content": "So far."}])]
    assert text_in(chat.send()) == "Two."
    emulator.check()
