"""Which session each row of a job works in: the one that it had before, unless the row has changed.

A row is known by what it asks and not by its place, so adding or reordering rows costs nothing. As with a cell, the
tools' code counts only once the run is complete.
"""

import itertools
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from agentnb import events as ev
from agentnb.api.commands import wording_of
from agentnb.api.jobs.rows import Row
from agentnb.api.jobs.tasks import Result
from agentnb.context.edits import position_in
from agentnb.context.progress import Progress
from agentnb.errors import UsageError
from agentnb.harness.agent import digest
from agentnb.harness.run import Run
from agentnb.store.sessions import NewSession, Point, new_id
from agentnb.store.store import Store
from agentnb.tools.protocol import running_call

SESSIONS_AT_A_TIME = 200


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


def place(store: Store, job: str, rows: Sequence[Row], fork_of: Point | None) -> None:
    """Give each row its session, and its result so far. It is on record before any work begins."""
    keys = list(keys_of(rows, fork_of))
    codes = {agent: agent.code_fingerprint() for agent in {row.agent for row in rows}}
    if None in codes.values() or None in keys:
        message = "A tool or a shared value cannot be fingerprinted, so finished rows will run again next time."
        warnings.warn(message, stacklevel=3)
    with store.db.transaction():
        earlier: dict[str | None, dict[str, str | None]] = defaultdict(dict)  # a key -> its sessions -> their code
        for _, _, record in store.records("map", job):
            earlier[record["key"]][record["session_id"]] = record["code"]
        earlier.pop(None, None)
        results = dict(results_in(store, [session_id for key in keys for session_id in earlier[key]]))
        taken = store.sessions.names()
        free_names = (name for number in itertools.count() if (name := f"{job[:180]}/{number}") not in taken)
        made, records = [], []
        for row, key in zip(rows, keys, strict=True):
            code, had = codes[row.agent], earlier[key]
            done = [id for id in had if id in results and results[id].status == "completed"]
            usable = [id for id in done if code and had[id] == code] or [id for id in had if id not in done]
            row.session_id = usable[-1] if usable else new_id("ses")
            row.result, row.replayed = results.get(row.session_id, Result()), row.session_id in done
            if not usable:
                made.append(NewSession(row.session_id, next(free_names), fork_of))
            if not usable or had[row.session_id] != code:
                records.append({"key": key, "session_id": row.session_id, "code": code})
        store.sessions.create_many(made)
        store.add_records("map", job, records)


def keys_of(rows: Sequence[Row], fork_of: Point | None) -> Iterator[str | None]:
    """Equal rows are told apart by their count, and a tool's by its call. None is a row that never replays."""
    agents = {agent: agent.fingerprint() for agent in {row.agent for row in rows}}
    call, seen = running_call.get(), Counter[str]()
    for row in rows:
        shared = sorted((offer.kind, offer.name, offer.fingerprint or "") for offer in row.offers)
        asked = digest(row.prompt and wording_of(row.prompt), agents[row.agent], shared, fork_of, call and call.id)
        seen[asked] += 1
        yield f"{asked}:{seen[asked]}" if all(offer.fingerprint for offer in row.offers) else None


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
