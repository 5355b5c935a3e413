"""The Files API's store. Content lives on disk, under names of our own."""

import mimetypes
import shutil
import tempfile
from collections.abc import AsyncIterable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ptc_emulator.rules.catalog import RuleError, Violation
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import ApiError, UsageError
from ptc_emulator.workspace.clock import Clock, timestamp

MAX_FILE_BYTES = 500 << 20
MAX_FILES = 10_000
MAX_TOTAL_BYTES = 10 << 30
CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class StoredFile:
    id: str
    serial: int
    path: Path
    filename: str
    mime_type: str
    size: int
    downloadable: bool
    created_at: float
    expires_at: float | None

    def describe(self, *, old_shape: bool) -> Json:
        expiry = {"expires_at": timestamp(self.expires_at) if self.expires_at else None}
        return {
            "type": "file",
            "id": self.id,
            "size_bytes": self.size,
            "created_at": timestamp(self.created_at),
            "filename": self.filename,
            "mime_type": self.mime_type,
            "downloadable": self.downloadable,
            **({} if old_shape else expiry),
        }

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as content:
            while chunk := content.read(CHUNK_BYTES):
                yield chunk


class Files:
    def __init__(self, clock: Clock, new_id: Callable[[str], str]) -> None:
        self._clock = clock
        self._new_id = new_id
        self._folder: Path | None = None
        self._serial = 0
        self._total_bytes = 0
        self.by_id: dict[str, StoredFile] = {}

    async def add(
        self,
        filename: str,
        chunks: AsyncIterable[bytes],
        *,
        downloadable: bool,
        mime_type: str | None = None,
        lifetime: float | None = None,
    ) -> StoredFile:
        if len(self.by_id) >= MAX_FILES or self._total_bytes >= MAX_TOTAL_BYTES:
            raise UsageError(
                f"a workspace holds at most {MAX_FILES} files and {MAX_TOTAL_BYTES >> 30} GB. "
                "Delete some, or reset."
            )
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="ptc-emulator-files-"))
        self._serial += 1
        serial, file_id = self._serial, self._new_id("file")
        path = self._folder / file_id
        size = await _write(path, chunks)
        now = self._clock.now()
        stored = self.by_id[file_id] = StoredFile(
            id=file_id,
            serial=serial,
            path=path,
            filename=filename,
            mime_type=mime_type or mimetypes.guess_type(filename)[0] or "application/octet-stream",
            size=size,
            downloadable=downloadable,
            created_at=now,
            expires_at=now + lifetime if lifetime else None,
        )
        self._total_bytes += size
        return stored

    def get(self, file_id: str) -> StoredFile:
        if file_id not in self.by_id:
            raise RuleError(Violation("file-not-found", id=file_id))
        return self.by_id[file_id]

    def readable(self, file_id: str) -> StoredFile:
        stored = self.get(file_id)
        if stored.expires_at and stored.expires_at <= self._clock.now():
            raise ApiError(
                404, f"File has expired: {file_id}", details={"error_code": "file_expired"}
            )
        return stored

    def delete(self, file_id: str) -> None:
        stored = self.by_id.pop(self.get(file_id).id)
        self._total_bytes -= stored.size
        stored.path.unlink(missing_ok=True)

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


async def _write(path: Path, chunks: AsyncIterable[bytes]) -> int:
    size = 0
    try:
        with path.open("wb") as content:
            async for chunk in chunks:
                size += content.write(chunk)
                if size > MAX_FILE_BYTES:
                    raise RuleError(Violation("body-too-large", megabytes=MAX_FILE_BYTES >> 20))
    except BaseException:
        path.unlink(missing_ok=True)  # noqa: ASYNC240 - one local unlink
        raise
    return size
