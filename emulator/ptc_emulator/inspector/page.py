"""The page's own files."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from ptc_emulator.wire.errors import UsageError

_FOLDER = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two the browser refuses to parse any string as HTML, even if our code asks it to.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def serve_asset(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    for path in _FOLDER.iterdir():
        if path.name == name and path.suffix in _MEDIA_TYPES:
            media_type = _MEDIA_TYPES[path.suffix]
            return Response(path.read_bytes(), headers=HEADERS, media_type=media_type)
    raise UsageError("the inspector has no such file.", 404)
