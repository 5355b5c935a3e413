"""`model_saw` and `requests`."""

import base64

import pytest

from tests.conversation.pdfs import pdf_of
from tests.support.agents import (
    CODE,
    THREADS,
    Chat,
    assistant,
    direct_tool,
    post,
    result,
    tool,
    user,
)
from tests.support.skills import skill_files

SECRET = 'the "secret"\nis 4417'
TEXT = {"type": "text", "text": SECRET}
DOCUMENT = {
    "type": "document",
    "source": {"type": "text", "media_type": "text/plain", "data": SECRET},
}
FOUND = {"type": "search_result", "source": "wiki", "title": "Page", "content": [TEXT]}
OLD_CALL = {"type": "tool_use", "id": "toolu_1", "name": "ask", "input": {}}
LATER = [assistant("Yes."), user("Go on.")]
STEPS = [{"text": "Fine."}] * 4


@pytest.mark.parametrize(
    "messages",
    [
        [user([DOCUMENT])],
        [user([{"type": "document", "source": {"type": "content", "content": [TEXT]}}])],
        [user([FOUND])],
        [user(SECRET), *LATER],
        [user("Hi."), assistant(SECRET), user("Go on.")],
        [user("Hi."), assistant([OLD_CALL]), user([result(OLD_CALL, [DOCUMENT])])],
        [user("Hi."), assistant([OLD_CALL]), user([result(OLD_CALL, [FOUND])]), *LATER],
    ],
)
def test_the_model_saw_whatever_a_request_shows_it(emulator, messages):
    emulator.script(*STEPS)
    assert post(emulator, messages=messages, tools=[direct_tool()]).status_code == 200
    assert emulator.model_saw.count(SECRET) == 1


def test_the_model_saw_a_file_and_a_pdf(emulator):
    emulator.script(*STEPS)
    uploaded = emulator.client().files.upload(file=("a.txt", b"from a file", "text/plain"))
    pdf = pdf_of("from a pdf")
    sources = [
        {"type": "file", "file_id": uploaded.id},
        {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(pdf).decode()},
    ]
    post(emulator, messages=[user([{"type": "document", "source": each} for each in sources])])
    emulator.client().files.delete(uploaded.id)
    assert "from a file" in emulator.model_saw
    assert "from a pdf" in emulator.model_saw


def test_the_model_saw_its_skills_and_how_to_summarise(emulator):
    emulator.script(*STEPS)
    skill = emulator.client().skills.create(files=skill_files())
    post(emulator, tools=[CODE], container={"skills": [{"type": "custom", "skill_id": skill.id}]})
    compaction = {"type": "summarize", "instructions": SECRET}
    post(emulator, model="claude-opus-5", compaction=compaction, betas=["compact-2026-09-04"])
    assert "Tide tables." in emulator.model_saw
    assert SECRET in emulator.model_saw


def test_the_model_saw_a_changed_system_prompt_and_an_edited_history(emulator):
    emulator.script(*STEPS)
    chat = Chat(emulator, system="First.")
    chat.send()
    chat.body["messages"][0] = user([{"type": "text", "text": "Go."}, TEXT])
    chat.send(user("More."), system="Second.")
    assert emulator.model_saw == f"First.\nGo.\nSecond.\n{SECRET}\nMore."


def test_the_model_never_saw_its_codes_calls_nor_a_request_that_failed(emulator):
    emulator.script({"code": "print(len(await lookup({'key': 'oslo'})))"}, *STEPS[:2])
    chat = Chat(emulator, tools=[tool()])
    chat.finish("4417")
    chat.send(user("More."))
    emulator.fault("overloaded")
    chat.post(user("Lost."))
    assert emulator.model_saw.endswith("Go.\n4\n\nMore.")


def test_requests_show_what_was_sent_without_credentials(emulator):
    emulator.script(*STEPS)
    secrets = {"authorization": "Bearer b", "cookie": "c", "x-gateway-token": "d"}
    post(emulator, betas=[THREADS], headers={"x-team": "blue", **secrets})
    server = {"type": "url", "name": "a", "url": "http://a", "authorization_token": "4417"}
    post(emulator, mcp_servers=[server])
    emulator.client().files.list()
    sent, refused, listing = emulator.requests
    assert (sent.headers["anthropic-beta"], sent.headers["x-team"]) == (THREADS, "blue")
    assert sent.headers.keys().isdisjoint({"x-api-key", *secrets})
    assert (sent.path, sent.body["messages"]) == ("/v1/messages", [user("Go.")])
    assert refused.body["mcp_servers"][0]["authorization_token"] == "[hidden]"
    assert (listing.method, listing.path, listing.body) == ("GET", "/v1/files", None)
