"""Files that may have been written through a mapping, which leaves their times as they were."""

import mmap
import os
import sys
import weakref
from contextlib import suppress
from typing import Any

TMPFS = 0x01021994

_open: "weakref.WeakKeyDictionary[mmap.mmap, int]" = weakref.WeakKeyDictionary()
_recent: set[int] = set()


class Mapping(mmap.mmap):
    is_of_a_file = False

    def __new__(cls, fileno: int, *arguments: Any, **keywords: Any) -> "Mapping":
        mapping = super().__new__(cls, fileno, *arguments, **keywords)
        if fileno != -1:
            mapping.is_of_a_file = True
            with memoryview(mapping) as view:
                if not view.readonly:
                    _open[mapping] = inode = os.fstat(fileno).st_ino
                    _recent.add(inode)
        return mapping


def watch() -> None:
    mmap.mmap = Mapping  # type: ignore[misc]


def mapped_by_python() -> set[int]:
    """Return the inodes that have been mapped for writing at any time since this was last asked."""
    inodes = set(_recent)
    _recent.intersection_update(inode for mapping, inode in list(_open.items()) if not mapping.closed)
    return inodes


def mapped_now() -> set[int]:
    """Return the inodes that Linux says are mapped for writing, by native code too."""
    with suppress(FileNotFoundError), open("/proc/self/maps", "rb") as maps:
        return {int(line.split()[4]) for line in maps if b" rw-s " in line}
    return set()


def hides_mapped_writes(folder: str) -> bool:
    """Whether not even the first write to a mapping changes a file's times there."""
    import ctypes  # which would slow the start of every box

    facts = (ctypes.c_long * 32)()
    return sys.platform == "linux" and ctypes.CDLL(None).statfs(os.fsencode(folder), facts) == 0 and facts[0] == TMPFS
