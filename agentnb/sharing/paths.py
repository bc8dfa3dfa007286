"""Offers a file or a folder."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import xxhash

from agentnb.blobs import CHUNK_SIZE, Blobs
from agentnb.errors import UsageError
from agentnb.sandbox.parcel import Parcel
from agentnb.sharing.attachments import file_attachments
from agentnb.sharing.file_summaries import peek
from agentnb.sharing.fingerprints import fingerprint
from agentnb.sharing.folders import contents
from agentnb.sharing.keys import refuse_keys
from agentnb.sharing.locations import composed, find, is_in_log, workspace_name
from agentnb.sharing.offer import Offer
from agentnb.sharing.wording import lines_within, one_line, some
from agentnb.words import plural, size

LARGEST_COPY = 100_000_000  # a larger file is read in place
MOST_FILES = 10_000
MOST_BYTES = 1_000_000_000  # of the copies from one folder


@dataclass(frozen=True)
class File:
    name: str  # in the workspace
    path: Path
    size: int

    @property
    def in_place(self) -> bool:
        return self.size > LARGEST_COPY

    def chunks(self) -> Iterator[bytes]:
        with _reading(self.name), self.path.open("rb") as file:
            while chunk := file.read(CHUNK_SIZE):
                yield chunk

    def digest(self) -> str:
        hasher = xxhash.xxh3_128()
        if self.in_place:  # reading all of it at each replay could take minutes
            status = self.path.stat()
            hasher.update(f"{status.st_size} {status.st_mtime_ns}".encode() + next(self.chunks()))
        else:
            for chunk in self.chunks():
                hasher.update(chunk)
        return hasher.hexdigest()


def offer(path: str | os.PathLike[str], folder: str | os.PathLike[str]) -> Offer:
    typed, folder = os.fspath(path), Path(folder).resolve()
    found = find(typed, folder) if typed else None
    if found is None:
        raise UsageError(f"Cannot share {typed!r}: there is no such file or folder in {folder}.")
    name, real = workspace_name(found, folder), found.resolve()
    if is_in_log(real, folder):
        raise UsageError(f"Cannot share {name}: it belongs to a log. Share the result of a query on the log instead.")
    if not (real.is_dir() or real.is_file()):
        raise UsageError(f"Cannot share {name}: it is neither a regular file nor a folder.")
    with _reading(name):
        return _offer_folder(name, real) if real.is_dir() else _offer_file(File(name, real, real.stat().st_size))


def _offer_file(file: File) -> Offer:
    caption = f"file, {_size(file)}"
    return Offer(
        kind="path",
        name=file.name,
        fingerprint=fingerprint([file.name, file.digest()]),
        caption=caption,
        pack=lambda blobs: _pack([file], blobs),
        summarize=lambda: "\n".join([caption, *peek(file.path)]),
        attachments=lambda: file_attachments(file.path),
    )


def _offer_folder(name: str, root: Path) -> Offer:
    files, left_out = _gather(name, root)
    caption = f"folder, {plural(len(files), 'file')}, {size(sum(file.size for file in files))}"
    if in_place := sum(file.in_place for file in files):
        caption += f"; {in_place:,} read in place"
    if left_out:
        caption += "; left out " + ", ".join(plural(number, what) for what, number in sorted(left_out.items()))
    return Offer(
        kind="path",
        name=name,
        fingerprint=fingerprint({file.name: file.digest() for file in files}),
        caption=caption,
        pack=lambda blobs: _pack(files, blobs, folder=name),
        summarize=lambda: "\n".join([caption, *_listing(files)]),
        attachments=list,
    )


def _gather(name: str, root: Path) -> tuple[list[File], Counter[str]]:
    """Checks the limits before a byte is read."""
    files: dict[str, File] = {}
    left_out: Counter[str] = Counter()
    copied = 0
    for path, reason in contents(root):
        if reason:
            left_out[reason] += 1
            continue
        place = str(PurePosixPath(name, composed(path.relative_to(root).as_posix())))
        if place in files:
            raise UsageError(f"Cannot share {name}: two files are named {place}, with differently encoded accents.")
        files[place] = file = File(place, path, path.stat().st_size)
        copied += 0 if file.in_place else file.size
        if len(files) > MOST_FILES or copied > MOST_BYTES:
            limit = plural(MOST_FILES, "file") if len(files) > MOST_FILES else f"{size(MOST_BYTES)} to copy"
            raise UsageError(f"Cannot share {name}: it has more than {limit}. Share the parts that the agent needs.")
    return [files[place] for place in sorted(files)], left_out


def _pack(files: list[File], blobs: Blobs, folder: str = "") -> Parcel:
    copies = [file for file in files if not file.in_place]
    for file in copies:
        refuse_keys(file.name, file.chunks())
    return Parcel(
        files={file.name: [blobs.put(chunk) for chunk in file.chunks()] for file in copies},
        in_place={file.name: str(file.path.resolve()) for file in files if file.in_place},
        folder=folder,
    )


def _listing(files: list[File]) -> list[str]:
    shallow_first = sorted(files, key=lambda file: file.name.count("/"))
    lines = lines_within((f"  {one_line(file.name, 200)} ({_size(file)})" for file in shallow_first[:50]), 2500)
    if rest := [PurePosixPath(file.name) for file in shallow_first[len(lines) :]]:
        groups = Counter(f"{path.parent}/*{path.suffix}" for path in rest).most_common()
        lines.append(f"  … and {len(rest):,} more: {some([f'{number:,} {group}' for group, number in groups], 15)}")
    return lines


def _size(file: File) -> str:
    return size(file.size) + (", read in place" if file.in_place else "")


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot share {name}: {error.strerror}.") from error
