"""Going on with a cell's run from a button. No cell is executed: the cell's own entry takes the new end."""

from dataclasses import replace

from agentnb.harness.run import Run
from agentnb.replay import entries
from agentnb.replay.commands import Command, last_run
from agentnb.replay.names import SessionNames, end_of
from agentnb.replay.reading import PageReader
from agentnb.replay.records import Answered, Entry, MemoRecord
from agentnb.store.sessions import Point, new_id


class Continuation:
    """Goes on with an entry's run, but only from the end that was shown."""

    def __init__(self, names: SessionNames, reader: PageReader, entry: Entry) -> None:
        self._names, self._reader, self._name = names, reader, entry.session
        self._memo, self._store = reader.memo, reader.memo.store
        self._entry_id, self._end = entry.id, entry.end

    def is_open(self) -> bool:
        """Whether the session still ends where it was shown."""
        entry = self._memo.refresh().entries.get(self._entry_id)
        if not entry or entry.end != self._end:
            return False
        if self._names.follows_page(self._name, self._reader):
            return end_of(self._store.sessions, self._name) == self._end
        return not self._memo.starting_at(self._end)

    def go_on(self, command: Command) -> Run:
        entry = replace(self._memo.entries[self._entry_id], session=self._name)
        hooks = entries.EntryHooks(self._session_at, self._records, self._reader.written(self._name))
        try:
            # The call may have been decided by a cell that has left the page, and is never made twice.
            decided = self._memo.starting_at(self._end) if command.decisions else ()
            match = entries.find_match(self._memo, command, decided)
            if isinstance(match, entries.Match):
                later = match.entry
                entry = replace(entry, id=new_id("entry"), session_id=later.session_id, end=later.end)
                entry = replace(entry, state=later.state, reads=entry.reads | later.reads, left=entry.left | later.left)
                with self._store.transaction():
                    self._session_at(entry.end)
                    self._memo.add(entry, *self._records(entry))
            else:
                entries.extend(self._memo, entry, command.prepare(self._end), hooks)
        finally:
            self._end = self._memo.entries[self._entry_id].end
        run = last_run(self._store, self._end)
        assert run
        return run

    def _session_at(self, point: Point) -> str:
        return self._names.session_at(self._name, point, self._reader)

    def _records(self, entry: Entry) -> list[MemoRecord]:
        """Give the cell a new answer if its run goes on in a fork, as it does in a copy of its notebook."""
        former, self._entry_id = self._entry_id, entry.id
        if former == entry.id:
            return []
        records = self._names.records_of(entry, self._name, self._reader)
        for answer in self._memo.answers_with(former):
            if answer.notebook == self._reader.notebook.id:
                calls = tuple(call._replace(entry=entry.id) if call.entry == former else call for call in answer.calls)
                return [Answered(answer._replace(id=new_id("answer"), calls=calls), entry.session_id), *records]
        return records
