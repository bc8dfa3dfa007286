"""Replay for `session.run(key=…)`. A session's keys count in the order in which they were first used."""

from agentnb.harness.run import Run
from agentnb.replay import entries, names
from agentnb.replay.commands import Command
from agentnb.replay.memo import Memo, memo_of
from agentnb.replay.records import Answer, Answered, Call, Entry, MemoRecord
from agentnb.store.sessions import Point, new_id
from agentnb.store.store import Store


class Keys:
    """For each session, the entry of each key that still counts. Answering a key anew takes out those after it."""

    def __init__(self, store: Store) -> None:
        self._folded: dict[str, tuple[list[str], int, dict[str, str | None]]] = {}  # a history, and how far it is read

    def entries(self, memo: Memo, notebook: str) -> dict[str, str | None]:
        history, read, entries = self._folded.get(notebook) or ([], 0, {})
        if history is not memo.history[notebook]:  # the memo has been read afresh
            history, read, entries = memo.history[notebook], 0, {}
        for answer in (memo.answers[id] for id in history[read:]):
            while answer.source in entries:
                entries.popitem()
            entries[answer.source] = answer.calls[0].entry
        self._folded[notebook] = history, len(history), entries
        return entries


def still_leads_there(memo: Memo, keyed: dict[str, str | None], entry: Entry, end: Point) -> bool:
    """Whether the session's history, with the keys before this one, still comes to the entry's start."""
    start = entry.start
    if not names.is_prefix(memo.store.sessions, start, end):
        for earlier in filter(None, (memo.entries.get(id or "") for id in reversed(keyed.values()))):
            start = earlier.start if earlier.end == start else start
    return names.is_prefix(memo.store.sessions, start, end)


def can_go_on(run: Run | None) -> bool:
    return run is not None and run.status != "completed" and run.reason not in ("approval", "superseded")


def play(store: Store, name: str, key: str, command: Command) -> Run | None:
    """Replay, resume or run a prompt, from where its key last started. A new key starts at the session's end."""
    memo, notebook = memo_of(store), f"keys:{name}"
    keyed = store.derived(Keys).entries(memo, notebook)
    last = memo.entries.get(keyed.get(key) or "")
    end = store.sessions.canonical(store.sessions.head(store.sessions.open(name)))
    last = last if last and still_leads_there(memo, keyed, last, end) else None
    start = last.start if last else end

    def records(entry: Entry) -> list[MemoRecord]:
        answer = Answer(new_id("answer"), notebook, None, key, False, (Call("work", entry=entry.id),))
        return [Answered(answer, entry.session_id)]

    def session_at(point: Point) -> str:
        return names.move_name_to(store, name, point)

    def is_built_on(entry: Entry) -> bool:
        return entry == last and any(later.id in keyed.values() for later in memo.starting_at(entry.end))

    hooks = entries.EntryHooks(session_at, records)
    match = entries.find_match(memo, command, [*filter(None, [last]), *memo.starting_at(start)])
    if isinstance(match, entries.Miss):
        entry = entries.perform(memo, command, name, start, start, hooks)
    elif command.resume and can_go_on(match.run) and not is_built_on(match.entry):
        entry = entries.extend(memo, match.entry, command.resume(match.entry.end), hooks)
    else:
        if match.entry != last:
            with store.transaction():
                session_at(match.entry.end)
                memo.add(*records(match.entry))
        return match.replay()
    return entries.run_of(store, entry)
