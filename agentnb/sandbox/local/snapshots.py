"""How a snapshot lies in the blobs: a manifest that names pages of entries, which name chunks.

The kernel writes the manifest and the pages, and never looks inside a chunk.
"""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from agentnb.errors import SandboxError
from agentnb.support.blobs import Blobs

FORMAT = 2
ENTRIES_A_PAGE = 32  # on average
CHUNKS_FOR_OWN_PAGE = 8


class Entry(BaseModel):
    """A file, a link or a folder, the interpreter's own state, or variables that share objects."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    kind: Literal["file", "link", "folder", "interpreter", "variables"]
    names: Annotated[list[str], Field(min_length=1)]  # one path, or the variables' names
    runs: list[list[str]] = []  # a file's content, or a pickle and then its buffers, each as chunk digests
    target: str = ""  # of a link, or a file's other name
    mode: int = 0o644
    modified_ns: int = 0
    is_shared: bool = False  # the user's file, which goes when they share its folder without it
    is_temporary: bool = False  # it lies in the temporary folder, not in the workspace
    has_layout: bool = False  # its one run is the layout of its arrays, their memory, and then the pickle

    def chunks(self) -> list[str]:
        return [digest for run in self.runs for digest in run]


@dataclass(frozen=True)
class State:
    entries: list[Entry] = field(default_factory=list)
    lost: dict[str, str] = field(default_factory=dict)
    in_place: dict[str, str] = field(default_factory=dict)  # a host path that it may read -> the file's stamp
    cells: int = 0  # how many have run, which tracebacks number
    format: int = FORMAT

    def store(self, blobs: Blobs) -> str:
        pages = [[entry.model_dump(exclude_defaults=True) for entry in page] for page in paginate(self.entries)]
        digests = [blobs.put(json.dumps(page).encode()) for page in pages]
        manifest = {"format": self.format, "pages": digests, "lost": self.lost, "in_place": self.in_place}
        return blobs.put(json.dumps(manifest | ({"cells": self.cells} if self.cells else {})).encode())

    @classmethod
    def load(cls, blobs: Blobs, digest: str) -> "State":
        manifest = Manifest.load(blobs, digest)
        entries = [Entry.model_validate(entry) for page in manifest.pages for entry in json.loads(blobs.get(page))]
        return cls(entries, manifest.lost, manifest.in_place, manifest.cells, manifest.format)


class Manifest(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)

    format: int
    pages: list[str]
    lost: dict[str, str]
    in_place: dict[str, str]
    cells: int = 0

    @classmethod
    def load(cls, blobs: Blobs, digest: str) -> "Manifest":
        try:
            manifest = cls.model_validate(json.loads(blobs.get(digest)))
        except ValueError:
            raise SandboxError(f"Blob {digest[:12]} is not a snapshot.") from None
        if manifest.format > FORMAT:
            raise SandboxError(f"Snapshot {digest[:12]} was written by a newer agentnb. Upgrade to read it.")
        return manifest


def paginate(entries: list[Entry]) -> Iterator[list[Entry]]:
    """Split entries into pages, at places that the names decide, so that a change rewrites one small page."""
    page: list[Entry] = []
    for entry in entries:
        if len(entry.chunks()) >= CHUNKS_FOR_OWN_PAGE:
            yield from filter(None, [page, [entry]])
            page = []
            continue
        page.append(entry)
        if zlib.crc32(ascii(entry.names).encode()) % ENTRIES_A_PAGE == 0:
            yield page
            page = []
    if page:
        yield page


def blobs_of(blobs: Blobs, digest: str) -> set[str]:
    """Return every blob that the snapshot needs, itself included."""
    chunks = (entry.chunks() for entry in State.load(blobs, digest).entries)
    return {digest, *Manifest.load(blobs, digest).pages}.union(*chunks)
