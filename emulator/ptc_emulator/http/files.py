"""`/v1/files`, in today's shapes and, under the old beta header, the earlier ones."""

import re
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.datastructures import UploadFile
from starlette.responses import FileResponse
from starlette.types import Message

from ptc_emulator.http.bodies import refuse_if_longer
from ptc_emulator.http.context import ApiWorkspace
from ptc_emulator.http.paging import page_by_id
from ptc_emulator.http.responses import api_headers, json_response
from ptc_emulator.rules.catalog import RuleError, Violation
from ptc_emulator.wire.errors import ApiError
from ptc_emulator.wire.headers import OLD_FILES_BETA, ApiHeaders
from ptc_emulator.workspace.files import CHUNK_BYTES, MAX_FILE_BYTES, StoredFile

_FILENAME = re.compile(r'[^<>:"|?*\\/\x00-\x1f]{1,255}')
_LIFETIMES = range(3600, 7_776_000 + 1)
_MAX_UPLOAD_BYTES = MAX_FILE_BYTES + (64 << 10)  # With room for the form around the file.
_MAX_IDS = 100

router = APIRouter(prefix="/v1/files")


@router.post("")
async def upload(request: Request, workspace: ApiWorkspace) -> Response:
    async with _bounded(request).form(max_files=1, max_fields=8) as form:
        file, lifetime = form.get("file"), form.get("expires_in_seconds")
        if not isinstance(file, UploadFile):
            raise RuleError(Violation("field-required", path="file"))
        if not file.filename or not _FILENAME.fullmatch(file.filename):
            raise _invalid("file", r'a name has 1 to 255 characters, and none of <>:"|?*\/')
        seconds = int(str(lifetime)) if re.fullmatch(r"[0-9]{1,9}", str(lifetime)) else None
        if lifetime is not None and seconds not in _LIFETIMES:
            raise _invalid(
                "expires_in_seconds", f"must be from {_LIFETIMES[0]} to {_LIFETIMES[-1]}"
            )
        stored = await workspace.files.add(
            file.filename,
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
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
    page: Annotated[str | None, Query(pattern=r"^page_[0-9]{1,18}$")] = None,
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
    elif page:  # A serial, so that deleting files while paging skips none.
        files = [stored for stored in files if stored.serial <= int(page.removeprefix("page_"))]
    return json_response(
        request,
        {
            "data": [stored.describe(old_shape=False) for stored in files[:limit]],
            "next_page": f"page_{files[limit].serial}" if len(files) > limit else None,
        },
    )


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


def file_response(stored: StoredFile) -> Response:
    """Code wrote this file, so a browser must never run it as one of our pages."""
    inert = {"content-security-policy": "sandbox", "x-content-type-options": "nosniff"}
    response = FileResponse(
        stored.path, headers=inert, media_type=stored.mime_type, filename=stored.filename
    )
    response.chunk_size = CHUNK_BYTES
    return response


def _bounded(request: Request) -> Request:
    """The request, refusing to be read past the largest upload, whatever length it declares."""
    refuse_if_longer(int(request.headers.get("content-length", 0)), _MAX_UPLOAD_BYTES)
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        refuse_if_longer(received := received + len(message.get("body", b"")), _MAX_UPLOAD_BYTES)
        return message

    return Request(request.scope, receive)


async def _chunks(file: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await file.read(CHUNK_BYTES):
        yield chunk


def _wants_old_shapes(request: Request) -> bool:
    return OLD_FILES_BETA in ApiHeaders.read(request.headers).betas


def _invalid(path: str, reason: str) -> RuleError:
    return RuleError(Violation("field-invalid", path=path, reason=reason))
