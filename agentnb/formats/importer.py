"""From files of any format to the log."""

from pathlib import Path

from agentnb.errors import UsageError
from agentnb.formats import claude_code, message_lists
from agentnb.formats.batch import Batch
from agentnb.formats.bundle import Bundle
from agentnb.formats.conversation import Conversation, Malformed, Notes
from agentnb.formats.json_files import Refused, reading, records_of
from agentnb.formats.placement import Placement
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
        notes, others = Notes(), set[Path]()
        try:
            conversations = conversations_in(file, notes, others)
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

    def take_log(self, file: Path) -> Bundle:
        from agentnb.formats import log_file, merging

        if is_log_of(self._store, file):
            raise Refused(file, "it is this log itself")
        self.commit()
        with log_file.opened(file) as (bundle, blobs):
            try:
                added, cargo = merging.merge(self._store, bundle, blobs)
            except (Malformed, UsageError) as error:
                raise Refused(file, str(error).rstrip(".")) from None
        self.added += added
        self.notes.lacking.update(cargo.left_out)
        self.session_ids |= dict.fromkeys(bundle.chosen)
        return bundle

    def commit(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        with self._store.db.transaction():
            placement = Placement(self._store, batch := Batch(self._store), waiting)
            self.session_ids |= dict.fromkeys(placement.place(conversation) for conversation in waiting)
            batch.write()
        self.added += len(batch.events)


def conversations_in(path: Path, notes: Notes, taken: set[Path]) -> list[Conversation]:
    """Any other files that it has to read are added to `taken`."""
    records = records_of(path, notes)
    if len(records) == 1 and isinstance(whole := records[0].value, list) and any(map(claude_code.is_line, whole)):
        records = [records[0]._replace(value=line) for line in whole]
    if any(claude_code.is_line(record.value) for record in records):
        return claude_code.read(records, notes, taken)
    return message_lists.read(records, notes)
