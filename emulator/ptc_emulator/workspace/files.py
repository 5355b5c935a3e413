"""The Files API's store."""

from collections.abc import AsyncIterable, Callable, Iterator
from dataclasses import dataclass

from ptc_emulator.rules.catalog import RuleError, Violation
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import ApiError, UsageError
from ptc_emulator.wire.media_types import media_type_of
from ptc_emulator.workspace.clock import Clock, timestamp
from ptc_emulator.workspace.spool import Content, Spool

MAX_FILE_BYTES = 500 << 20
MAX_FILES = 10_000
MAX_TOTAL_BYTES = 10 << 30


@dataclass(frozen=True)
class StoredFile:
    id: str
    serial: int
    content: Content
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
        return self.content.chunks()

    def read(self) -> bytes:
        return b"".join(self.chunks())


class Files:
    def __init__(self, clock: Clock, new_id: Callable[[str], str]) -> None:
        self._clock = clock
        self._new_id = new_id
        self._spool: Spool | None = None
        self._serial = 0
        self._total_bytes = 0
        self.by_id: dict[str, StoredFile] = {}
        self.shown: dict[str, StoredFile] = {}  # To the model. They outlive their deletion.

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
        self._spool = self._spool or Spool()
        self._serial += 1
        serial, file_id, content = self._serial, self._new_id("file"), Content(self._spool)
        async for chunk in chunks:
            if content.size + len(chunk) > MAX_FILE_BYTES:
                raise RuleError(Violation("body-too-large", megabytes=MAX_FILE_BYTES >> 20))
            content.append(chunk)
        now = self._clock.now()
        stored = self.by_id[file_id] = StoredFile(
            id=file_id,
            serial=serial,
            content=content,
            filename=filename,
            mime_type=mime_type or media_type_of(filename) or "application/octet-stream",
            size=content.size,
            downloadable=downloadable,
            created_at=now,
            expires_at=now + lifetime if lifetime else None,
        )
        self._total_bytes += content.size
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
        self._total_bytes -= 0 if file_id in self.shown else stored.size

    def show(self, file_id: str) -> None:
        """Keep what the model reads in a file, for `model_saw`."""
        if file_id in self.by_id:
            self.shown[file_id] = self.by_id[file_id]

    def close(self) -> None:
        self.by_id.clear()
        self.shown.clear()
        self._spool = None
