"""Brings files of any format into the log."""

from pathlib import Path

from agentnb.errors import UsageError
from agentnb.formats.batch import Batch
from agentnb.formats.bundle import Bundle
from agentnb.formats.deduplication import Deduplicator
from agentnb.formats.readers.conversation import Conversation, Malformed, Notes, Score
from agentnb.formats.readers.json_files import IN_MEMORY, Refused, reading, record_of
from agentnb.formats.readers.registry import conversations_in, conversations_of
from agentnb.messages import Json
from agentnb.store.store import Store

SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".eval", ".duckdb")
BATCH_BYTES = 8_000_000  # of files, between commits


def files_in(folder: Path) -> list[Path]:
    """List the files to import. Sub-agents' come last, after the transcripts that may have taken them in."""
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
        self.scores: dict[str, Json] = {}  # by session, with whose they are and on what task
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
        self.notes.add(notes)
        self._waiting += conversations
        with reading(file):
            self._waiting_bytes += sum(read.stat().st_size for read in (file, *notes.other_files))
        if self._waiting_bytes > BATCH_BYTES:
            self.commit()

    def take_object(self, value: object) -> None:
        self._waiting += conversations_of(IN_MEMORY, [record_of(value)], self.notes)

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
            placed = [deduplicator.place(conversation) for conversation in waiting]
            batch.write()
        self.added += len(batch.events)
        for session_id, conversation in zip(placed, waiting, strict=True):
            self.session_ids[session_id] = None
            if scores := {item.name: item.value for item in conversation.items if isinstance(item, Score)}:
                self.scores[session_id] = row_of(conversation, scores)


def row_of(conversation: Conversation, scores: dict[str, float]) -> Json:
    """Make a row for `compare`. A source that names no agent or task gets its file's name, or its session's."""
    given = {name: value for name, value in conversation.trial.items() if isinstance(value, str | int)}
    defaults = {"agent": conversation.source, "task": conversation.name, "trial": 0}
    about = defaults | given | {"score": scores.get("score", next(iter(scores.values())))}
    return about | {name: value for name, value in scores.items() if name not in about}
