"""Runs cells that Claude wrote, and compares each result with the one that the real service gave.

`python -m tests.conformance.cells FILE` prints the figures, and each difference, for any file in
the format of `cells.jsonl.gz`.
"""

import difflib
import gzip
import json
import re
import sys
from typing import NamedTuple

from ptc_emulator import Emulator
from tests.support.agents import Chat

STEP_FIELDS = {"code_execution": ("code", "code"), "bash_code_execution": ("bash", "command")}
# What is new in every run, on the real service too.
UNREPEATABLE = re.compile(
    r"""srvtoolu_\w+ | (?<=/files/input/)[0-9a-f]{16} | (?<=/files/output/)[0-9a-f]{16}
      | \d{4}-\d\d-\d\dT[\d:.]+(?:\+00:00)?         # When a page was fetched.
      | [A-Z][a-z]{2} [ ] [ \d]\d [ ] \d\d:\d\d     # When a file was written, in `ls -l`.
    """,
    re.VERBOSE,
)


class Compared(NamedTuple):
    real: dict
    ours: dict

    @property
    def same_outcome(self):
        return outcome_of(self.real) == outcome_of(self.ours)

    @property
    def same_text(self):
        return self.same_outcome and text_of(self.real) == text_of(self.ours)

    def difference(self):
        sides = [[repr(outcome_of(each)), *text_of(each).splitlines()] for each in self]
        return "\n".join(difflib.unified_diff(*sides, "real", "ours", n=0, lineterm=""))


def sequences_in(file):
    with gzip.open(file) as lines:
        return [json.loads(line) for line in lines]


def outcome_of(result):
    """The kind of result, its return code or error, the exception that ended it, and its files."""
    raised = re.findall(r"(?m)^(\w[\w.]*(?:Error|Exception))\b", result.get("stderr", ""))
    files = len(result["content"]) if "return_code" in result else None
    return result["type"], result.get("return_code"), result.get("error_code"), raised[-1:], files


def text_of(result):
    """Every other field that the real result has, but for what no two runs share."""
    fields = "stdout stderr error_message lines is_file_update num_lines start_line total_lines"
    fields += " old_start old_lines new_start new_lines" + " content" * ("file_type" in result)
    text = "\n".join(f"{name}: {result[name]}" for name in fields.split() if name in result)
    return UNREPEATABLE.sub("…", text)


def replay(emulator, sequence):
    """Run the cells in one container, and give the calls that they make their recorded results."""
    cells = sequence["cells"]
    calls = [call for cell in cells for call in cell.get("calls", ())]
    fetched = {call["input"]["url"]: call["result"] for call in calls if call.get("server")}
    pages = [
        _page(url, result["content"]) for url, result in fetched.items() if "content" in result
    ]
    emulator.script(*map(_step, cells), {"text": "Done."}, pages=pages)
    prompt = [{"type": "text", "text": " ".join(["Go.", *fetched])}]
    for name, text in sequence.get("uploads", {}).items():
        uploaded = emulator.client().files.upload(file=(name, text.encode()))
        prompt.append({"type": "container_upload", "file_id": uploaded.id})
    unanswered = [call for call in calls if not call.get("server")]

    def answer(tool_input):
        call = next(call for call in unanswered if call["input"] == tool_input)
        unanswered.remove(call)
        return call["result"]

    chat = Chat(emulator, prompt, tools=sequence["tools"], max_tokens=64_000, stream=True)
    chat.finish(answer)
    replies = [message for message in chat.body["messages"] if message["role"] == "assistant"]
    blocks = [block for reply in replies for block in reply["content"]]
    ours = [each["content"] for each in blocks if each["type"].endswith("execution_tool_result")]
    return [Compared(cell["result"], result) for cell, result in zip(cells, ours, strict=True)]


def _step(cell):
    if cell["name"] not in STEP_FIELDS:
        return {"editor": cell["input"]}
    field, argument = STEP_FIELDS[cell["name"]]
    return {field: cell["input"][argument]}


def _page(url, document):
    return {"url": url, "title": document["title"] or "", "content": document["source"]["data"]}


def figures(compared):
    outcomes = sum(cell.same_outcome for cell in compared)
    texts = sum(cell.same_text for cell in compared)
    return f"Of {len(compared)} cells, {outcomes} have the real outcome and {texts} the real text."


if __name__ == "__main__":
    everything = []
    with Emulator() as server:
        for number, sequence in enumerate(sequences_in(sys.argv[1])):
            for place, cell in enumerate(replay(Emulator(server.url), sequence)):
                everything.append(cell)
                if not cell.same_text:
                    print(f"Sequence {number}, cell {place}:\n{cell.difference()}\n", flush=True)
    print(figures(everything))
