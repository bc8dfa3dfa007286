"""Going on with a cell's run from a button. No cell is executed: the cell's own entry takes the new end."""

from dataclasses import replace

from agentnb.harness.run import Run
from agentnb.replay import entries
from agentnb.replay.commands import Command, last_run
from agentnb.replay.names import Names, end_of
from agentnb.replay.reading import Reading
from agentnb.replay.records import Answered, Entry, MemoRecord
from agentnb.store.sessions import Point, new_id


class Continuation:
    """It is bound to the end that was shown."""

    def __init__(self, names: Names, reading: Reading, entry: Entry) -> None:
        self._names, self._reading, self._name = names, reading, entry.session
        self._memo, self._store = reading.memo, reading.memo.store
        self._entry_id, self._end = entry.id, entry.end

    def is_open(self) -> bool:
        """Whether the session still stands there."""
        entry = self._memo.refresh().entries.get(self._entry_id)
        if not entry or entry.end != self._end:
            return False
        if self._names.moves(self._name, self._reading):
            return end_of(self._store.sessions, self._name) == self._end
        return not self._memo.from_(self._end)

    def go_on(self, command: Command) -> Run:
        entry = replace(self._memo.entries[self._entry_id], session=self._name)
        caller = entries.Caller(self._prepare, self._records, self._reading.written(self._name))
        try:
            # The call may have been decided by a cell that has left the page, and is never made twice.
            if command.decisions and isinstance(
                match := entries.recall(self._memo, command, self._memo.from_(self._end)), entries.Match
            ):
                later = match.entry
                entry = replace(
                    entry, id=new_id("entry"), session_id=later.session_id, end=later.end, state=later.state
                )
                entry = replace(entry, reads=entry.reads | later.reads, left=entry.left | later.left)
                with self._store.transaction():
                    self._prepare(entry.end)
                    self._memo.add(entry, *self._records(entry))
            else:
                entries.extend(self._memo, entry, command.prepare(self._end), caller)
        finally:
            self._end = self._memo.entries[self._entry_id].end
        run = last_run(self._store, self._end)
        assert run
        return run

    def _prepare(self, point: Point) -> str:
        return self._names.prepare(self._name, point, self._reading)

    def _records(self, entry: Entry) -> list[MemoRecord]:
        """If the run goes on in a fork, as in a copy of its notebook, the cell gets an entry of its own."""
        former, self._entry_id = self._entry_id, entry.id
        if former == entry.id:
            return []
        records = self._names.records_of(entry, self._name, self._reading)
        for answer in self._memo.among(self._memo.by_entry.get(former)):
            if answer.notebook == self._reading.notebook.id:
                calls = tuple(call._replace(entry=entry.id) if call.entry == former else call for call in answer.calls)
                return [Answered(answer._replace(id=new_id("answer"), calls=calls), entry.session_id), *records]
        return records
