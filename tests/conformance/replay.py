"""Imports a recording as a script, and sends its requests to the emulator."""

import json
import re
from typing import NamedTuple

from ptc_emulator.recording.importing import import_scripts
from tests.conformance import recordings
from tests.conformance.comparison import ID, Comparison
from tests.support.agents import (
    MODEL,
    assistant,
    calls_in,
    events_of,
    message_of,
    result,
    send,
    user,
)
from tests.support.context import CLEARING

# Several recorders strip headers. A file with an old shape shows that this one was sent.
FILES_BETA = "files-api-2025-04-14"


class Pair(NamedTuple):
    request: dict | None  # The body, if it was recorded.
    recorded: dict
    emulated: dict


class Replay:
    def __init__(self, emulator, name):
        self.emulator, self.name = emulator, name
        self.comparison = Comparison()
        self.pairs = []
        self._body = self._message = None
        self._results = iter(recordings.lost_results(name))

        exchanges = recordings.exchanges_of(name)
        if recordings.blocks_in(name):
            for script in import_scripts(json.dumps({"exchanges": exchanges}).encode()):
                emulator.script(*script.pop("steps"), **script)
        for exchange in exchanges:
            self._exchange(exchange["request"], exchange["response"])
            if self.pairs[-1].emulated["status"] != exchange["response"]["status"]:
                break

    def _exchange(self, request, recorded):
        headers = {"anthropic-version": "2023-06-01", **request["headers"]}
        if recorded["status"] == 401:
            headers["x-api-key"] = "invalid-key"
        if request["path"].startswith("/v1/files"):
            headers["anthropic-beta"] = FILES_BETA
            options = _upload(request, recorded, headers) if request["method"] == "POST" else {}
        else:
            self._body = request["body"] or self._follow_on(recorded)
            self._upload_earlier_file()
            body = json.loads(self._with_our_ids(json.dumps(self._body)))
            if "context_management" in recorded.get("body", ()):  # The recorder left its beta out.
                headers.setdefault("anthropic-beta", CLEARING)
            headers.setdefault("anthropic-beta", ",".join(body.pop("betas", ())) or None)
            options = {"json": body}
        path = self._with_our_ids(request["path"])
        emulated = self._read(
            send(self.emulator, request["method"], path, headers=headers, **options)
        )
        self.comparison.add(recorded, emulated)
        self.pairs.append(Pair(request["body"], recorded, emulated))

    def _read(self, response):
        kind, status = response.headers["content-type"], response.status_code
        if kind.startswith("text/event-stream"):
            answer = {"status": status, "events": events_of(response)}
        else:
            body = response.json() if kind == "application/json" else {"_raw": response.text}
            answer = {"status": status, "body": body}
        if recordings.message_in(answer):
            self._message = message_of(response)
        return answer

    def _follow_on(self, recorded):
        """The request that an ordinary agent loop would send now."""
        if self._body is None:
            model = (recordings.message_in(recorded) or {}).get("model", MODEL)
            body = {"model": model, "max_tokens": 16_000, "messages": [user("Go.")]}
            return body | recordings.lost_request(self.name) | {"stream": "events" in recorded}
        last = self._message
        messages = [*self._body["messages"], assistant(last["content"])]
        if calls := calls_in(last):
            messages.append(user([result(call, next(self._results, "ok")) for call in calls]))
        elif last["stop_reason"] != "pause_turn":
            messages.append(user("Go on."))
        container = {"container": last["container"]["id"]} if last["container"] else {}
        return self._body | container | {"messages": messages}

    def _upload_earlier_file(self):
        if not self.pairs and (file := recordings.lost_upload(self.name)):
            uploaded = send(self.emulator, "POST", "/v1/files", files={"file": file}).json()
            named = re.search(r'"file_id": "(\w+)"', json.dumps(self._body))[1]
            self.comparison.our_ids[named] = uploaded["id"]

    def _with_our_ids(self, text):
        return ID.sub(lambda match: self.comparison.our_ids.get(match[0], match[0]), text)


def _upload(request, recorded, headers):
    if form := (request["body"] or {}).get("_raw"):
        boundary = form.split()[0].removeprefix("--")
        headers["content-type"] = f"multipart/form-data; boundary={boundary}"
        return {"content": form}
    file = recorded["body"]  # The form was not kept, so any file of this name and size will do.
    return {"files": {"file": (file["filename"], b"." * file["size_bytes"], file["mime_type"])}}
