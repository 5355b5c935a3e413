"""Journal entries as the page gets them: each long text cut short, with the way to the rest."""

import re
from typing import Any

import orjson

from ptc_emulator.inspector.highlight import highlight
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json

_PREVIEW = 240  # For calls and results, which come in thousands.
_PASSAGE = 4000
_CODE = 12_000
_SHOWS_A_CHART = re.compile(r"\b(plt|pyplot|fig)\.show\(")
_CODE_INPUTS = {server_tools.PYTHON: ("code", "python"), server_tools.BASH: ("command", "bash")}


def abridge(entry: Json) -> Json:
    match entry["kind"]:
        case "call":
            return entry | {"input": _excerpt(entry, "input", _PREVIEW), "code": _code(entry)}
        case "result":
            return entry | {"content": _excerpt(entry, "content", _PREVIEW)}
        case "execution":
            streams = {name: _excerpt(entry, name) for name in ("stdout", "stderr")}
            return entry | streams | _unreturned(entry) | {"code": None}  # Its call has the code.
        case "pass":
            return entry | {"saw": _passages(entry, "saw"), "wrote": _passages(entry, "wrote")}
        case "compaction":
            summary = entry["summary"] and _excerpt(entry, "summary")
            return entry | {"saw": _passages(entry, "saw"), "summary": summary}
        case "error" | "notice":
            return entry | {"message": _excerpt(entry, "message")}
        case _:
            return entry


def whole_text(entry: Json, path: str) -> str:
    """The text at a path such as `saw.0.text`. Raises `LookupError` if there is none."""
    value = _at(entry, path)
    if isinstance(value, str):
        return value
    if path == "raw" and entry["kind"] == "response":
        return b"\n".join(map(orjson.dumps, value)).decode()  # One event to a line.
    return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()


def _excerpt(entry: Json, path: str, limit: int = _PASSAGE) -> Json:
    text = whole_text(entry, path)
    return {"text": text[:limit], "length": len(text), "cut": len(text) > limit, "path": path}


def _passages(entry: Json, field: str) -> list[Json]:
    passages = []
    for number, block in enumerate(entry[field]):
        key = "thinking" if "thinking" in block else "text"
        if key in block:
            excerpt = _excerpt(entry, f"{field}.{number}.{key}")
            citations = list(map(_citation, block.get("citations") or ()))
            labels = {"role": block.get("role"), "type": block["type"], "citations": citations}
            passages.append(labels | excerpt)
        elif block["type"] == "redacted_thinking":
            passages.append({"type": block["type"]})
    return passages


def _citation(citation: Json) -> Json:
    names = (citation.get(name) for name in ("document_title", "title", "url", "source"))
    source = next(filter(None, names), f"Document {citation.get('document_index', 0) + 1}")
    page = citation.get("start_page_number")
    return {
        "source": source[:_PREVIEW] + (f", page {page}" if page else ""),
        "quote": citation.get("cited_text", "")[:_PASSAGE],
    }


def _unreturned(execution: Json) -> Json:
    """What the code made that the agent does not get. A copy in `$OUTPUT_DIR` makes up for it."""
    returned = {file["filename"] for file in execution["files"]}
    strays = [path for path in execution["stray_files"] if path.rpartition("/")[2] not in returned]
    only_shown = not (strays or returned) and bool(_SHOWS_A_CHART.search(execution["code"]))
    return {"stray_files": strays, "only_shows_chart": only_shown}


def _code(call: Json) -> Json | None:
    key, language = _CODE_INPUTS.get(call["name"], ("", ""))
    if not key or call["runs_on"] != "server" or not isinstance(call["input"].get(key), str):
        return None
    excerpt = _excerpt(call, f"input.{key}", _CODE)
    return excerpt | {"language": language, "tokens": highlight(excerpt["text"], language)}


def _at(value: Any, path: str) -> Any:
    try:
        for step in path.split("."):
            value = value[int(step) if isinstance(value, list) else step]
    except (TypeError, ValueError):
        raise LookupError(path) from None
    return value
