"""Which session each row of a job works in: the one that it had before, unless the row has changed.

A row is known by what it asks and not by its place, so adding or reordering rows costs nothing. As with a cell, what
the tools read counts only once the run is complete.
"""

import itertools
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from agentnb import events as ev
from agentnb.context.edits import position_in
from agentnb.errors import UsageError
from agentnb.harness.agent import Agent
from agentnb.jobs.results import Result, results_in
from agentnb.jobs.rows import Row
from agentnb.jobs.tasks import JobReads
from agentnb.jobs.users import ConversationEnded
from agentnb.replay.commands import prompt_parts, state_part
from agentnb.replay.reads import Inputs, ReadRecorder, Reads
from agentnb.replay.rule import Fingerprint, changed_midway, judge
from agentnb.state.progress import Progress
from agentnb.store.records import record
from agentnb.store.relations import child_sessions, with_descendants
from agentnb.store.sessions import NewSession, Point, new_id
from agentnb.store.store import Store
from agentnb.support.digests import Parts, digest
from agentnb.tools.protocol import running_call


class Reachable(NamedTuple):
    """What an agent's tools can reach as the job begins."""

    inputs: Inputs
    recorder: ReadRecorder
    reads: Reads


@record("job_row")
class RecordedRow:
    """A row that a job has had. Its key is the job's name."""

    session_id: str
    asked: Parts
    nth: int  # among equal rows
    reachable: str  # the digest of its `Reachable.reads`, which is recorded once
    is_partial: bool = False


@record("unlisted")
class Unlisted:
    """A session that an experiment or a judge worked in. It has no name, and listings leave it out."""

    session_id: str


def fork_points(store: Store, session_id: str | None, at: Any, continues: bool) -> list[Point | None]:
    """Check `fork=` and `at=`, which is a position, a list of them, or None for the session's end."""
    if session_id is None:
        if continues or at is not None:
            raise UsageError("map needs prompts, or a session to fork, as in fork=session, at=7.")
        return [None]
    events = store.history(session_id)
    if at is None:  # scoring a session does not move its end
        lengths = [next((e.position + 1 for e in reversed(events) if not isinstance(e.body, ev.RunScored)), 0)]
    else:
        positions = at if isinstance(at, Iterable) and not isinstance(at, str) else [at]
        lengths = [position_in(len(events), position, or_end=True) for position in positions]
    for length in lengths:
        if continues and not Progress.of(events[:length]).unfinished:
            raise UsageError(f"No run is under way at position {length}. Give a prompt, or a position inside a run.")
    return [store.sessions.canonical(Point(session_id, length)) for length in lengths]


class JobHistory:
    """What the log has of a job's rows."""

    def __init__(self, store: Store, job: str) -> None:
        self.rows: dict[str, dict[str, RecordedRow]] = defaultdict(dict)  # by `key_of`, and then by session
        self.reads: dict[str, Reads] = defaultdict(Reads)  # by a `Reachable`'s digest, or by a row's session
        for found in store.records.read(JobReads, key=job):
            self.reads[found.value.of] |= found.value.reads
        for row in (found.value for found in store.records.read(RecordedRow, key=job)):
            self.rows[key_of(row.asked, row.nth)][row.session_id] = row
        self.ended = {found.value.session_id for found in store.records.read(ConversationEnded, key=job)}

    def is_done(self, row: Row, earlier: RecordedRow, result: Result) -> bool:
        """Tell whether there is no more work in a session. An experiment's trial is not given a second chance."""
        if row.trial_of:
            return result.is_outcome
        return result.status == "completed" and (not row.user or earlier.session_id in self.ended)

    def fingerprint_of(self, row: RecordedRow) -> Fingerprint:
        return Fingerprint(row.asked, self.reads[row.reachable] | self.reads[row.session_id], row.is_partial)


def key_of(asked: Parts, nth: int) -> str:
    """Make a key that narrows the search to the rows that ask the same of any agent."""
    return digest({part: value for part, value in asked.items() if part.startswith(("text", "share", "start"))}, nth)


def place(store: Store, job: str, rows: Sequence[Row], reachable: Mapping[Agent, Reachable]) -> list[str]:
    """Give each row its session and its result so far, before any work begins. Returns what went unchecked."""
    asks = list(asked_by(rows))
    digests = {agent: digest(asdict(reachable[agent].reads)) for agent in {row.reader for row in rows}}
    if not all(offer.fingerprint for row in rows for offer in row.offers):
        warnings.warn("A shared value cannot be fingerprinted, so its rows will run again next time.", stacklevel=4)
    unchecked: dict[str, None] = {}
    with store.transaction():
        known = JobHistory(store, job)
        candidates = [list(known.rows[key_of(*asked)].values()) for asked in asks]
        results = dict(results_in(store, list({row.session_id: None for found in candidates for row in found})))
        made: list[Row] = []
        records: list[JobReads | RecordedRow] = [
            JobReads(its, reachable[agent].reads) for agent, its in digests.items() if its not in known.reads
        ]
        for row, (asked, nth), found in zip(rows, asks, candidates, strict=True):
            reach = reachable[row.reader]
            verdicts = ((e, judge(known.fingerprint_of(e), asked, reach.inputs)) for e in reversed(found))
            same = [(earlier, verdict) for earlier, verdict in verdicts if not verdict.differs]
            done = {e.session_id for e, _ in same if known.is_done(row, e, results.get(e.session_id, Result()))}
            current = [
                (earlier, verdict) for earlier, verdict in same if earlier.session_id in done and not verdict.changed
            ]
            earlier = next(iter([e for e, _ in current] or [e for e, _ in same if e.session_id not in done]), None)
            row.session_id, row.replayed = earlier.session_id if earlier else new_id("ses"), bool(current)
            row.result = results.get(row.session_id, Result())
            if row.result.status == "completed" and not current:  # its user has more to say
                row.result = row.result._replace(status="paused")
            unchecked |= dict.fromkeys(current[0][1].unchecked if current else ())
            made += [] if earlier else [row]
            if not current and (now := RecordedRow(row.session_id, asked, nth, digests[row.reader])) != earlier:
                records.append(now)
                fixed = reach.inputs.changed(known.fingerprint_of(earlier).reads) if earlier else []
                if fixed and has_results(store, row.session_id):
                    records.append(JobReads(row.session_id, changed_midway(fixed)))
        make_sessions(store, job, made)
        store.records.add(*records, *(Unlisted(row.session_id) for row in made if not row.is_listed), key=job)
    return list(unchecked)


def make_sessions(store: Store, job: str, rows: Sequence[Row]) -> None:
    taken = store.sessions.names()
    free = (name for number in itertools.count() if (name := f"{job[:180]}/{number}") not in taken)
    store.sessions.create_many([NewSession(r.session_id, next(free) if r.is_listed else None, r.start) for r in rows])
    edits = [
        ev.new_event(row.session_id, position, None, edit)
        for row in rows
        for position, edit in enumerate(row.edits, row.start.length if row.start else 0)
    ]
    if edits:
        store.append_many(edits)


def unlisted(store: Store) -> set[str]:
    """Find the sessions that listings leave out, with those of their sub-agents."""
    own = [found.value.session_id for found in store.records.read(Unlisted)]
    return set(with_descendants(own, child_sessions(store))) if own else set()


def has_results(store: Store, session_id: str) -> bool:
    return any(event.kind == "tool_completed" for event in store.own_events([session_id]))


def asked_by(rows: Sequence[Row]) -> Iterator[tuple[Parts, int]]:
    """Yield each row's fingerprint, and its count among equal rows. A tool's rows are its call's own."""
    agents = {agent: agent.fingerprint() for agent in {row.agent for row in rows}}
    # The rows of one item share these, which may be large.
    states = {key: state_part(state) for key, state in {id(row.state): row.state for row in rows}.items()}
    users = {key: user.fingerprint() for key, user in {id(row.user): row.user for row in rows}.items() if user}
    call, seen = running_call.get(), Counter[str]()
    for row in rows:
        start: Parts = {"start": digest(row.start, call and call.id, *map(ev.fields_of, row.edits))}
        asked = prompt_parts(row.prompt or "", row.offers) | agents[row.agent] | start
        if row.trial_of:  # for a trial, reaching the limit is an outcome
            asked["step limit"] = digest(row.agent.max_steps)
        asked |= states[id(row.state)] | users.get(id(row.user), {})
        seen[key := digest(asked)] += 1
        yield asked, row.trial + 1 if row.trial_of else seen[key]  # an experiment counts over all its batches
