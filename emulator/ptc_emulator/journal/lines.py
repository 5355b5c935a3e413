"""A journal entry as one readable line, for the terminal log and a failing test's timeline."""

import json
from typing import Any

_EXCERPT_LENGTH = 100
_LABELS = {
    "pass": "model",
    "execution": "ran",
    "error": "refused",
    "compaction": "summary",
    "tool_changes": "tools",
}
_PLAIN_LINES = {
    "left": "the client closed the connection",
    "fault": "injected {type}",
    "container": "{id} {change}",
    "skill": "loaded {name}, version {version}",
    "batch": "{id} {change}: {detail}",
    "notice": "{message}",
}


def line_for(entry: dict[str, Any]) -> tuple[str, str] | None:
    """A label and what happened, or None for an entry that the others make plain."""
    text = _describe(entry)
    label = _LABELS.get(entry["kind"], entry["kind"])
    # Text from a request or a sandbox must not be able to drive a terminal.
    return (label, printable(text)) if text else None


def _describe(entry: dict[str, Any]) -> str | None:
    match entry["kind"]:
        case "pass":
            source = f"'{entry['script']}' step" if entry["script"] else "pass"
            said = "".join(block["text"] for block in entry["wrote"] if block["type"] == "text")
            return f"{source} {entry['step']}" + (f": {excerpt(said)}" if said else "")
        case "compaction":
            return excerpt(entry["summary"]) if entry["summary"] else "none was written"
        case "cleared":
            return ", ".join(map(_describe_edit, entry["edits"]))
        case "tool_changes":
            changes = (item for change in entry["changes"] for item in change.items())
            return ", ".join(f"{verb} {name}" for verb, name in changes)[:1000]
        case "call":
            return _describe_call(entry)
        case "result" if entry["is_error"] or not entry["name"].endswith("code_execution"):
            verb = "failed with" if entry["is_error"] else "gave"
            late = ", too late" if entry["late"] else ""
            return f"{entry['name']} {verb} {excerpt(entry['content'])}{late}"
        case "execution":
            last_error = entry["stderr"].strip().rpartition("\n")[2]
            errors = f", stderr {excerpt(last_error)}" if last_error else ""
            files = "".join(f", wrote {file['filename']}" for file in entry["files"])
            return f"exit {entry['return_code']}, stdout {excerpt(entry['stdout'])}{errors}{files}"
        case "response":
            return f"{entry['stop_reason']}" + (" (sent again)" if entry["repeated"] else "")
        case "error":
            fix = f" [{entry['rule']}] Fix: {entry['hint']}" if entry["rule"] else ""
            return f"{entry['status']} {entry['message'][:1000]}{fix}"
        case kind:
            return _PLAIN_LINES.get(kind, "").format_map(entry)


def _describe_edit(edit: dict[str, Any]) -> str:
    results, turns = edit.get("cleared_tool_uses"), edit.get("cleared_thinking_turns")
    what = f"{results} result(s)" if results else f"the thinking of {turns} turn(s)"
    return f"{what} ({edit['cleared_input_tokens']} tokens)"


def _describe_call(entry: dict[str, Any]) -> str:
    name, arguments = entry["name"], entry["input"]
    if entry["execution"]:
        return f"{name} {excerpt(arguments)} from code"
    code = arguments.get("code") if name == "code_execution" else None
    if isinstance(code, str) and len(lines := code.strip().splitlines()) > 1:
        return f"{name} {excerpt(lines[0])} and {len(lines) - 1} more line(s)"
    return f"{name} {excerpt(arguments)}"


def prompts_in(saw: list[dict[str, Any]]) -> list[str]:
    """The user's own words in what a pass saw."""
    return [block["text"] for block in saw if (block["role"], block["type"]) == ("user", "text")]


def excerpt(value: object, length: int = _EXCERPT_LENGTH) -> str:
    text = json.dumps(value[: length + 1] if isinstance(value, str) else value, ensure_ascii=False)
    return text if len(text) <= length else f"{text[:length]}..."


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def timeline(entries: list[dict[str, Any]], most: int = 60) -> str:
    """A conversation in short. Of a long one, the start and the end."""
    several = len({entry["conversation"] for entry in entries} - {None}) > 1
    lines = [
        (f"{entry['conversation'] or '':8} " if several else "") + f"{line[0]:9} {line[1]}"
        for entry in entries
        if (line := line_for(entry))
    ]
    if len(lines) > most:
        lines[most // 3 : most // 3 - most] = [f"... {len(lines) - most} more lines ..."]
    return "\n".join(lines)
