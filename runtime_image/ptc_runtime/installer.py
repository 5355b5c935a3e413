"""The one process that writes to the cache. It has a container of its own, and runs no code.

The host asks what is MISSING, sends those wheels with WRITE, and has them unpacked with INSTALL.
Installers take turns by a lock in the cache itself, which ends with its holder.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from ptc_runtime import bytecode, libraries
from ptc_runtime.files import write_all
from ptc_runtime.protocol import CHUNK_BYTES, Frame, FrameParser, Op

_MAX_COMPILERS = 8


def serve(cache: str) -> None:
    """Answer the host until it hangs up."""
    os.umask(0o022)  # Sandboxes read as another user.
    _answer(Frame(Op.READY, 0))
    staging = Path(cache, "staging")
    folders = {name: Path(folder) for name, folder in libraries.folders(cache).items()}
    locked = False
    try:
        for request in _requests():
            fields: dict[str, object] = {}
            asked = request.fields()
            if request.op is Op.MISSING:
                locked = locked or _lock(Path(cache, "lock"), wait=asked["wait"])
                missing = [name for name in asked["names"] if not folders[name].is_dir()]
                fields = {"names": missing, "locked": locked, "platform": libraries.platform()}
                if locked:
                    shutil.rmtree(staging, ignore_errors=True)  # Left by an interrupted install.
                    staging.mkdir()
            elif request.op is Op.WRITE:
                with (staging / f"{asked['name']}.whl").open("ab") as wheel:
                    wheel.write(request.body)
            else:
                _install(staging, folders)
            _answer(Frame.of(Op.READY, request.request_id, **fields))
    finally:
        if locked:
            shutil.rmtree(staging, ignore_errors=True)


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


def _install(staging: Path, folders: dict[str, Path]) -> None:
    unpacked = [_unpack(wheel) for wheel in sorted(staging.glob("*.whl"))]
    _compile(staging)
    for folder in unpacked:
        folders[folder.name].parent.mkdir(exist_ok=True)
        folder.rename(folders[folder.name])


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
    compilers = []
    for number in range(count):
        listing = staging / f"sources-{number}"
        listing.write_bytes(b"\n".join(map(bytes, sources[number::count])))
        with listing.open() as stdin:
            compilers.append(subprocess.Popen(command, stdin=stdin, stdout=subprocess.DEVNULL))
    for compiler in compilers:
        compiler.wait()  # A file that does not compile is one that can't be imported either.
