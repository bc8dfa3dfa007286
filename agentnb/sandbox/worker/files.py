"""The workspace or the temporary folder as entries of a snapshot, and back."""

import functools
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator, Set
from contextlib import suppress
from pathlib import PurePosixPath

from . import mappings
from .chunks import Chunks
from .wire import Message, Refused, reason

# A file's times are coarse, so one that changed this recently could change again and look the same.
SETTLED_NS = 50_000_000
JOURNALS = (".wal", "-wal", "-shm", "-journal")  # DuckDB's and SQLite's
MOST_DESCRIPTORS = 4096  # Landlock hides the list of those that are open

Version = tuple[int, ...]  # the inode comes first


class Files:
    def __init__(self, root: str, chunks: Chunks, prefix: str = "", left_out: Collection[str] = ()) -> None:
        self._root = root
        self._chunks = chunks
        self._prefix = prefix  # of its entries' names
        self._left_out = set(left_out)
        self._on_the_way = {str(folder) for name in left_out for folder in PurePosixPath(name).parents}
        self._hides_mapped_writes = mappings.hides_mapped_writes(root)
        self._contents: dict[Version, list[str]] = {}
        self._shared: set[str] = set()

    def save(self, found: dict[str, os.stat_result], lost: dict[str, str]) -> list[Message]:
        entries, earlier, self._contents = [], self._contents, {}
        self._shared &= found.keys()
        first_names: dict[int, str] = {}
        mapped = functools.cache(mappings.mapped_now)
        for name, status in found.items():
            try:
                if stat.S_ISREG(status.st_mode) and status.st_ino in first_names:
                    described: Message = {"kind": "file", "target": first_names[status.st_ino]}
                else:
                    described = self._describe(name, status, earlier, mapped)
                    first_names[status.st_ino] = name
                flags = {"is_shared": name in self._shared, "is_temporary": bool(self._prefix)}
                entries.append({"names": [self._prefix + name], **flags, **described})
            except (OSError, Refused) as error:
                lost[self._prefix + name] = reason(error)
        return entries

    def distrust(self, inodes: Set[int], *, other_processes_ran: bool) -> None:
        """Have the next `save` read the files again that may have changed with no trace in their times."""
        if other_processes_ran and self._hides_mapped_writes:
            self.forget()
        elif inodes:
            self._contents = {version: run for version, run in self._contents.items() if version[0] not in inodes}

    def forget(self) -> None:
        self._contents = {}

    def load(self, entry: Message, *, shared: bool) -> None:
        path = os.path.join(self._root, name := entry["names"][0].removeprefix(self._prefix))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if entry["kind"] == "folder":
            os.makedirs(path, entry["mode"] | 0o700 if entry["modified_ns"] else 0o777, exist_ok=True)
            if shared:
                self._remove(with_journals(self._earlier_copy(name)))
            return
        if entry["is_shared"]:
            self._shared.add(name)
        with suppress(FileNotFoundError):
            os.unlink(path)
            self._remove(with_journals([name] if shared else []))
        if entry["kind"] == "link":
            os.symlink(entry["target"], path)
        elif entry["target"]:
            os.link(os.path.join(self._root, entry["target"]), path)
        else:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry["mode"]), "wb") as file:
                file.writelines(self._chunks.get(entry["runs"][0]))

    def finish(self, entry: Message) -> None:
        """Give a loaded entry its mode and time, once nothing more is written to it or into it."""
        if entry["modified_ns"]:
            path = os.path.join(self._root, entry["names"][0].removeprefix(self._prefix))
            os.chmod(path, entry["mode"])
            os.utime(path, ns=(entry["modified_ns"],) * 2)

    def has_open(self, kinds: dict[str, str]) -> bool:
        """Whether this process has a file open that a share of these entries would replace or remove."""
        names = {name for name, kind in kinds.items() if kind != "folder"}
        names.update(*(self._earlier_copy(name) for name, kind in kinds.items() if kind == "folder"))
        replaced = set()
        for name in names:
            with suppress(OSError):  # a link that replaces a link leads to the same file
                status = os.stat(os.path.join(self._root, name), follow_symlinks=kinds.get(name) != "link")
                replaced.add((status.st_dev, status.st_ino))
        for descriptor in range(MOST_DESCRIPTORS if replaced else 0):
            with suppress(OSError):
                if ((status := os.fstat(descriptor)).st_dev, status.st_ino) in replaced:
                    return True
        return False

    def _earlier_copy(self, folder: str) -> list[str]:
        """Return the files that a folder brought last time, since the user may have deleted some.

        The code's own stay.
        """
        # A part that starts with a dot leads out of the folder, or is a dot-file, which a folder never brings.
        paths = {name: os.path.relpath(name, folder).split("/") for name in self._shared}
        return [name for name, parts in paths.items() if not any(part.startswith(".") for part in parts)]

    def _remove(self, names: list[str]) -> None:
        for name in names:
            with suppress(OSError):
                os.unlink(os.path.join(self._root, name))

    def walk(self, lost: dict[str, str]) -> Iterator[tuple[str, os.stat_result]]:
        folders = [""]
        while folders:
            folder = folders.pop()
            try:
                # Oldest first, since some file systems list a folder in the order in which it was filled.
                for child in sorted(os.scandir(os.path.join(self._root, folder)), key=os.DirEntry.inode):
                    if (name := folder + child.name) in self._left_out:
                        continue
                    with suppress(FileNotFoundError):
                        if name not in self._on_the_way:
                            yield name, child.stat(follow_symlinks=False)
                        if child.is_dir(follow_symlinks=False):
                            folders.append(f"{name}/")
            except OSError as error:
                lost[self._prefix + folder or "./"] = reason(error)

    def _describe(
        self, name: str, status: os.stat_result, earlier: dict[Version, list[str]], mapped: Callable[[], set[int]]
    ) -> Message:
        path = os.path.join(self._root, name)
        attributes = {"mode": status.st_mode & 0o777, "modified_ns": status.st_mtime_ns}
        if stat.S_ISDIR(status.st_mode):
            return {"kind": "folder", **attributes}
        if stat.S_ISLNK(status.st_mode):
            target = os.readlink(path)
            if target.startswith(self._root + "/"):  # the next box's folder may lie elsewhere
                target = os.path.relpath(target, os.path.dirname(path))
            return {"kind": "link", "target": target}
        if not stat.S_ISREG(status.st_mode):
            raise Refused("it is not a file, a folder or a link")
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        is_settled = version in earlier or (
            time.time_ns() - status.st_ctime_ns > SETTLED_NS and status.st_ino not in mapped()
        )
        content = earlier[version] if version in earlier else self._store(path)
        if is_settled:
            self._contents[version] = content
        return {"kind": "file", "runs": [content], **attributes}

    def _store(self, path: str) -> list[str]:
        with open(path, "rb") as file:
            return self._chunks.put(iter(lambda: file.read(self._chunks.size), b""))


def with_journals(names: list[str]) -> list[str]:
    """Add each database's journals to the names.

    A journal that stayed would be applied to the database that takes its file's place.
    """
    return [name + ending for name in names for ending in ("", *JOURNALS)]
