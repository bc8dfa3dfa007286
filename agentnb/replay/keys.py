"""`session.run(key=…)`. A session's keys count in the order in which they were first used."""

from functools import cache

from agentnb.harness.run import Run
from agentnb.messages import Json
from agentnb.replay import entries, names
from agentnb.replay.commands import Command
from agentnb.replay.memo import Answer, Call, Entry, Memo, memo_of
from agentnb.store.sessions import Point, new_id
from agentnb.store.store import Store


class Keys:
    """The entry of each key that still counts. Answering a key anew takes out those after it."""

    def __init__(self, memo: Memo, notebook: str) -> None:
        self._memo, self._notebook = memo, notebook
        self._history: list[str] = []
        self._read = 0
        self._entries: dict[str, str | None] = {}

    def entries(self) -> dict[str, str | None]:
        if self._history is not (history := self._memo.history[self._notebook]):  # the memo has been read afresh
            self._history, self._read, self._entries = history, 0, {}
        for answer in (self._memo.answers[id] for id in history[self._read :]):
            while answer.source in self._entries:
                self._entries.popitem()
            self._entries[answer.source] = answer.calls[0].entry
        self._read = len(history)
        return self._entries


keys_of = cache(Keys)


def still_leads_there(memo: Memo, line: dict[str, str | None], entry: Entry, end: Point) -> bool:
    """Whether the session's history, with the keys before this one, still comes to the entry's start."""
    start = entry.start
    if not names.leads_to(memo.store.sessions, start, end):
        for earlier in filter(None, (memo.entries.get(id or "") for id in reversed(line.values()))):
            start = earlier.start if earlier.end == start else start
    return names.leads_to(memo.store.sessions, start, end)


def can_go_on(run: Run | None) -> bool:
    return run is not None and run.status != "completed" and run.reason not in ("approval", "superseded")


def play(store: Store, name: str, key: str, command: Command) -> Run | None:
    """Replay, resume or run a prompt, from where its key last started. A new key starts at the session's end."""
    memo, notebook = memo_of(store), f"keys:{name}"
    line = keys_of(memo, notebook).entries()
    had = memo.entries.get(line.get(key) or "")
    end = store.sessions.canonical(store.sessions.head(store.sessions.open(name)))
    had = had if had and still_leads_there(memo, line, had, end) else None
    start = had.start if had else end

    def records(entry: Entry) -> list[Json]:
        answer = Answer(new_id("answer"), notebook, None, key, False, (Call("work", entry=entry.id),))
        return [answer.record(0, entry.session_id)]

    def prepare(point: Point) -> str:
        return names.stand_at(store, name, point)

    def is_built_on(entry: Entry) -> bool:
        return entry == had and any(later.id in line.values() for later in memo.from_(entry.end))

    match = entries.recall(memo, command, [*filter(None, [had]), *memo.from_(start)])
    if isinstance(match, entries.Miss):
        entry = entries.perform(memo, command, name, start, start, entries.Caller(prepare, records))
    elif command.resume and can_go_on(match.run) and not is_built_on(match.entry):
        entry = entries.extend(memo, match.entry, command.resume(match.entry.end), entries.Caller(prepare, records))
    else:
        if match.entry != had:
            with store.db.transaction():
                prepare(match.entry.end)
                memo.add(*records(match.entry))
        return match.replay()
    return entries.run_of(store, entry)
