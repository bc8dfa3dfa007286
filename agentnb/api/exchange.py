"""Importing and exporting sessions."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from agentnb.api.session import Session
from agentnb.errors import UsageError
from agentnb.formats import transcripts
from agentnb.formats.batch import Batch
from agentnb.formats.conversation import Conversation, Notes
from agentnb.formats.json_files import Refused, reading
from agentnb.formats.placement import Placement
from agentnb.store.store import Store
from agentnb.views.words import plural

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
BATCH_BYTES = 8_000_000  # of files, between commits
MAX_LISTED = 10

Progress = Callable[[Sequence[Path]], Iterable[Path]]


class Imported(list[Session]):
    """The sessions of what was imported, whether they are new or not. Sub-agents are their runs' `children`.

    added: how many events are new.
    skipped: what was passed over, with counts.
    lacking: what the source did not record, and so is null.
    failed: for a folder, why each file that was left out was.
    """

    def __init__(self, sessions: Iterable[Session], added: int, notes: Notes, failed: Sequence[str]) -> None:
        super().__init__(sessions)
        self.added, self.skipped, self.lacking = added, dict(notes.skipped), sorted(notes.lacking)
        self.failed = list(failed)

    def __repr__(self) -> str:
        names = listed([session.name or session.id for session in self[:MAX_LISTED]], len(self))
        lines = [f"Imported {plural(len(self), 'session')}, with {plural(self.added, 'new event')}: {names}."]
        if self.lacking:
            lines.append(f"The source lacks: {', '.join(self.lacking)}.")
        if self.skipped:
            counts = [f"{what} ({count:,})" for what, count in self.skipped.items()]
            lines.append(f"Skipped {sum(self.skipped.values()):,}: {listed(counts, len(counts))}.")
        if self.failed:
            lines += [f"Left out {plural(len(self.failed), 'file')}:", *self.failed[:MAX_LISTED]]
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def listed(words: Sequence[str], total: int) -> str:
    return ", ".join(words[:MAX_LISTED]) + (f" and {total - MAX_LISTED:,} more" if total > MAX_LISTED else "")


def progress_bar(files: Sequence[Path]) -> Iterable[Path]:
    from tqdm import tqdm

    return tqdm(files, "Importing", unit=" files", delay=0.5, leave=False)


def import_(store: Store, path: str | os.PathLike[str], progress: Progress = progress_bar) -> Imported:
    path = Path(path).expanduser()
    importer, failed = Importer(store), []
    if path.is_dir():
        for file in progress(files_in(path)):
            try:
                importer.take(file)
            except Refused as refusal:
                failed.append(str(refusal))
    elif path.is_file():
        importer.take(path)
    else:
        raise Refused(path, "there is no such file or folder")
    importer.commit()
    if not importer.session_ids:
        nothing = "it holds no Claude Code transcript, no list of messages and no agentnb export"
        raise UsageError("\n".join(failed[:MAX_LISTED])) if failed else Refused(path, nothing)
    if failed:
        warnings.warn(f"Left out {plural(len(failed), 'file')}. {failed[0]}", stacklevel=3)
    sessions = (Session(store.location, session_id=session_id) for session_id in importer.session_ids)
    return Imported(sessions, importer.added, importer.notes, failed)


def files_in(folder: Path) -> list[Path]:
    """Sub-agents' files come last, after the transcripts that may have taken them in."""
    files = (
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in JSON_SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and file.is_file()
    )
    return sorted(files, key=lambda file: (file.name.startswith("agent-"), file))


class Importer:
    """Reads each file to its end before any of it is written, and writes several files in one commit."""

    def __init__(self, store: Store) -> None:
        self.session_ids: dict[str, None] = {}
        self.notes = Notes()
        self.added = 0
        self._store = store
        self._taken: set[Path] = set()
        self._waiting: list[Conversation] = []
        self._waiting_bytes = 0

    def take(self, file: Path) -> None:
        if file in self._taken:
            return
        notes, others = Notes(), set[Path]()
        try:
            conversations = transcripts.read(file, notes, others)
        finally:
            self._taken |= others
        if not conversations:
            self.notes.skipped["file without messages"] += 1
            return
        self.notes.add(notes)
        self._waiting += conversations
        with reading(file):
            self._waiting_bytes += sum(read.stat().st_size for read in (file, *others))
        if self._waiting_bytes > BATCH_BYTES:
            self.commit()

    def commit(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        with self._store.db.transaction():
            placement = Placement(self._store, batch := Batch(self._store))
            self.session_ids |= dict.fromkeys(placement.place(conversation) for conversation in waiting)
            batch.write()
        self.added += len(batch.events)
