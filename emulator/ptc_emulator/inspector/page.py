"""The page's own files: served one by one, or packed with a trace into HTML that needs no server.

The audit's report imports this, so it loads nothing but the standard library.
"""

import base64
import hashlib
import html
import json
import re
from functools import cache
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).with_name("static")
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_STYLES = ("base.css", "layout.css", "conversation.css")
_ENTRY_POINTS = ("main.js", "embedded.js")
_MODULE_SYNTAX = re.compile(r"^import .*\n|^export ", re.MULTILINE)
_POLICY = (
    "default-src 'none'; base-uri 'none'; form-action 'none'; "
    # With these two the browser refuses to parse any string as HTML, even if our code asks it to.
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "content-security-policy": (
        f"{_POLICY}; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' data:; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def standalone(trace: dict[str, Any], timeline: str) -> str:
    """The whole inspector as one file. Where scripts may not run, it shows `timeline` instead."""
    script, styles = _bundle("main.js"), _styles()
    policy = f"{_POLICY}; script-src {_hash(script)}; style-src {_hash(styles)}; img-src data:"
    icon = "data:image/svg+xml;base64," + base64.b64encode(_read("icon.svg").encode()).decode()
    shell = _read("index.html").replace("/_emulator/inspector/page/icon.svg", icon)
    start, body = re.split(r"<title>.*</head>\s*<body>", shell, flags=re.DOTALL)
    problems = (f"{e['kind']}: {e['message']}" for e in trace["problems"] if not e["expected"])
    plain = "\n\n".join(filter(None, [trace["title"], trace["failure"], *problems, timeline]))
    return (
        f'{start}<meta http-equiv="content-security-policy" content="{policy}">\n'
        f"<title>{html.escape(trace['title'] or 'Trace')}</title>\n"
        f'<link rel="icon" href="{icon}">\n<style>{styles}</style>\n'
        f'{_data(trace)}\n<script type="module">{script}</script>\n</head>\n'
        f"<body><noscript><pre>{html.escape(plain)}</pre></noscript>{body}"
    )


def embed(trace: dict[str, Any]) -> str:
    """An element that shows a trace within another page, which must also hold `viewer()`."""
    return f"<ptc-trace>{_data(trace)}</ptc-trace>"


def viewer() -> str:
    return f'<script type="module">{_viewer_script()}</script>'


def script_hash() -> str:
    """What a Content-Security-Policy's `script-src` needs for `viewer()`."""
    return _hash(_viewer_script())


def _viewer_script() -> str:
    return f"const STYLES = {_json(_styles())};\n{_bundle('embedded.js')}"


@cache
def _bundle(entry_point: str) -> str:
    """The modules as one script. That works since no two of them declare the same name."""
    shared = sorted(path.name for path in FOLDER.glob("*.js") if path.name not in _ENTRY_POINTS)
    return "".join(_MODULE_SYNTAX.sub("", _read(name)) for name in (*shared, entry_point))


def _styles() -> str:
    return "".join(map(_read, _STYLES))


def _read(name: str) -> str:
    return (FOLDER / name).read_text("utf-8")


def _data(trace: dict[str, Any]) -> str:
    return f'<script type="application/json" class="trace">{_json(trace)}</script>'


def _json(value: object) -> str:
    """JSON that can't end the element that it is in."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
