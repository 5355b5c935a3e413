"""The `local` sandbox's walls: Linux namespaces, made without privileges or helper programs."""

import errno
import fcntl
import os
import re
import signal
import struct
import sys
from _socket import AF_INET, SOCK_DGRAM, sethostname, socket  # `socket` is slow to import.
from pathlib import Path

from ptc_runtime import linux, seccomp
from ptc_runtime.protocol import MAX_FILES, NOBODY, WORK_FOLDERS

_NAMESPACES = {  # CLONE_NEW*
    "mount": 1 << 17,
    "cgroup": 1 << 25,
    "uts": 1 << 26,
    "ipc": 1 << 27,
    "user": 1 << 28,
    "pid": 1 << 29,
    "network": 1 << 30,
}
_RDONLY, _NOSUID, _NODEV, _NOEXEC, _REMOUNT = 1, 2, 4, 8, 32
_BIND, _RECURSIVE, _PRIVATE = 1 << 12, 1 << 14, 1 << 18
_DETACH = 2

_STAGE = Path("/tmp")  # The new root is assembled over it, in our mount namespace only.
_DEVICES = [f"/dev/{name}" for name in ("full", "null", "random", "urandom", "zero")]
_LINKS = {
    "dev/fd": "/proc/self/fd",
    "dev/stdin": "fd/0",
    "dev/stdout": "fd/1",
    "dev/stderr": "fd/2",
}
_FILES = {
    "etc/passwd": f"root:x:0:0::/:/bin/bash\nnobody:x:{NOBODY}:{NOBODY}::/workspace:/bin/bash\n",
    "etc/group": f"root:x:0:\nnogroup:x:{NOBODY}:\n",
    "etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}


def confine(show: dict[str, str], disk_bytes: int) -> None:
    """Return in a child: pid 1 of new namespaces, unprivileged, seeing only the paths `show`.

    The calling process stays outside, and exits when that child does.
    """
    leave_root = os.geteuid() == 0 and _user_exists(NOBODY)
    _enter_namespaces(leave_root)
    if child := os.fork():
        os.closerange(0, 2)  # The host must see the end of the stream when the child dies.
        os._exit(os.waitpid(child, 0)[1] != 0)

    _build_root(show, disk_bytes)
    sethostname("sandbox")
    _raise_loopback()
    _drop_privileges(leave_root)
    linux.prctl(linux.Option.SET_PDEATHSIG, signal.SIGKILL)  # Last: a change of user clears it.
    if not os.access(re.__file__, os.R_OK):
        raise OSError(f"an unprivileged user can't read the Python in {sys.base_prefix}")
    sys.path[:] = [entry for entry in sys.path if os.access(entry or ".", os.F_OK)]


def _user_exists(uid: int) -> bool:
    lines = Path("/proc/self/uid_map").read_text().splitlines()
    ranges = (map(int, line.split()) for line in lines)
    return any(first <= uid < first + count for first, _, count in ranges)


def _enter_namespaces(leave_root: bool) -> None:
    # Root, even without capabilities, owns the system's files and is exempt from process limits.
    # So root maps a second user to turn into, which only a process left outside may do for it.
    if leave_root:
        both = f"0 0 1\n{NOBODY} {NOBODY} 1"
        maps = {"uid_map": both, "gid_map": both}
    else:
        maps = {
            "setgroups": "deny",
            "uid_map": f"{NOBODY} {os.geteuid()} 1",
            "gid_map": f"{NOBODY} {os.getegid()} 1",
        }
    process = Path("/proc/self").resolve()
    wait, go = os.pipe()
    if (mapper := os.fork()) == 0:
        os.close(go)
        try:
            if os.read(wait, 1):
                for name, text in maps.items():
                    (process / name).write_text(text)
        except OSError as error:
            os._exit(error.errno or errno.EPERM)
        os._exit(0)
    try:
        linux.call("unshare", sum(_NAMESPACES.values()))
        os.write(go, b"!")
    finally:
        os.close(go)
        os.close(wait)
        failure = os.waitstatus_to_exitcode(os.waitpid(mapper, 0)[1])
    if failure:
        raise OSError(failure, f"mapping the user: {os.strerror(failure)}")


def _build_root(show: dict[str, str], disk_bytes: int) -> None:
    umask = os.umask(0o022)
    linux.call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    # Opened first, because the stage may cover some of them.
    show = show | {device: device for device in _DEVICES}
    sources = {path: os.open(source, os.O_PATH) for path, source in show.items()}
    _mount("tmpfs", _STAGE, "mode=755")
    os.chdir(_STAGE)

    writable = [*WORK_FOLDERS, "dev/shm"]
    for folder in writable:
        _mount("tmpfs", Path(folder), f"mode=1777,size={disk_bytes},nr_inodes={MAX_FILES}")
    _mount("mqueue", Path("dev/mqueue"))
    _mount("proc", Path("proc"))
    for path, descriptor in sources.items():
        _bind(Path(f"/proc/self/fd/{descriptor}"), Path(path).relative_to("/"))
        os.close(descriptor)
    Path("etc").mkdir(exist_ok=True)
    for name, text in _FILES.items():
        Path(name).write_text(text)
    for name, target in _LINKS.items():
        Path(name).symlink_to(target)

    # A user namespace of its own would give code capabilities, and mounts that no scrub sees.
    Path("proc/sys/user/max_user_namespaces").write_text("0")
    for control in map(Path, ("proc/sys", "proc/sysrq-trigger", "proc/irq", "proc/bus")):
        if control.exists():
            _bind(control, control)

    linux.call("pivot_root", ".", ".")
    linux.call("umount2", ".", _DETACH)
    os.chdir("/")
    _make_read_only(but={f"/{folder}" for folder in (*writable, "dev/mqueue", "proc")})
    os.umask(umask)


def _mount(filesystem: str, target: Path, options: str | None = None) -> None:
    target.mkdir(parents=True, exist_ok=True)
    flags = _NOSUID | _NODEV | (0 if filesystem == "tmpfs" else _NOEXEC)
    linux.call("mount", filesystem, str(target), filesystem, flags, options)


def _bind(source: Path, target: Path) -> None:
    if target.parts[0] in WORK_FOLDERS and len(target.parts) > 2:
        # An interpreter installed under /tmp, say. The folders that lead to it get a mount of
        # their own, so that code can neither move them nor leave anything in them.
        top = Path(*target.parts[:2])
        if not top.exists():
            _mount("tmpfs", top, "mode=755")
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.mkdir(exist_ok=True)
    elif not target.exists():
        target.touch()
    linux.call("mount", str(source), str(target), None, _BIND | _RECURSIVE, None)


def _make_read_only(but: set[str]) -> None:
    for path, _ in linux.mounts():
        if path not in but:
            # The kernel refuses a remount that would lift a restriction of the host's.
            kept = os.statvfs(path).f_flag & (_NODEV | _NOEXEC)
            linux.call("mount", None, path, None, _REMOUNT | _BIND | _RDONLY | _NOSUID | kept, None)


def _raise_loopback() -> None:
    set_flags, up = 0x8914, 1
    handle = socket(AF_INET, SOCK_DGRAM)
    fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))
    handle.close()


def _drop_privileges(leave_root: bool) -> None:
    if leave_root:
        os.setgroups([])
        os.setresgid(NOBODY, NOBODY, NOBODY)
        os.setresuid(NOBODY, NOBODY, NOBODY)
    version_3, no_capabilities = 0x20080522, bytes(24)
    linux.call("capset", struct.pack("Ii", version_3, 0), no_capabilities)
    linux.prctl(linux.Option.SET_NO_NEW_PRIVS, 1)
    seccomp.install_filter()
