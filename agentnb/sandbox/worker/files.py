"""The workspace as entries of a snapshot, and back."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from .chunks import Chunks
from .wire import Message, Refused, reason

# A file's times are coarse, so one that changed this recently could change again and look the same.
SETTLED_NS = 50_000_000


class WorkspaceFull(Exception):
    pass


class Files:
    def __init__(self, workspace: str, chunks: Chunks, limit: int) -> None:
        self._workspace = workspace
        self._chunks = chunks
        self._limit = limit
        self._contents: dict[tuple[int, ...], list[str]] = {}
        self._shared: set[str] = set()

    def save(self, lost: dict[str, str]) -> list[Message]:
        found = dict(self._walk(lost))
        if sum(status.st_size for status in found.values() if stat.S_ISREG(status.st_mode)) > self._limit:
            raise WorkspaceFull
        entries, earlier, self._contents = [], self._contents, {}
        self._shared &= found.keys()
        for name, status in found.items():
            try:
                described = self._describe(name, status, earlier)
                entries.append({"names": [name], "is_shared": name in self._shared, **described})
            except (OSError, Refused) as error:
                lost[name] = reason(error)
        return entries

    def load(self, entry: Message, *, shared: bool) -> None:
        path = os.path.join(self._workspace, name := entry["names"][0])
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if entry["kind"] == "folder":
            os.makedirs(path, exist_ok=True)
            if shared:
                self._remove_earlier_copy(name)
            return
        if entry["is_shared"]:
            self._shared.add(name)
        with suppress(FileNotFoundError):
            os.unlink(path)
        if entry["kind"] == "link":
            os.symlink(entry["target"], path)
            return
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry["mode"]), "wb") as file:
            file.writelines(self._chunks.get(entry["runs"][0]))
        os.chmod(path, entry["mode"])
        if entry["modified_ns"]:
            os.utime(path, ns=(entry["modified_ns"],) * 2)

    def _remove_earlier_copy(self, folder: str) -> None:
        """Or the files that the user has deleted since would stay. What the code added to the folder does stay."""
        for name in self._shared:
            # A part that starts with a dot leads out of the folder, or is a dot-file, which a folder never brings.
            if not any(part.startswith(".") for part in os.path.relpath(name, folder).split("/")):
                with suppress(OSError):
                    os.unlink(os.path.join(self._workspace, name))

    def _walk(self, lost: dict[str, str]) -> Iterator[tuple[str, os.stat_result]]:
        folders = [""]
        while folders:
            folder = folders.pop()
            try:
                children = sorted(os.scandir(os.path.join(self._workspace, folder)), key=lambda child: child.name)
                for child in children:
                    with suppress(FileNotFoundError):
                        yield folder + child.name, child.stat(follow_symlinks=False)
                        if child.is_dir(follow_symlinks=False):
                            folders.append(f"{folder}{child.name}/")
            except OSError as error:
                lost[folder or "./"] = reason(error)

    def _describe(self, name: str, status: os.stat_result, earlier: dict[tuple[int, ...], list[str]]) -> Message:
        path = os.path.join(self._workspace, name)
        if stat.S_ISDIR(status.st_mode):
            return {"kind": "folder"}
        if stat.S_ISLNK(status.st_mode):
            target = os.readlink(path)
            if target.startswith(self._workspace + "/"):  # the next workspace may lie elsewhere
                target = os.path.relpath(target, os.path.dirname(path))
            return {"kind": "link", "target": target}
        if not stat.S_ISREG(status.st_mode):
            raise Refused("it is not a file, a folder or a link")
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        settled = time.time_ns() - status.st_ctime_ns > SETTLED_NS
        content = earlier[version] if version in earlier else self._store(path)
        if settled:
            self._contents[version] = content
        return {"kind": "file", "runs": [content], "mode": status.st_mode & 0o777, "modified_ns": status.st_mtime_ns}

    def _store(self, path: str) -> list[str]:
        with open(path, "rb") as file:
            pieces = iter(lambda: file.read(self._chunks.size), b"")
            return [digest for piece in pieces for digest in self._chunks.put(piece)]
