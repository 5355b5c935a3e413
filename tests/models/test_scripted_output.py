"""Structured outputs, citations of documents and redacted thinking, through the official SDK."""

import json

import anthropic
import pydantic
import pytest

from ptc_emulator.recording.importing import import_scripts
from tests.rules.attachment_cases import CITED, pages
from tests.rules.cases import text
from tests.rules.structured_cases import STRING, closed, output, strict
from tests.support.agents import MODEL, assistant, direct_tool, message_of, post, result, user

TIDES = "The moon pulls the sea. High tide in Oslo is at 06:40.\nLow tide follows."
PLAIN = {"type": "text", "media_type": "text/plain", "data": TIDES}
BLOCKS = [text("Bread needs flour."), text("High tide in Oslo is at 06:40.")]
HIT = {"type": "search_result", "source": "wiki/tides", "title": "Tides", "content": BLOCKS} | CITED
ORDER = closed(id={"type": "integer"}, state={"enum": ["On hold"]}, due=STRING | {"format": "date"})
THINKING = {"thinking": {"type": "adaptive"}}


def document(source, title="Tides"):
    return {"type": "document", "source": source, "title": title} | CITED


@pytest.fixture(params=["json", "stream"])
def ask(request, emulator):
    messages = emulator.client().messages

    def ask(*history, **fields):
        body = {"model": MODEL, "max_tokens": 999, "messages": history or [user("Go.")], **fields}
        if request.param == "json":
            return (messages.parse if "output_format" in fields else messages.create)(**body)
        with messages.stream(**body) as stream:
            return stream.get_final_message()

    return ask


def citations_in(message):
    return [each.to_dict() for block in message.content for each in block.citations or ()]


def test_the_sdk_parses_a_scripted_answer(emulator, ask):
    class Order(pydantic.BaseModel):
        id: int = pydantic.Field(ge=1)
        note: str | None

    emulator.script({"text": '{"id": {{ 6 * 7 }}, "note": null}'})
    assert ask(output_format=Order).parsed_output == Order(id=42, note=None)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("Order 7 is late.", "it is not JSON"),
        ("", "it is not JSON"),
        ('{"id": "7"}', 'at `id`, "7" is not of type "integer"'),
        ('{"id": 7, "late": true}', "'late' was unexpected"),
        ('{"state": "Lost"}', "at `state`"),
        ('{"due": "Monday"}', "at `due`"),
    ],
)
def test_an_answer_that_breaks_the_format_is_a_script_error(emulator, ask, answer, reason):
    emulator.script({"text": answer}, name="orders")
    with pytest.raises(anthropic.UnprocessableEntityError) as refused:
        ask(**output(ORDER))
    assert "script 'orders', step 1" in refused.value.body["error"]["message"]
    assert reason in refused.value.body["error"]["message"]


@pytest.mark.parametrize(
    ("step", "stop_reason"),
    [
        ({"text": '{"state": "On Hold"}'}, "end_turn"),
        ({"text": "I can't help.", "stop_reason": "refusal"}, "refusal"),
        ({"text": '{"id":', "stop_reason": "max_tokens"}, "max_tokens"),
        ({"text": "{}}", "stop_reason": "schema_enforcement_failed"}, "schema_enforcement_failed"),
        ({"text": "Looking.", "call": {"name": "ask"}}, "tool_use"),
    ],
)
def test_what_production_may_send_need_not_fit(emulator, ask, step, stop_reason):
    emulator.script(step)
    message = ask(tools=[direct_tool()], **output(ORDER))
    assert (message.content[0].text, message.stop_reason) == (step["text"], stop_reason)


def test_only_a_strict_tools_input_must_fit(emulator, ask):
    emulator.script({"call": {"name": "ask", "input": {"id": "7"}}})
    assert ask(tools=[direct_tool(input_schema=ORDER)]).content[0].input == {"id": "7"}
    assert ask(tools=[strict(closed(id=STRING))]).content[0].input == {"id": "7"}
    with pytest.raises(anthropic.UnprocessableEntityError, match="`ask` is strict"):
        ask(tools=[strict(ORDER)])


IN_DOCUMENT = {"document_index": 0, "document_title": "Tides"}
SECOND_BLOCK = {"cited_text": BLOCKS[1]["text"], "start_block_index": 1, "end_block_index": 2}


@pytest.mark.parametrize(
    ("source", "citation"),
    [
        (
            document(PLAIN),
            {"type": "char_location", "cited_text": TIDES[24:55], **IN_DOCUMENT}
            | {"start_char_index": 24, "end_char_index": 55},
        ),
        (
            document({"type": "content", "content": BLOCKS}),
            {"type": "content_block_location", **IN_DOCUMENT, **SECOND_BLOCK},
        ),
        (
            HIT,
            {"type": "search_result_location", "search_result_index": 0, **SECOND_BLOCK}
            | {"source": "wiki/tides", "title": "Tides"},
        ),
    ],
    ids=["text", "content", "search result"],
)
def test_an_answer_cites_the_nearest_passage_and_can_be_sent_back(emulator, ask, source, citation):
    emulator.script({"text": "Oslo has high tide at 06:40."}, {"text": "Welcome."})
    question = user([source, text("When?")])
    answer = ask(question)
    assert citations_in(answer) == [citation]
    assert ask(question, assistant(answer.content), user("Thanks.")).content[0].text == "Welcome."


def test_nothing_is_cited_unless_citations_are_enabled(emulator, ask):
    emulator.script({"text": "Oslo has high tide at 06:40."})
    assert citations_in(ask(user([{"type": "document", "source": PLAIN}]))) == []


def test_a_step_chooses_its_documents_even_from_tool_results(emulator, ask):
    by_page = {"text": "Twice.", "cite": {"document": 0, "quote": "Two tides", "page": 3}}
    by_title = {"text": "The moon.", "cite": {"document": "Tides", "quote": "moon pulls"}}
    emulator.script(
        {"call": {"name": "ask"}}, {"text": [by_page, {"text": " ", "cite": []}, by_title]}
    )
    question, tools = user([pages(3) | CITED]), [direct_tool()]
    [call] = [block.to_dict() for block in ask(question, tools=tools).content]
    answer = ask(question, assistant([call]), user([result(call, [document(PLAIN)])]), tools=tools)
    page, words = citations_in(answer)
    assert [block.text for block in answer.content] == ["Twice.", " ", "The moon."]
    assert (page["start_page_number"], page["end_page_number"]) == (3, 4)
    assert words["document_index"] == 1
    assert TIDES[words["start_char_index"] : words["end_char_index"]] == "moon pulls"


@pytest.mark.parametrize(
    ("cite", "reason"),
    [
        ({"document": "Bread"}, "no citable"),
        ({"document": "Tides", "quote": "the sun"}, "which is not in Tides"),
        ({"document": 1}, "needs a `quote`"),
    ],
)
def test_a_citation_that_production_could_not_send_is_a_script_error(emulator, ask, cite, reason):
    emulator.script({"text": {"text": "So.", "cite": cite}})
    with pytest.raises(anthropic.UnprocessableEntityError, match=reason):
        ask(user([document(PLAIN), pages(1) | CITED]))


def test_redacted_thinking_must_come_back_with_the_rest(emulator, ask):
    first = {
        "redacted_thinking": ["A secret.", "More."],
        "thinking": "So.",
        "call": {"name": "ask"},
    }
    emulator.script(first, {"text": "Done."})
    fields = {"tools": [direct_tool()], **THINKING}
    blocks = [block.to_dict() for block in ask(**fields).content]

    def send_back(*kept):
        return ask(user("Go."), assistant(list(kept)), user([result(blocks[-1])]), **fields)

    assert [block["type"] for block in blocks[:3]] == [*["redacted_thinking"] * 2, "thinking"]
    assert "secret" not in str(blocks)
    assert send_back(*blocks).content[0].text == "Done."
    for kept in (blocks[1:], blocks[2:]):
        with pytest.raises(anthropic.BadRequestError, match="cannot be modified"):
            send_back(*kept)
    with pytest.raises(anthropic.BadRequestError, match="Invalid `data`"):
        send_back(blocks[0] | {"data": blocks[0]["data"][:-8]}, *blocks[1:])


def test_redacted_thinking_is_left_out_when_thinking_is_off(emulator, ask):
    emulator.script({"redacted_thinking": "A secret.", "text": "Done."})
    assert [block.type for block in ask(thinking={"type": "disabled"}).content] == ["text"]


def test_an_imported_answer_is_replayed_with_its_citations_and_redacted_thinking(workspace):
    passages = [
        {"text": "Oslo has high tide: ", "cite": []},
        {"text": "at 06:40", "cite": [{"document": 0}, "wiki/tides"]},
        {"text": ", twice.", "cite": {"document": 1, "quote": "Two tides", "page": 2}},
    ]
    body = {"messages": [user([document(PLAIN), pages(2) | CITED, HIT, text("When?")])], **THINKING}
    original, replay = workspace(), workspace()
    original.script({"redacted_thinking": "A secret.", "text": passages})
    answer = message_of(post(original, **body))

    exchange = {
        "request": {"path": "/v1/messages", "body": body},
        "response": {"status": 200, "body": answer},
    }
    [script] = import_scripts(json.dumps({"exchanges": [exchange]}).encode())
    replay.script(*script["steps"])
    hidden, *texts = message_of(post(replay, **body))["content"]
    assert (hidden["type"], texts) == ("redacted_thinking", answer["content"][1:])
    assert [len(block.get("citations", ())) for block in texts] == [0, 2, 1]
