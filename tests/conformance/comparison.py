"""Where an emulated response differs from a recorded one.

Everything must be equal but ids, times, token counts, sealed values, the sizes of deltas, pings,
and the drift listed here. An id must stand for the same thing wherever it recurs, and a count of
zero must be zero.
"""

import re
from itertools import groupby
from typing import NamedTuple

from tests.conformance.recordings import message_in

ID = re.compile(
    r"\b(msg|toolu|srvtoolu|mcptoolu|container|file|req)_(01[0-9A-Za-z]{22}|REDACTED_\d+)"
)
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}(?=Z|\+00:00)")
OUTPUT_FOLDER = re.compile(r"(?<=/files/output/)[0-9a-f]{16}")
SEALED = {"signature", "encrypted_content", "encrypted_index", "encrypted_stdout"}

ABSENT = "(absent)"
DIRECT = {"type": "direct"}
# Fields that older recordings lack, with the one value that ours may then have (`...` for any).
ADDED_SINCE = {
    "container": None,
    "stop_details": None,
    "diagnostics": None,
    "abort_reason": None,
    "web_fetch_requests": 0,
    "inference_geo": ...,
    "output_tokens_details": ...,
}


class Difference(NamedTuple):
    path: str
    recorded: object
    emulated: object


class Comparison:
    def __init__(self):
        self.our_ids = {}  # By the recorded id that each stands for.
        self.differences = []
        self._exchanges = 0

    def add(self, recorded, emulated):
        path = str(self._exchanges)
        self._exchanges += 1
        if recorded["status"] != emulated["status"]:
            ours = (emulated["status"], emulated.get("body", {}).get("error"))
            self.differences.append(Difference(f"{path}.status", recorded["status"], ours))
        else:
            self._compare(path, "", _outline(recorded), _outline(emulated))

    def _compare(self, path, field, theirs, ours):
        if isinstance(theirs, dict) and isinstance(ours, dict):
            for key in theirs | ours:
                if not _has_drifted(key, theirs, ours):
                    values = theirs.get(key, ABSENT), ours.get(key, ABSENT)
                    self._compare(f"{path}.{key}", key, *values)
        elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
            for index, values in enumerate(zip(theirs, ours, strict=True)):
                self._compare(f"{path}.{index}", field, *values)
        elif not self._agree(field, theirs, ours):
            self.differences.append(Difference(path, theirs, ours))

    def _agree(self, field, theirs, ours):
        if type(theirs) is not type(ours) or ABSENT in (theirs, ours):
            return False
        if field in SEALED or field.endswith("_tokens"):
            return bool(theirs) == bool(ours)
        if not isinstance(theirs, str):
            return theirs == ours
        for recorded_id, our_id in zip(ID.finditer(theirs), ID.finditer(ours), strict=False):
            if recorded_id[1] == our_id[1] and our_id[0] not in self.our_ids.values():
                self.our_ids.setdefault(recorded_id[0], our_id[0])
        theirs = ID.sub(lambda match: self.our_ids.get(match[0], match[0]), theirs)
        return _timeless(theirs) == _timeless(ours)


def _has_drifted(key, theirs, ours):
    if key == "caller":  # Since added to the client's calls, and dropped from the server's.
        callers = theirs.get("type"), theirs.get(key), ours.get(key)
        return callers in [("tool_use", None, DIRECT), ("server_tool_use", DIRECT, None)]
    if key not in theirs:
        return key in ADDED_SINCE and ADDED_SINCE[key] in (..., ours[key])
    return key == "speed" and key not in ours  # The real API sends it only sometimes.


def _timeless(text):
    return OUTPUT_FOLDER.sub("<folder>", TIME.sub("<time>", text))


def _outline(response):
    """A stream is its message, its first and last data, and the order and shape of its blocks."""
    if "body" in response:
        return response["body"]
    if (message := message_in(response)) is None:
        return {"events": response["events"]}
    events = [event for event in response["events"] if event["type"] != "ping"]
    return {
        **message,
        "events": [shape for shape, _ in groupby(map(_shape, events))],
        "first": {**events[0]["message"], "content": len(events[0]["message"]["content"])},
        "last": next((event for event in events if event["type"] == "message_delta"), None),
    }


def _shape(event):
    match event:
        case {"type": "content_block_start", "content_block": block}:
            empty = sorted(key for key, value in block.items() if value in ("", [], {}))
            return f"start {event['index']}: {block['type']}, empty: {empty}"
        case {"type": "content_block_delta", "delta": delta}:
            return f"delta {event['index']}: {sorted(delta)}"
    return f"{event['type']} {event.get('index', '')}"
