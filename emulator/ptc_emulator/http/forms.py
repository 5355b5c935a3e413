"""Reading a multipart form, within limits."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ptc_emulator.rules.catalog import RuleError, Violation
from ptc_emulator.wire.errors import ApiError

_ROOM_FOR_THE_FORM = 64 << 10


class _UploadParser(MultiPartParser):
    """Starlette takes a part without a filename for text, and that is how the SDK sends bytes."""

    def on_headers_finished(self) -> None:
        part = self._current_part
        disposition = part.content_disposition or b""
        if re.fullmatch(rb'form-data; *name=("file"|file)', disposition):
            part.content_disposition = disposition + b'; filename=""'
        super().on_headers_finished()


@asynccontextmanager
async def read_form(
    request: Request, max_bytes: int, too_large: Violation, max_files: int = 1
) -> AsyncIterator[FormData]:
    """Never reads much past `max_bytes`, whatever length the request declares."""
    limit = max_bytes + _ROOM_FOR_THE_FORM
    if int(request.headers.get("content-length", 0)) > limit:
        raise RuleError(too_large)

    async def body() -> AsyncGenerator[bytes, None]:
        received = 0
        async for chunk in request.stream():
            if (received := received + len(chunk)) > limit:
                raise RuleError(too_large)
            yield chunk

    form = FormData()
    try:
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            form = await _UploadParser(
                request.headers, body(), max_files=max_files, max_fields=8
            ).parse()
    except (MultiPartException, ValueError) as error:
        raise ApiError(400, f"Invalid multipart data: {error}") from None
    try:
        yield form
    finally:
        await form.close()
