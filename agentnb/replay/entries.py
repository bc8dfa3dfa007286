"""Finding the entry that a command replays, and making one when there is none."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from agentnb import events as ev
from agentnb.harness.agent import Agent
from agentnb.harness.run import Run
from agentnb.replay.commands import Action, Command, last_run
from agentnb.replay.memo import ENDINGS, Memo, memo_of
from agentnb.replay.reads import Inputs, ReadRecorder, Reads
from agentnb.replay.records import Entry, MemoRecord, MoreReads
from agentnb.replay.rule import Verdict, changed_midway, judge
from agentnb.store.sessions import Point, new_id
from agentnb.store.store import Store
from agentnb.support.interrupts import uninterrupted

CONTINUATIONS = ("resume", "step", "decision")


class EntryHooks(NamedTuple):
    """What whoever asks for an entry adds to the making of it."""

    session_at: Callable[[Point], str]  # gives a session that ends at the point, to write to
    records: Callable[[Entry], Sequence[MemoRecord]] = lambda entry: []  # to be recorded together with the entry
    written: Mapping[str, str] | None = None  # on a page, what other sessions' cells above have made of each part


class Match(NamedTuple):
    entry: Entry
    run: Run | None
    verdict: Verdict

    def replay(self) -> Run | None:
        if self.run:
            self.run.replayed, self.run.unchecked = True, self.verdict.unchecked
        return self.run


class Miss(NamedTuple):
    """Why nothing replays: the verdict on the likeliest entry, if there is one."""

    verdict: Verdict | None


def is_broken(run: Run | None) -> bool:
    """Whether it was interrupted, failed or died, as opposed to ending where it was meant to."""
    return run is not None and (run.status in ("failed", "running") or run.reason in ("interrupt", "died"))


def run_of(store: Store, entry: Entry) -> Run | None:
    return None if entry.kind in ("edit", "branch") or not entry.happened else last_run(store, entry.end)


def find_match(
    memo: Memo, command: Command, candidates: Iterable[Entry], written: Mapping[str, str] | None = None
) -> Match | Miss:
    """Find the first candidate that is current. Failing that, the likeliest, if its changed tools do not undo it."""
    store = memo.store
    inputs_of = cache(lambda agent: agent and Inputs(store, agent))
    likeliest: tuple[Entry, Verdict] | None = None
    for entry in candidates:
        if (entry.kind, entry.label) == (command.kind, command.label) and entry.happened:
            inputs = inputs_of(command.agent_at(entry.begin))
            verdict = judge(entry.fingerprint, command.parts(entry.begin), inputs)
            if written is not None:
                rewritten = {*found_in(entry, written).items()} ^ {*entry.found.items()}
                verdict.changed.extend(sorted({part for part, _ in rewritten} - {*verdict.changed}))
            if not (verdict.differs or verdict.changed):
                if inputs and any(map(inputs.is_untouched, entry.left)):  # the variable has been defined afresh
                    memo.in_effect.discard(entry.id)
                if entry.end.length:
                    store.read_ahead(entry.end)
                return Match(entry, run_of(store, entry), verdict)
            if not likeliest or (likeliest[1].differs and not verdict.differs):
                likeliest = entry, verdict
    if not likeliest or likeliest[1].differs:
        return Miss(likeliest and likeliest[1])
    entry, verdict = likeliest
    run, inputs = run_of(store, entry), inputs_of(command.agent_at(entry.begin))
    # A run that broke goes on with the tool that was fixed, unless it has since been finished with other tools.
    later = [other for other in memo.starting_at(entry.end) if other.kind in CONTINUATIONS]
    can_go_on = is_broken(run) or (run and run.status != "completed" and not has_event(run, entry, ev.ToolStarted))
    is_outdated = later and all(inputs.changed(other.reads) for other in later)
    stands = entry.kind == "decision" or (can_go_on and not is_outdated)
    return Match(entry, run, verdict) if stands else Miss(verdict)


def found_in(entry: Entry, written: Mapping[str, str]) -> dict[str, str]:
    """Pick the parts of `written` that an entry's tools read."""
    return {part: written[part] for part, values in entry.reads.values.items() if values and part in written}


def has_event(run: Run, entry: Entry, kind: type) -> bool:
    """Whether the entry wrote such an event in the run."""
    return any(event.position >= entry.first and isinstance(event.body, kind) for event in run.events)


def perform(
    memo: Memo, command: Command, name: str, start: Point, begin: Point, hooks: EntryHooks, line: str = ""
) -> Entry:
    """Do a command from `begin`, as a new entry."""
    with command.guard():
        action = command.prepare(begin)
        at = begin if action.fork_at is None else Point(begin.session_id, action.fork_at)
        entry = Entry(
            new_id("entry"), command.kind, command.label, name, start, begin, "", at.length, at, "working",
            command.parts(begin), writes=bool(action.do), line=line,
        )  # fmt: skip
        return record_and_do(memo, entry, action, hooks)


def extend(memo: Memo, entry: Entry, action: Action, hooks: EntryHooks) -> Entry:
    """Go on from where an entry ended. It takes the new end."""
    if action.fork_at is not None:
        at = Point(entry.end.session_id, action.fork_at)
        entry = replace(entry, first=at.length, end=at, reads=Reads())
    return record_and_do(memo, replace(entry, state="working"), action, hooks)


def resume_recording_reads(store: Store, session_id: str, agent: Agent, resume: Callable[[], Run]) -> Run:
    """Resume a run from Python. If it is an entry's, that takes the new end."""
    memo = memo_of(store)
    entry = memo.unfinished_at(store.sessions.head(session_id))
    if not entry or entry.session_id != session_id or store.claims.is_live(session_id):
        return resume()
    resumed: list[Run] = []
    extend(memo, entry, Action(lambda _: resumed.append(resume()), agent=agent), EntryHooks(lambda point: session_id))
    return resumed[0]


def record_and_do(memo: Memo, entry: Entry, action: Action, hooks: EntryHooks) -> Entry:
    """Record an entry and then do its action, so that work that dies is known when it comes again."""
    store, sessions = memo.store, memo.store.sessions

    def save(reads: Reads) -> None:
        memo.add(MoreReads(entry.id, with_kept(reads), entry.session_id))

    def with_kept(reads: Reads) -> Reads:
        return replace(reads, values={part: now and (kept.get(part) or now) for part, now in reads.values.items()})

    # What earlier calls read still counts. If the run broke, a change is the fix, so it is only named from then on.
    run = run_of(store, entry) if entry.session_id and entry.reads else None
    earlier = entry.reads if run and has_event(run, entry, ev.ToolStarted) else Reads()
    kept = {} if is_broken(run) else earlier.values
    recorder = ReadRecorder(Inputs(store, action.agent), save) if action.agent else None
    has_results = run and has_event(run, entry, ev.ToolCompleted)
    fixed = recorder.inputs.changed(earlier) if recorder and has_results and not kept else []
    try:
        reads = entry.reads | (with_kept(recorder.reachable()) if recorder else Reads()) | changed_midway(fixed)
        with store.transaction():
            session_id = hooks.session_at(entry.end)
            # Others may have built on the entry, so it grows only in its own session.
            entry_id = entry.id if entry.session_id in ("", session_id) else new_id("entry")
            end = sessions.canonical(sessions.head(session_id))
            entry = replace(entry, id=entry_id, session_id=session_id, end=end, reads=reads)
            entry = entry if action.do else replace(entry, state="closed")
            memo.add(entry, *hooks.records(entry))
    except BaseException:
        if recorder:
            recorder.finish()
        raise
    if action.do:
        try:
            with recorder.of_session(session_id) if recorder else nullcontext():
                action.do(session_id)
        finally:
            record_end(memo, entry.id, recorder, hooks.written)
    return memo.entries[entry.id]


def record_end(memo: Memo, entry_id: str, recorder: ReadRecorder | None, written: Mapping[str, str] | None) -> None:
    """Record where an entry's work ended, and what its tools changed."""
    store = memo.store
    with uninterrupted():
        left = recorder.finish() if recorder else {}
        with store.exclusive():
            entry = memo.entries[entry_id]
            end = store.sessions.canonical(store.sessions.head(entry.session_id))
            found = entry.found if written is None else found_in(entry, written)
            entry = replace(entry, end=end, left=entry.left | left, found=found)
            is_over = not entry.happened or store.read(end, end.length - 1)[0].kind in ENDINGS
            memo.add(replace(entry, state="closed" if is_over else "stopped"))
            memo.in_effect.add(entry_id)
