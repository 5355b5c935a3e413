"""A conversation that was compacted becomes the script that it came from."""

import json

from ptc_emulator.recording.export import from_journal
from ptc_emulator.recording.importing import import_scripts
from tests.support.agents import Chat, assistant, user
from tests.support.context import compacting

STEPS = [{"text": "One."}, {"text": "Two."}]
SCRIPT = {"name": "count", "match": {"user": "Count."}, "steps": STEPS, "summary": "We count."}


def test_a_summary_is_no_step_in_a_journal_or_in_traffic(emulator):
    emulator.script(STEPS[0] | {"fault": "compaction"}, STEPS[1], summary="We count.")
    chat = Chat(emulator, "Count.", **compacting(pause_after_compaction=True))
    chat.body["messages"] = [assistant(chat.send()["content"])]
    chat.send(), chat.send(user("More."))
    entries = emulator.journal(raw=True)
    assert from_journal(entries) == SCRIPT

    requests = [entry["raw"] for entry in entries if entry["kind"] == "request"]
    responses = [entry["raw"] for entry in entries if entry["kind"] == "response"]
    exchanges = [
        {"request": {"body": body}, "response": {"status": 200, "events": events}}
        for body, events in zip(requests, responses, strict=True)
    ]
    assert import_scripts(json.dumps({"exchanges": exchanges}).encode()) == [SCRIPT]
