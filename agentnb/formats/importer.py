"""From files of any format to the log."""

from pathlib import Path

from agentnb.errors import UsageError
from agentnb.formats.batch import Batch
from agentnb.formats.bundle import Bundle
from agentnb.formats.deduplication import Deduplicator
from agentnb.formats.readers.conversation import Conversation, Malformed, Notes
from agentnb.formats.readers.json_files import Refused, reading
from agentnb.formats.readers.registry import conversations_in
from agentnb.store.store import Store

SUFFIXES = (".json", ".jsonl", ".ndjson", ".duckdb")
BATCH_BYTES = 8_000_000  # of files, between commits


def files_in(folder: Path) -> list[Path]:
    """Sub-agents' files come last, after the transcripts that may have taken them in."""
    files = (
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and file.is_file()
    )
    return sorted(files, key=lambda file: (file.name.startswith("agent-"), file))


def is_log_of(store: Store, file: Path) -> bool:
    return str(file.resolve()) == store.location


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
        if file.suffix.lower() == ".duckdb":
            self.take_log(file)
            return
        notes = Notes()
        try:
            conversations = conversations_in(file, notes)
        finally:
            self._taken |= notes.other_files
        if not conversations:
            self.notes.skipped["file without messages"] += 1
            return
        self.notes.add(notes)
        self._waiting += conversations
        with reading(file):
            self._waiting_bytes += sum(read.stat().st_size for read in (file, *notes.other_files))
        if self._waiting_bytes > BATCH_BYTES:
            self.commit()

    def take_log(self, file: Path) -> Bundle:
        from agentnb.formats import merging
        from agentnb.formats.readers import log_file

        if is_log_of(self._store, file):
            raise Refused(file, "it is this log itself")
        self.commit()
        with log_file.opened(file) as (bundle, blobs):
            try:
                added, transfer = merging.merge(self._store, bundle, blobs)
            except (Malformed, UsageError) as error:
                raise Refused(file, str(error).rstrip(".")) from None
        self.added += added
        self.notes.lacking.update(transfer.left_out)
        self.session_ids |= dict.fromkeys(bundle.chosen)
        return bundle

    def commit(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        with self._store.transaction():
            deduplicator = Deduplicator(self._store, batch := Batch(self._store), waiting)
            self.session_ids |= dict.fromkeys(deduplicator.place(conversation) for conversation in waiting)
            batch.write()
        self.added += len(batch.events)
