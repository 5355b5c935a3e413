"""From the journal to a script, and from a script to YAML that people can read and edit."""

import re
from collections.abc import Iterator
from typing import Any

import orjson
import yaml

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
    passes = [entry for entry in entries if entry["kind"] == "pass"]
    if not passes:
        return Dialogue()
    by_step = {entry["step"]: entry["wrote"] for entry in passes}  # Of a retried step, the last.
    # A history that the client brought with it leaves gaps, which keep the other steps in place.
    written = [by_step.get(step, []) for step in range(1, max(by_step) + 1)]
    stops = _stops(entries)
    for index, response in stops.items():
        if index < len(written) and (sequence := response.get("stop_sequence")):
            written[index] = with_stop_sequence(written[index], sequence)
    summaries = (each["summary"] for each in reversed(entries) if each["kind"] == "compaction")
    return Dialogue(
        opening=first_user_text(entries) if passes[0]["step"] == 1 else "",
        passes=written,
        outcomes=list(_outcomes(entries, written)),
        mcp_listings=dict(_mcp_listings(entries)),
        outputs={each["id"]: expectation(each) for each in entries if each["kind"] == "execution"},
        cut_short={
            index: response["stop_reason"]
            for index, response in stops.items()
            if response["stop_reason"] in CUTTING_REASONS
        },
        summary=next(filter(None, summaries), ""),
    )


def first_user_text(entries: list[Json]) -> str:
    """What the user had said when the model first read the conversation."""
    saw = next(entry["saw"] for entry in entries if "saw" in entry)
    return "\n".join(
        each["text"] for each in saw if (each["role"], each["type"]) == ("user", "text")
    )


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


def _stops(entries: list[Json]) -> dict[int, Json]:
    """The responses, by the index of the pass that each ended with."""
    stops: dict[int, Json] = {}
    unanswered = None  # The newest pass, until a response has carried it.
    for entry in entries:
        if entry["kind"] == "pass":
            stops.pop(unanswered := entry["step"] - 1, None)
        elif entry["kind"] == "response" and unanswered is not None:
            stops[unanswered], unanswered = entry, None
    return stops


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
