"""How much memory a confined sandbox holds in all. Without a cgroup, nothing else counts it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ptc_runtime.linux import read_table

_SIZE = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)
_PRIVATE_SHARE = re.compile(rb"^(?:Pss_Anon|SwapPss):\s+(\d+)", re.MULTILINE)
_HAS_SHARED = re.compile(rb"^Pss_Shmem:\s+[1-9]", re.MULTILINE)
_SHARED_MAP_SHARE = re.compile(rb" /dev/zero \(deleted\)\n(?:.*\n)*?Pss:\s+(\d+)")


def exceeds(limit: int, folders: Sequence[Path]) -> bool:
    """Whether all processes but the supervisor, and all files in memory, hold more than `limit`."""
    processes = [str(path) for path in Path("/proc").glob("[0-9]*") if path.name != "1"]
    files = _in_folders(folders) + _in_memory_files(processes)
    room = limit - files - _in_system_v_segments()
    return sum(map(_size, processes)) > room and sum(map(_share, processes)) > room


def _size(process: str) -> int:
    """Quick to find, but a page that forks share counts for each of them."""
    return _sum(_SIZE, read_table(f"{process}/status"))


def _share(process: str) -> int:
    """A process's own pages, and its part of those that it shares."""
    totals = read_table(f"{process}/smaps_rollup")
    if b"Pss_Anon" not in totals:  # It has hidden them, or the kernel is older than 5.3.
        return _size(process)
    maps = read_table(f"{process}/smaps") if _HAS_SHARED.search(totals) else b""
    return _sum(_PRIVATE_SHARE, totals) + _sum(_SHARED_MAP_SHARE, maps)


def _in_folders(folders: Sequence[Path]) -> int:
    return sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in map(os.statvfs, folders))


def _in_system_v_segments() -> int:
    rows = read_table("/proc/sysvipc/shm").splitlines()[1:]
    return sum(int(size) for row in rows for size in row.split()[-2:])  # Resident and swapped.


def _in_memory_files(processes: Sequence[str]) -> int:
    sizes = {}
    for process in processes:
        with suppress(OSError):
            for descriptor in Path(process, "fd").iterdir():
                if descriptor.readlink().name.startswith("memfd:"):
                    status = descriptor.stat()
                    sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _sum(kibibytes: re.Pattern[bytes], table: bytes) -> int:
    return sum(map(int, kibibytes.findall(table))) << 10
