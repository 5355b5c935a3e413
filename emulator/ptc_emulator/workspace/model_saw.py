"""Everything that reached a workspace's model, apart from what it wrote itself.

A pass's entry says only what was new at the end of its history. The rest, such as a changed system
prompt or a history that the agent brought, is read from the requests when someone asks.
"""

from collections.abc import Iterator

from ptc_emulator.conversation.request import system_blocks
from ptc_emulator.conversation.results import block_text
from ptc_emulator.journal.store import Journal
from ptc_emulator.wire.blocks import Json, blocks_of, calling_code
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.workspace.files import Files


def model_saw(journal: Journal, files: Files) -> list[str]:
    def read_file(file_id: str) -> bytes:
        return files.shown[file_id].read() if file_id in files.shown else b""

    texts: list[str] = []
    known: set[str] = set()
    hidden_ids: set[str] = set()  # Calls that code made, and the model's own.
    unread: dict[str, Json] = {}  # By conversation, the request that its next pass will read.
    entries = journal.entries(raw=True)
    if journal.dropped or any(each["kind"] == "request" and "raw" not in each for each in entries):
        raise UsageError(f"the journal is incomplete: {'; '.join(journal.limits_hit)}")
    for entry in entries:
        match entry["kind"]:
            case "request":
                unread[entry["conversation"]] = entry["raw"]
            case "call":
                hidden_ids.add(entry["id"])
                hidden_ids.update([_result_id(entry["id"])] if entry["execution"] else [])
            case "pass" | "compaction":
                newest = [block["text"] for block in entry["saw"]]
                known.update(newest)
                for block in _blocks_in(unread.pop(entry["conversation"], {}), hidden_ids):
                    if (text := block_text(block, read_file)) not in known:
                        known.add(text)
                        texts.append(text)
                texts += newest
                known.update(map(block_text, entry.get("wrote", ())))
    return texts


def _blocks_in(body: Json, hidden_ids: set[str]) -> Iterator[Json]:
    yield from system_blocks(body)
    edits = (body.get("context_management") or {}).get("edits") or ()
    for options in (body.get("compaction") or {}, *edits):
        yield from blocks_of(options.get("instructions"))
    for message in body.get("messages", ()):
        for block in blocks_of(message.get("content")):
            if calling_code(block) and "id" in block:
                hidden_ids.update((block["id"], _result_id(block["id"])))
            if (block.get("id") or _result_id(block.get("tool_use_id"))) not in hidden_ids:
                yield block


def _result_id(call_id: str | None) -> str:
    return f"result of {call_id}"
