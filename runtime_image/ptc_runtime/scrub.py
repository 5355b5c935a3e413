"""Removing all that one lease left behind, once its processes are dead.

Anything that can't be removed raises. The supervisor then exits, and the sandbox is destroyed.
"""

import os
import resource
import stat
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ptc_runtime import linux

_IPC_FOLDERS = (Path("/dev/shm"), Path("/dev/mqueue"))
_IPC_RMID = 0
_IN_MEMORY = ("tmpfs", "ramfs")
_HOLDS_NO_FILES = ("proc", "sysfs", "devpts", "mqueue", "cgroup", "cgroup2")
_RLIMITS = range(16)  # All that Linux has; `resource` does not name each.
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Tainted(Exception):
    """Code changed something that no scrub can put back."""


class Scrubber:
    def __init__(
        self, work_folders: Sequence[Path], fixtures: Sequence[Path], *, confined: bool
    ) -> None:
        """`fixtures` are the supervisor's own files in the work folders, which code could alter."""
        self._confined = confined
        folders = [*work_folders, *filter(Path.is_dir, _IPC_FOLDERS if confined else ())]
        # What is there from the start is a fixture, or a mount that shows the interpreter.
        self._folders = {folder: {entry.name for entry in folder.iterdir()} for folder in folders}
        self._fixtures = {*map(str, fixtures), *(_alterable_paths() if confined else ())}
        self._fixtures -= {*map(str, folders)}
        self._pristine = self._lasting_state()

    def scrub(self) -> None:
        for folder, mounts in self._folders.items():
            wipe(folder, keep=mounts)
        if self._confined:
            _remove_system_v_objects()
        if (state := self._lasting_state()) != self._pristine:
            raise Tainted(", ".join(name for name in state if state[name] != self._pristine[name]))

    def _lasting_state(self) -> dict[str, object]:
        """What code of the same user can change, and the next interpreter would inherit."""
        state: dict[str, object] = {
            **process_state(),
            "folder modes": [folder.stat().st_mode for folder in self._folders],
            "fixtures": [*map(_version, self._fixtures)],
        }
        if self._confined:
            state["folder attributes"] = [_attributes(folder) for folder in self._folders]
            state["lingering connections"] = _lingering_connections()
        return state


def process_state() -> dict[str, object]:
    """What another process of the same user can change about this one."""
    state: dict[str, object] = {"niceness": os.getpriority(os.PRIO_PROCESS, 0)}
    if linux.AVAILABLE:
        state["rlimits"] = [resource.getrlimit(limit) for limit in _RLIMITS]
        state["scheduling"] = os.sched_getaffinity(0), os.sched_getscheduler(0)
    return state


def wipe(folder: Path, keep: Collection[str] = ()) -> None:
    """Empty a folder, whatever the modes and the depth of what is in it.

    Unlike `shutil.rmtree` this holds one descriptor, builds no path and does not recurse.
    """
    here = os.open(folder, _FOLDER)
    try:
        # For each level down to here, the folders still to remove. We are inside the last of them.
        levels = [_remove_entries(here, keep)]
        while levels[0]:
            if levels[-1]:
                os.chmod(levels[-1][-1], stat.S_IRWXU, dir_fd=here)
                here = _move(here, levels[-1][-1])
                levels.append(_remove_entries(here))
            else:
                levels.pop()
                here = _move(here, "..")
                os.rmdir(levels[-1].pop(), dir_fd=here)
    finally:
        os.close(here)


def _remove_entries(folder: int, keep: Collection[str] = ()) -> list[str]:
    """Remove all but the subfolders that hold something, and return their names."""
    subfolders = []
    for entry in [entry for entry in os.scandir(folder) if entry.name not in keep]:
        if not entry.is_dir(follow_symlinks=False):
            os.unlink(entry.name, dir_fd=folder)
            continue
        try:
            os.rmdir(entry.name, dir_fd=folder)
        except OSError:
            subfolders.append(entry.name)
    return subfolders


def _move(here: int, name: str) -> int:
    there = os.open(name, _FOLDER, dir_fd=here)
    os.close(here)
    return there


def _alterable_paths() -> Iterator[str]:
    """What code could change on any mount, such as one that the engine or the image has added.

    In memory, such a change goes with the sandbox. Elsewhere it may not, and may be someone's data.
    """
    for mount in linux.mounts():
        if mount.filesystem in _HOLDS_NO_FILES or os.statvfs(mount.path).f_flag & os.ST_RDONLY:
            continue
        device, pending = os.lstat(mount.path).st_dev, [mount.path]
        while pending:
            status = os.lstat(path := pending.pop())
            if status.st_dev != device or stat.S_ISCHR(status.st_mode):
                continue
            is_writable = not stat.S_ISLNK(status.st_mode) and os.access(path, os.W_OK)
            if is_writable or status.st_uid == os.getuid():
                if mount.filesystem not in _IN_MEMORY:
                    sys.exit(f"the engine mounts {path} writable, where no scrub may clear it")
                yield path
            if stat.S_ISDIR(status.st_mode) and os.access(path, os.R_OK | os.X_OK):
                pending += (entry.path for entry in os.scandir(path))


def _version(path: str) -> tuple[int, int]:
    """Differs after any change to a file or folder. To write to a pipe does not change it."""
    status = os.lstat(path)
    return status.st_mode, 0 if stat.S_ISFIFO(status.st_mode) else status.st_ctime_ns


def _remove_system_v_objects() -> None:
    for kind in ("shm", "msg", "sem"):
        for row in linux.read_table(f"/proc/sysvipc/{kind}").splitlines()[1:]:
            # semctl takes a semaphore's number before the command, and the others a buffer after.
            linux.call(f"{kind}ctl", int(row.split()[1]), _IPC_RMID, _IPC_RMID)


def _lingering_connections() -> list[bytes]:
    """The count of TCP sockets in TIME_WAIT, which would keep the next lease off their ports."""
    return linux.read_table("/proc/net/sockstat").partition(b" tw ")[2].split()[:1]


def _attributes(folder: Path) -> list[str]:
    try:
        return os.listxattr(folder)
    except OSError:  # This filesystem has none.
        return []
