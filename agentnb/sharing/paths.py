"""Offers a file or a folder."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from agentnb.errors import UsageError
from agentnb.messages import Json
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.sharing.attachments import file_attachments
from agentnb.sharing.databases.copies import owner_of
from agentnb.sharing.databases.engine import Unreadable
from agentnb.sharing.file_summaries import database_details, peek
from agentnb.sharing.files import LARGEST_COPY, File, file_at
from agentnb.sharing.fingerprints import fingerprint
from agentnb.sharing.folders import contents
from agentnb.sharing.keys import refuse_key
from agentnb.sharing.locations import composed, find, is_in_log, is_vault_secret, workspace_name
from agentnb.sharing.offer import Offer
from agentnb.sharing.wording import lines_within, one_line, some
from agentnb.support.blobs import Blobs
from agentnb.support.lock_safe import Reader
from agentnb.support.words import plural, size

MOST_FILES = 10_000
MOST_BYTES = 1_000_000_000  # of the copies from one folder
LOG_TABLES = frozenset({"agentnb", "events", "sessions"})

Files = dict[str, File]  # by name in the workspace


def offer(path: str | os.PathLike[str], folder: str | os.PathLike[str]) -> Offer:
    typed, folder = os.fspath(path), Path(folder).resolve()
    found = find(typed, folder) if typed else None
    if found is None:
        raise UsageError(f"Cannot share {typed!r}: there is no such file or folder in {folder}.")
    name, real = workspace_name(found, folder), found.resolve()
    if is_in_log(real, folder):
        raise UsageError(f"Cannot share {name}: it belongs to a log. Share the result of a query on the log instead.")
    if is_vault_secret(real):
        raise UsageError(f"Cannot share {name}: it is a secret of the vault. Grant its credential instead.")
    if not (real.is_dir() or real.is_file()):
        raise UsageError(f"Cannot share {name}: it is neither a regular file nor a folder.")
    with _reading(name), Reader() as reader:
        if owner := owner_of(real, reader):
            raise UsageError(f"Cannot share {name}: it is a part of {owner.name}. Share that, and all its rows go.")
        return _offer_folder(name, real, reader) if real.is_dir() else _offer_file(name, file_at(real, reader), reader)


def _offer_file(name: str, file: File, reader: Reader) -> Offer:
    caption = f"{file.kind}, {_size(file)}"

    def summarize() -> str:
        with _reading(name), Reader() as reader:
            details = reader.call(peek, file.path) if file.tables is None else database_details(file.tables)
        return "\n".join([caption, *details])

    def attachments() -> list[Json]:
        with _reading(name), Reader() as reader:
            return reader.call(file_attachments, file.path) if file.tables is None else []

    return Offer(
        kind="path",
        name=name,
        fingerprint=fingerprint([name, file.digest(reader)]),
        describe=lambda: caption,
        pack=lambda blobs: _pack({name: file}, blobs),
        summarize=summarize,
        attachments=attachments,
    )


def _offer_folder(name: str, root: Path, reader: Reader) -> Offer:
    paths, left_out = _gather(name, root, reader)
    files: Files = {}
    digests = {}
    for place, path in sorted(paths.items()):
        with _reading(place):
            file = file_at(path, reader)
            if LOG_TABLES.issubset(table.name for table in file.tables or ()):  # an export, or a copy of a log
                left_out["log file"] += 1
            else:
                files[place], digests[place] = file, file.digest(reader)
    caption = f"folder, {plural(len(files), 'file')}, {size(sum(file.size for file in files.values()))}"
    if in_place := sum(file.in_place for file in files.values()):
        caption += f"; {in_place:,} read in place"
    if left_out:
        caption += "; left out " + ", ".join(plural(number, what) for what, number in sorted(left_out.items()))
    return Offer(
        kind="path",
        name=name,
        fingerprint=fingerprint(digests),
        describe=lambda: caption,
        pack=lambda blobs: _pack(files, blobs, folder=name),
        summarize=lambda: "\n".join([caption, *_listing(files)]),
        attachments=list,
    )


def _gather(name: str, root: Path, reader: Reader) -> tuple[dict[str, Path], Counter[str]]:
    """Find each file, and count what is left out. The limits are checked before any content is read."""
    paths: dict[str, Path] = {}
    left_out: Counter[str] = Counter()
    copied = 0
    for path, reason in contents(root, is_skipped=lambda path: bool(owner_of(path, reader))):
        if name == "." and path.parent == root and path.suffix == ".ipynb":
            reason = reason or "notebook"  # the one that is running changes at each save, so no cell would replay
        if reason:
            left_out[reason] += 1
            continue
        place = str(PurePosixPath(name, composed(path.relative_to(root).as_posix())))
        if place in paths:
            raise UsageError(f"Cannot share {name}: two files are named {place}, with differently encoded accents.")
        paths[place], length = path.resolve() if path.is_symlink() else path, path.stat().st_size
        copied += 0 if length > LARGEST_COPY else length
        if len(paths) > MOST_FILES or copied > MOST_BYTES:
            limit = plural(MOST_FILES, "file") if len(paths) > MOST_FILES else f"{size(MOST_BYTES)} to copy"
            raise UsageError(f"Cannot share {name}: it has more than {limit}. Share the parts that the agent needs.")
    return paths, left_out


def _pack(files: Files, blobs: Blobs, folder: str = "") -> ShareManifest:
    manifest = ShareManifest(folder=folder)
    with Reader() as reader:
        for name, file in files.items():
            with _reading(name):
                refuse_key(name, file.key_in(reader))
        for name, file in files.items():
            with _reading(name):
                if file.in_place:
                    manifest.in_place[name] = str(file.path.resolve())
                else:
                    manifest.files[name] = file.store(blobs, reader)
    return manifest


def _listing(files: Files) -> list[str]:
    shallow_first = sorted(files, key=lambda name: name.count("/"))
    lines = lines_within((f"  {one_line(name, 200)} ({_size(files[name])})" for name in shallow_first[:50]), 2500)
    if rest := [PurePosixPath(name) for name in shallow_first[len(lines) :]]:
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
    except Unreadable as error:
        raise UsageError(f"Cannot share {name}: no consistent copy of this database can be had: {error}.") from None
