"""Which session each row of a job works in: the one that it had before, unless the row has changed.

A row is known by what it asks and not by its place, so adding or reordering rows costs nothing. As with a cell, what
the tools read counts only once the run is complete.
"""

import itertools
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from agentnb import events as ev
from agentnb.context.edits import position_in
from agentnb.errors import UsageError
from agentnb.harness.agent import Agent
from agentnb.harness.run import Run
from agentnb.jobs.rows import Row
from agentnb.jobs.tasks import JobReads, Result
from agentnb.replay.commands import prompt_parts
from agentnb.replay.reads import Inputs, ReadRecorder, Reads
from agentnb.replay.rule import Fingerprint, changed_midway, judge
from agentnb.state.progress import Progress
from agentnb.store.records import record
from agentnb.store.sessions import NewSession, Point, new_id
from agentnb.store.store import Store
from agentnb.support.digests import Parts, digest
from agentnb.tools.protocol import running_call

SESSIONS_AT_A_TIME = 200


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


def fork_point(store: Store, session_id: str | None, at: int | None, continues: bool) -> Point | None:
    if session_id is None:
        if continues or at is not None:
            raise UsageError("map needs prompts, or a session to fork, as in fork=session, at=7.")
        return None
    length = store.sessions.length(session_id)
    point = Point(session_id, length if at is None else position_in(length, at, or_end=True))
    if continues and not Progress.of(store.read(point)).unfinished:
        raise UsageError(f"No run is under way at position {point.length}. Give a prompt, or a position inside a run.")
    return store.sessions.canonical(point)


class JobHistory:
    """What the log has of a job's rows."""

    def __init__(self, store: Store, job: str) -> None:
        self.rows: dict[str, dict[str, RecordedRow]] = defaultdict(dict)  # by `key_of`, and then by session
        self.reads: dict[str, Reads] = defaultdict(Reads)  # by a `Reachable`'s digest, or by a row's session
        for found in store.records.read(JobReads, key=job):
            self.reads[found.value.of] |= found.value.reads
        for row in (found.value for found in store.records.read(RecordedRow, key=job)):
            self.rows[key_of(row.asked, row.nth)][row.session_id] = row

    def fingerprint_of(self, row: RecordedRow) -> Fingerprint:
        return Fingerprint(row.asked, self.reads[row.reachable] | self.reads[row.session_id], row.is_partial)


def key_of(asked: Parts, nth: int) -> str:
    """Narrows the search to the rows that ask the same of any agent."""
    return digest({part: value for part, value in asked.items() if part.startswith(("text", "share", "start"))}, nth)


def place(
    store: Store, job: str, rows: Sequence[Row], fork_of: Point | None, reachable: Mapping[Agent, Reachable]
) -> list[str]:
    """Give each row its session and its result so far, before any work begins. Returns what went unchecked."""
    asks = list(asked_by(rows, fork_of))
    digests = {agent: digest(asdict(found.reads)) for agent, found in reachable.items()}
    if not all(offer.fingerprint for row in rows for offer in row.offers):
        warnings.warn("A shared value cannot be fingerprinted, so its rows will run again next time.", stacklevel=3)
    unchecked: dict[str, None] = {}
    with store.transaction():
        known = JobHistory(store, job)
        candidates = [list(known.rows[key_of(*asked)].values()) for asked in asks]
        results = dict(results_in(store, list({row.session_id: None for found in candidates for row in found})))
        taken = store.sessions.names()
        free_names = (name for number in itertools.count() if (name := f"{job[:180]}/{number}") not in taken)
        made: list[NewSession] = []
        records: list[JobReads | RecordedRow] = [
            JobReads(digests[agent], found.reads)
            for agent, found in reachable.items()
            if digests[agent] not in known.reads
        ]
        for row, (asked, nth), found in zip(rows, asks, candidates, strict=True):
            verdicts = (
                (e, judge(known.fingerprint_of(e), asked, reachable[row.agent].inputs)) for e in reversed(found)
            )
            same = [(earlier, verdict) for earlier, verdict in verdicts if not verdict.differs]
            done = {e.session_id for e, _ in same if results.get(e.session_id, Result()).status == "completed"}
            current = [
                (earlier, verdict) for earlier, verdict in same if earlier.session_id in done and not verdict.changed
            ]
            earlier = next(iter([e for e, _ in current] or [e for e, _ in same if e.session_id not in done]), None)
            row.session_id, row.replayed = earlier.session_id if earlier else new_id("ses"), bool(current)
            row.result = results.get(row.session_id, Result())
            unchecked |= dict.fromkeys(current[0][1].unchecked if current else ())
            made += [] if earlier else [NewSession(row.session_id, next(free_names), fork_of)]
            if not current and (now := RecordedRow(row.session_id, asked, nth, digests[row.agent])) != earlier:
                records.append(now)
                fixed = reachable[row.agent].inputs.changed(known.fingerprint_of(earlier).reads) if earlier else []
                if fixed and has_results(store, row.session_id):
                    records.append(JobReads(row.session_id, changed_midway(fixed)))
        store.sessions.create_many(made)
        store.records.add(*records, key=job)
    return list(unchecked)


def has_results(store: Store, session_id: str) -> bool:
    return any(event.kind == "tool_completed" for event in store.own_events([session_id]))


def asked_by(rows: Sequence[Row], fork_of: Point | None) -> Iterator[tuple[Parts, int]]:
    """Each row's fingerprint, and its count among equal rows. A tool's rows are its call's own."""
    agents = {agent: agent.fingerprint() for agent in {row.agent for row in rows}}
    call, seen = running_call.get(), Counter[str]()
    start: Parts = {"start": digest(fork_of, call and call.id)}
    for row in rows:
        asked = prompt_parts(row.prompt or "", row.offers) | agents[row.agent] | start
        seen[key := digest(asked)] += 1
        yield asked, seen[key]


def results_in(store: Store, session_ids: Sequence[str]) -> Iterator[tuple[str, Result]]:
    """That of each session's own first run, if it has begun."""
    for start in range(0, len(session_ids), SESSIONS_AT_A_TIME):
        runs: dict[str, list[ev.Event]] = {}
        for event in store.own_events(session_ids[start : start + SESSIONS_AT_A_TIME]):
            if event.session_id not in runs and event.kind == "run_started":
                runs[event.session_id] = [event]
            elif event.session_id in runs and event.run_id == runs[event.session_id][0].run_id:
                runs[event.session_id].append(event)
        parents = store.with_children([events[0].run_id or "" for events in runs.values()])
        for session_id, events in runs.items():
            run = Run(store, events)
            yield session_id, Result.of(run, run.total_cost if run.id in parents else run.cost)
