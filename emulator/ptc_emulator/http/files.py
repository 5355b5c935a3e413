"""`/v1/files`, in today's shapes and, under the old beta header, the earlier ones."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from ptc_emulator.http.context import ApiWorkspace, api_headers_of
from ptc_emulator.http.paging import Limit, PageToken, page_by_id, page_by_serial
from ptc_emulator.http.responses import api_headers, file_response, json_response
from ptc_emulator.rules.catalog import RuleError, Violation
from ptc_emulator.wire.errors import ApiError
from ptc_emulator.wire.headers import OLD_FILES_BETA
from ptc_emulator.wire.media_types import extension_of
from ptc_emulator.workspace.files import MAX_FILE_BYTES

_FILENAME = re.compile(r'(?!\.\.?$)[^<>:"|?*\x00-\x1f]{1,255}')
_UNKNOWN_TYPE = "application/octet-stream"
_CHUNK_BYTES = 1 << 20
_LIFETIMES = range(3600, 7_776_000 + 1)
_MAX_IDS = 100

router = APIRouter(prefix="/v1/files")


@router.post("")
async def upload(request: Request, workspace: ApiWorkspace) -> Response:
    too_large = Violation("body-too-large", megabytes=MAX_FILE_BYTES >> 20)
    async with read_form(request, MAX_FILE_BYTES, too_large) as form:
        file, lifetime = form.get("file"), form.get("expires_in_seconds")
        if not isinstance(file, UploadFile):
            raise RuleError(Violation("field-required", path="file"))
        seconds = int(str(lifetime)) if re.fullmatch(r"[0-9]{1,9}", str(lifetime)) else None
        if lifetime is not None and seconds not in _LIFETIMES:
            raise _invalid(
                "expires_in_seconds", f"must be from {_LIFETIMES[0]} to {_LIFETIMES[-1]}"
            )
        stored = await workspace.files.add(
            _name_of(file),
            _chunks(file),
            downloadable=False,
            mime_type=file.content_type,
            lifetime=seconds,
        )
    return json_response(request, stored.describe(old_shape=_wants_old_shapes(request)))


@router.get("")
async def list_files(
    request: Request,
    workspace: ApiWorkspace,
    limit: Limit = 20,
    page: PageToken = None,
    after_id: str | None = None,
    before_id: str | None = None,
) -> Response:
    files = sorted(workspace.files.by_id.values(), key=lambda stored: -stored.serial)
    if _wants_old_shapes(request):
        described = [stored.describe(old_shape=True) for stored in files]
        return json_response(request, page_by_id(described, limit, after_id, before_id))
    if ids := {*request.query_params.getlist("ids[]"), *request.query_params.getlist("ids")}:
        if len(ids) > _MAX_IDS or page or "limit" in request.query_params:
            raise _invalid("ids", f"at most {_MAX_IDS}, and not with `page` or `limit`")
        files, limit = [stored for stored in files if stored.id in ids], _MAX_IDS
    found = page_by_serial(files, limit, page, lambda stored: stored.describe(old_shape=False))
    return json_response(request, found)


@router.get("/{file_id}")
async def metadata(request: Request, workspace: ApiWorkspace, file_id: str) -> Response:
    stored = workspace.files.get(file_id)
    return json_response(request, stored.describe(old_shape=_wants_old_shapes(request)))


@router.get("/{file_id}/content")
async def download(request: Request, workspace: ApiWorkspace, file_id: str) -> Response:
    stored = workspace.files.readable(file_id)
    if not stored.downloadable:
        details = {"error_code": "file_not_downloadable"}
        raise ApiError(400, f"File '{file_id}' is not downloadable", details=details)
    response = file_response(stored)
    response.raw_headers += api_headers(request)
    return response


@router.delete("/{file_id}")
async def delete(request: Request, workspace: ApiWorkspace, file_id: str) -> Response:
    workspace.files.delete(file_id)
    return json_response(request, {"id": file_id, "type": "file_deleted"})


def _name_of(file: UploadFile) -> str:
    """The last component of the part's filename, or else `unnamed` and its type's extension."""
    name = re.split(r"[/\\]", file.filename or "")[-1]
    if not name:
        kind = (file.content_type or _UNKNOWN_TYPE).partition(";")[0].strip()
        return "unnamed" + ((kind != _UNKNOWN_TYPE and extension_of(kind)) or "")
    if not _FILENAME.fullmatch(name):
        raise _invalid("file", r'a name has 1 to 255 characters, and none of <>:"|?*\/')
    return name


async def _chunks(file: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await file.read(_CHUNK_BYTES):
        yield chunk


def _wants_old_shapes(request: Request) -> bool:
    return OLD_FILES_BETA in api_headers_of(request).betas


def _invalid(path: str, reason: str) -> RuleError:
    return RuleError(Violation("field-invalid", path=path, reason=reason))


_ROOM_FOR_THE_FORM = 64 << 10


class _UploadParser(MultiPartParser):
    """Reads a `file` part with no filename, which is how the SDK sends bytes, as a file."""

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
    """Read a multipart form, but not much past `max_bytes`, whatever length it declares."""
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
