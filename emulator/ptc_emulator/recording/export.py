"""From the journal to a script, and from a script to YAML that people can read and edit."""

import re
from collections.abc import Iterator
from typing import Any

import orjson
import yaml

from ptc_emulator.journal.lines import prompts_in
from ptc_emulator.recording.dialogue import (
    CUTTING_REASONS,
    Dialogue,
    Outcome,
    expectation,
    with_stop_sequence,
)
from ptc_emulator.scripts.loading import ScriptError
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json

# What only a double-quoted string can hold: control characters, and YAML's other line breaks.
_NEEDS_ESCAPES = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def from_journal(entries: list[Json]) -> Json:
    """The script that replays one conversation. Raises `ScriptError` if the model never wrote."""
    dialogue = journal_dialogue(entries)
    if not dialogue.passes:
        raise ScriptError("the model wrote nothing in this conversation, so it has no steps")
    return dialogue.as_script()


def journal_dialogue(entries: list[Json]) -> Dialogue:
    passes = _current_passes(entries)
    if not passes:
        return Dialogue()
    written, cut_short = [], {}
    for index, each in enumerate(passes):
        sequence = each.get("stop_sequence")
        written.append(with_stop_sequence(each["wrote"], sequence) if sequence else each["wrote"])
        if each.get("stop_reason") in CUTTING_REASONS:
            cut_short[index] = each["stop_reason"]
    # An older journal does not say what kind of history a request had.
    history = next((each["history"] for each in entries if "history" in each), None)
    server_calls = {each["id"] for each in entries if each.get("runs_on") == "server"}
    summaries = (each["summary"] for each in reversed(entries) if each["kind"] == "compaction")
    return Dialogue(
        opening=first_user_text(entries),
        after_history=history != "none" if history else passes[0]["step"] > 1,
        passes=written,
        outcomes=list(_outcomes(entries, written)),
        mcp_listings=dict(_mcp_listings(entries)),
        outputs={each["id"]: expectation(each) for each in entries if each["kind"] == "execution"},
        cut_short=cut_short,
        failed={each["id"] for each in entries if each["kind"] == "result" and each["is_error"]}
        & server_calls,
        summary=next(filter(None, summaries), ""),
    )


def first_user_text(entries: list[Json]) -> str:
    """What the user had just said when the model first read the conversation."""
    return "\n".join(prompts_in(next(entry["saw"] for entry in entries if "saw" in entry)))


def to_yaml(script: Json) -> str:
    return yaml.dump(script, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)


def _outcomes(entries: list[Json], written: list[list[Json]]) -> Iterator[Outcome]:
    calls = {
        entry["id"]: entry
        for entry in entries
        if entry["kind"] == "call"
        and entry["runs_on"] == "server"
        and entry["name"] in (server_tools.WEB_SEARCH, server_tools.WEB_FETCH)
    }
    calls |= {each["id"]: each for blocks in written for each in blocks if "server_name" in each}
    for entry in entries:
        if entry["kind"] == "result" and (call := calls.get(entry["id"])):
            content = entry["content"] if "server_name" in call else orjson.loads(entry["content"])
            yield Outcome(call, content, entry["is_error"])


def _current_passes(entries: list[Json]) -> list[Json]:
    """The passes that were not retried or gone back on, each with how its response stopped."""
    passes: list[Json] = []
    finished = settled = 0  # How many of them belong to turns that have ended, and can't be undone.
    is_delivered = True
    for entry in entries:
        match entry:
            case {"kind": "request", "history": "text"}:
                settled = finished  # Without its calls a history is shorter, so steps may repeat.
            case {"kind": "pass", "step": step}:
                while len(passes) > settled and passes[-1]["step"] >= step:
                    passes.pop()
                passes.append(dict(entry))
                finished, is_delivered = min(finished, len(passes) - 1), False
            case {"kind": "response", "stop_reason": reason} if not is_delivered:
                passes[-1] |= {"stop_reason": reason, "stop_sequence": entry.get("stop_sequence")}
                finished = finished if reason in ("tool_use", "pause_turn") else len(passes)
                is_delivered = True
    return passes


def _mcp_listings(entries: list[Json]) -> Iterator[tuple[str, list[Json]]]:
    """Every server that the raw traffic names, and then the tools of those that it lists."""
    traffic = [entry["raw"] for entry in entries if entry["kind"] != "error" and "raw" in entry]
    for body in traffic:
        if isinstance(body, dict):
            yield from ((server["name"], []) for server in body.get("mcp_servers") or ())
    for event in (event for events in traffic if isinstance(events, list) for event in events):
        match event.get("content_block"):
            case {"type": "mcp_tool_listing", "mcp_server_name": server, "tools": tools}:
                yield server, tools


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def analyze_scalar(self, scalar: str) -> Any:
        # PyYAML gives up on a block for a tab or a trailing space, which Claude's code often has.
        analysis = super().analyze_scalar(scalar)
        analysis.allow_block = not scalar.startswith("\t")
        return analysis

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if _NEEDS_ESCAPES.search(text):
            style = '"'
        elif "\n" in text:
            style = "|" if text.strip() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
# The loader reads `1.5e3` as a number, as JSON does, so such text needs quotes.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?[\d.]+[eE][-+]?\d+$"), None)
