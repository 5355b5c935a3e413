"""The one process that writes to the cache. It has a container of its own, and runs no code.

    request   fields                         it does
    MISSING   names, wait                    takes the lock, and says which are absent or damaged
    WRITE     file                           receives a chunk of `<name>.whl` or `<name>.tar`
    INSTALL   programs, proxies, no_wheel    unpacks what it has received, and downloads programs
    READ      name, offset                   sends a chunk of a folder's `.tar`, to be kept

Installers take turns by a lock in the cache itself, which ends with its holder.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ptc_runtime import bytecode, debian, libraries
from ptc_runtime.files import write_all
from ptc_runtime.finder import INSTALLED_AT, MANIFEST, checksum, is_intact
from ptc_runtime.libraries import PROGRAMS
from ptc_runtime.protocol import CHUNK_BYTES, Frame, FrameParser, Op

_MAX_COMPILERS = 8


def serve(cache: str) -> None:
    """Answer the host until it hangs up."""
    os.umask(0o022)  # Sandboxes read as another user.
    _answer(Frame(Op.READY, 0))
    writer = _CacheWriter(Path(cache))
    try:
        for request in _requests():
            fields: dict[str, object] = {}
            body = b""
            if request.op is Op.MISSING:
                fields = writer.missing(**request.fields())
            elif request.op is Op.WRITE:
                writer.receive(request.body, **request.fields())
            elif request.op is Op.READ:
                body = writer.read_archive(**request.fields())
            else:
                fields = writer.install(**request.fields())
            _answer(Frame.of(Op.READY, request.request_id, body, **fields))
    finally:
        writer.clear_staging()


class _CacheWriter:
    """Makes each folder in `staging`, and moves it into place once it is complete."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._staging = cache / "staging"
        self._folders = {name: Path(path) for name, path in libraries.folders(str(cache)).items()}
        self._locked = False

    def missing(self, names: list[str], wait: bool) -> dict[str, object]:
        self._locked = self._locked or _lock(self._cache / "lock", wait=wait)
        self.clear_staging()  # Of what an interrupted install has left.
        if self._locked:
            self._staging.mkdir()
        folders = {name: self._folders[name] for name in names}
        return {
            "names": [name for name in names if not is_intact(str(folders[name]))],
            "archives": {
                name: f"{each.parent.name}/{each.name}.tar" for name, each in folders.items()
            },
            "locked": self._locked,
            "platform": libraries.platform(),
        }

    def receive(self, chunk: bytes, file: str) -> None:
        with (self._staging / file).open("ab") as received:
            received.write(chunk)

    def install(
        self, programs: list[str], proxies: dict[str, str], no_wheel: list[str]
    ) -> dict[str, object]:
        for archive in [*self._staging.glob("*.tar")]:
            self._restore(archive)
        unpacked = [_unpack(wheel) for wheel in sorted(self._staging.glob("*.whl"))]
        if unpacked:
            _compile(self._staging)
        for folder in unpacked:
            self._put_in_place(_sealed(folder), folder.name)
        for name in no_wheel:
            self._folders[name].parent.mkdir(exist_ok=True)
            Path(f"{self._folders[name]}.no-wheel").touch()
        if packages := {PROGRAMS[name]: name for name in programs}:
            try:
                debian.unpack([*packages], self._staging, proxies)
            except debian.AptFailed as failure:
                return {"failure": str(failure)}
        for package, name in packages.items():
            self._put_in_place(_sealed(self._staging / package), name)
        return {}

    def read_archive(self, name: str, offset: int) -> bytes:
        path = self._staging / "outgoing"
        if offset == 0:
            with tarfile.open(path, "w") as archive:
                archive.add(self._folders[name], ".")
        with path.open("rb") as file:
            return os.pread(file.fileno(), CHUNK_BYTES, offset)

    def clear_staging(self) -> None:
        if self._locked:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _restore(self, path: Path) -> None:
        """Unpack an archive that `read_archive` made. A damaged one leaves its folder missing."""
        folder = path.with_suffix("")
        with suppress(tarfile.TarError, OSError), tarfile.open(path, "r:") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From 3.11.4.
            archive.extractall(folder)
        if is_intact(str(folder), read_all=True):
            self._put_in_place(folder, folder.name)

    def _put_in_place(self, folder: Path, name: str) -> None:
        (target := self._folders[name]).parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            target.rename(self._staging / f"damaged-{name}")
        folder.rename(target)
        Path(f"{target}.no-wheel").unlink(missing_ok=True)


def compile_standard_library(cache: str) -> None:
    """Takes a few seconds, and goes on to its end even if the host does not."""
    os.umask(0o022)
    os.nice(10)
    if _lock(Path(cache, "bytecode.lock"), wait=False):
        bytecode.write_to(cache)


def _requests() -> Iterator[Frame]:
    parser = FrameParser()
    while data := os.read(0, CHUNK_BYTES):
        yield from parser.feed(data)


def _answer(frame: Frame) -> None:
    write_all(1, frame.encode())


def _lock(path: Path, *, wait: bool) -> bool:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


def _sealed(folder: Path) -> Path:
    """Write its manifest."""
    lines = []
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        os.utime(path, (INSTALLED_AT, INSTALLED_AT))
        if "tests" not in (name := path.relative_to(folder)).parts:
            lines.append(f"{path.stat().st_size} {checksum(str(path))} {name}\n")
    (folder / MANIFEST).write_text("".join(lines) + "end", "utf-8")
    return folder


def _unpack(wheel: Path) -> Path:
    folder = wheel.with_suffix("")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    wheel.unlink()
    return folder


def _compile(staging: Path) -> None:
    """Not with compileall's own workers, which would outlive an installer that is killed."""
    found = staging.rglob("*.py")
    sources = [path for path in found if "tests" not in path.relative_to(staging).parts]
    count = min(os.cpu_count() or 1, _MAX_COMPILERS)
    command = [sys.executable, "-I", "-W", "ignore", "-m", "compileall", "-qq", "-i", "-"]
    command += ["--invalidation-mode", "unchecked-hash"]  # It stays valid when the cache is copied.
    compilers = []
    for number in range(count):
        listing = staging / f"sources-{number}"
        listing.write_bytes(b"\n".join(map(bytes, sources[number::count])))
        with listing.open() as stdin:
            compilers.append(subprocess.Popen(command, stdin=stdin, stdout=subprocess.DEVNULL))
    for compiler in compilers:
        compiler.wait()  # A file that does not compile is one that can't be imported either.
