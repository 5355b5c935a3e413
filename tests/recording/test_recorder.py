"""`--record`: from a live conversation to a script that replays with no model."""

import shutil

import pytest
import yaml

from ptc_emulator import Emulator
from tests.journal.test_conversations import TextChat
from tests.sandbox.support import wait_until
from tests.support.agents import CODE, Chat, assistant, direct_tool, error_of, text_in, tool, user
from tests.support.upstream import UPSTREAM_KEY, calls, delta, ending, says, start, text


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("recordings") / "new"


@pytest.fixture
def recording(workspace, upstream, shared_folder):
    return workspace(upstream=upstream.url, upstream_key=UPSTREAM_KEY, record=shared_folder)


@pytest.fixture
def folder(recording, shared_folder):
    shutil.rmtree(shared_folder)
    shared_folder.mkdir()
    return shared_folder


def notices(emulator):
    return "\n".join(entry["message"] for entry in emulator.journal() if entry["kind"] == "notice")


def texts(file):
    return [step.get("text") for step in yaml.safe_load(file.read_text())["steps"]]


def test_a_recording_replays_its_code_against_new_results(recording, upstream, folder):
    def converse(emulator, answer):
        chat = Chat(emulator, "Any late orders?", tools=[tool(), direct_tool()])
        return text_in(chat.finish(answer)), text_in(chat.send(user("Thanks.")))

    code = calls("code_execution", {"code": "print(len(await lookup({'key': 1})))"})
    upstream.will(code, calls("ask", {"key": "{{ x }}"}), says("{{ Two }}", "."), says("Bye."))
    said = converse(recording, "ab")
    assert [file.name for file in folder.iterdir()] == ["any-late-orders.yaml"]
    with Emulator(scripts=folder) as offline:
        assert converse(offline, "abc") == said == ("{{ Two }}.", "Bye.")
        assert offline.stdout == "3\n"
        assert [call.input for call in offline.calls] == [{"key": 1}, {"key": "{{ x }}"}]
        assert [problem.kind for problem in offline.verify().problems] == ["output_drift"]


def test_a_conversation_does_not_match_its_own_recording(tmp_path):
    (tmp_path / "other.yaml").write_text("match: {user: other}\nsteps: [{text: Other.}]")
    with Emulator(improvise=True, scripts=tmp_path, record=tmp_path) as emulator:
        chat = Chat(emulator)
        chat.send()
        with Emulator(emulator.url) as other:
            wait_until(lambda: Chat(other).send() and "'go' step 1" in other.timeline())
        assert "[synthetic]" in text_in(chat.send(user("More.")))


def test_a_replay_repeats_a_cut(tmp_path, emulator):
    with Emulator(improvise=True, may_call="*", record=tmp_path) as improviser:
        cut = Chat(improviser, max_tokens=5).send()
    emulator.load(tmp_path)
    replayed = Chat(emulator).send()
    assert (replayed["stop_reason"], replayed["content"]) == ("max_tokens", cut["content"])


def test_the_improviser_can_be_recorded(tmp_path, emulator):
    with Emulator(improvise=True, may_call="*", record=tmp_path) as improviser:
        said = text_in(Chat(improviser, tools=[tool()]).finish())
    emulator.load(tmp_path)
    assert text_in(Chat(emulator, tools=[tool()]).finish()) == said
    assert len(emulator.calls) == 3


def test_openings_that_overlap_never_tie_and_nothing_is_lost(recording, upstream, folder, emulator):
    preamble = "You are given a task, and some words before it that are always the same.\n"
    distinct = ["Count", "Count again", "again", f"{preamble}One", f"{preamble}Two"]
    openings = [*distinct, "count", "Two"]
    upstream.will(*(says(f"Answer {number}") for number in range(len(openings))))
    for opening in openings:
        Chat(recording, opening).send()
    emulator.load(folder)
    for number, opening in enumerate(distinct):
        assert text_in(Chat(emulator, opening).send()) == f"Answer {number}"
    assert texts(folder / ".retakes/count.yaml") == ["Answer 5"]
    assert texts(folder / ".retakes/two.yaml") == ["Answer 6"]
    assert "would compete with count.yaml" in notices(recording)


def test_a_file_that_is_there_or_was_edited_is_left_alone(recording, upstream, folder):
    (folder / "go.yaml").write_text(mine := "match: {user: other}\nsteps: [{text: Mine.}]\n")
    upstream.will(says("One."), says("Two."))
    chat = Chat(recording)
    chat.send()
    (folder / "go-2.yaml").write_text(edited := (folder / "go-2.yaml").read_text() + "# Good.\n")
    chat.send(user("More."))
    assert ((folder / "go.yaml").read_text(), (folder / "go-2.yaml").read_text()) == (mine, edited)
    assert "stops before step 2: the file has been edited" in notices(recording)


def test_going_back_starts_another_file(recording, upstream, folder):
    upstream.will(calls("ask", {}), says("First."), says("More."), says("Second."))
    chat = Chat(recording, tools=[direct_tool()])
    chat.send()
    fork = [*chat.body["messages"], chat.results("other")]
    chat.answer()
    chat.send(user("And?"))
    chat.post(messages=fork)
    assert texts(folder / "go.yaml") == [None, "First.", "More."]
    assert texts(folder / ".retakes/go.yaml") == [None, "Second."]


def test_a_server_call_with_bad_input_is_replayed(recording, upstream, folder, emulator):
    upstream.will(calls("code_execution", {"source": "print(1)"}), says("Sorry."))
    recorded = Chat(recording, tools=[CODE]).send()
    emulator.load(folder)
    call, result, _ = Chat(emulator, tools=[CODE]).send()["content"]
    assert call["input"] == {"source": "print(1)"}
    assert result["content"] == recorded["content"][1]["content"]


def test_a_recording_that_cannot_go_on_says_so(recording, upstream, folder, emulator):
    code = calls("code_execution", {"code": "print(1)"})
    cites_nothing = delta(0, "citations_delta", citation={"cited_text": [], "document_index": 0})
    upstream.will(code, [start(), cites_nothing, *text("Sorry."), *ending()])
    assert Chat(recording, tools=[CODE]).post().is_success
    assert "stops before step 2" in notices(recording)
    assert (folder / "go.yaml").read_text().startswith("# Incomplete")
    emulator.load(folder)


def test_no_key_is_saved_and_no_scripted_conversation(recording, upstream, folder, emulator):
    prompt = f"Check {UPSTREAM_KEY} and sk-ant-api03-abcdefghij."
    upstream.will(says(prompt))
    recording.script({"text": "Scripted."}, match={"user": "scripted"})
    Chat(recording, "Scripted?").send()
    Chat(recording, prompt).send()
    [file] = folder.iterdir()
    for secret in (UPSTREAM_KEY, "abcdefghij", recording.api_key):
        assert secret not in file.name + file.read_text()
    emulator.load(folder)
    assert text_in(Chat(emulator, prompt).send()) == "Check hidden-key and sk-ant-hidden."


def test_a_history_that_the_agent_brought_is_skipped(recording, upstream, folder, emulator):
    history = [user("Two and two?"), assistant("Four."), user("Three and three?")]
    upstream.will(says("Six."))
    Chat(recording, messages=history).send()
    emulator.load(folder)
    assert text_in(Chat(emulator, messages=history).send()) == "Six."
    assert "no script matches" in error_of(Chat(emulator, "Something else.").post(), 422)


def test_a_chat_that_keeps_only_text_is_one_recording(recording, upstream, folder, emulator):
    upstream.will(calls("ask", {}), says("One."), calls("ask", {}), says("Two."))
    for server in (recording, emulator):
        chat = TextChat(server, [user("An example."), assistant("Its answer.")])
        assert [chat.say("First?"), chat.say("Second?")] == ["One.", "Two."]
        emulator.load(folder)
    assert [file.name for file in folder.iterdir()] == ["first.yaml"]
