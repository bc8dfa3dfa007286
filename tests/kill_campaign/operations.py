"""Kills one operation on a log, and has it done again, until it has been killed so many times."""

import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb

from agentnb.housekeeping.reachability import reached, roots_of
from agentnb.store import schema
from agentnb.store.store import scratch_store
from agentnb.tools.box_pool import BoxPool
from tests.store.helpers import call, scripted

LOG = "log.duckdb"


class State(NamedTuple):
    sessions: dict  # each one's own events
    names: dict
    blobs: set  # those that are there and whole, of the ones that the sessions need to go on


@contextmanager
def copy_of(folder):
    """The log is looked at in a copy, so that the next worker has to recover from the kill by itself."""
    with tempfile.TemporaryDirectory() as scratch:
        yield shutil.copytree(folder, Path(scratch, "copy")) / LOG


def state_of(folder):
    with copy_of(folder) as path, scratch_store(path) as store, store.exclusive():
        sessions = {session_id: [] for _, session_id in store.sessions.numbered()}
        assert len(sessions) == len(store.sessions.numbered()), "a session is there twice"
        for event in store.select("ORDER BY position"):
            sessions[event.session_id].append(event)
        assert reached(store.blobs, roots_of(store))[1]  # as the next `gc` or `forget` will
        blobs = reached(store.blobs, roots_of(store, latest_only=True))[0]
        for digest in blobs:
            store.blobs.get(digest)
        return State(sessions, store.sessions.names(), blobs)


def format_of(folder):
    with copy_of(folder) as path, duckdb.connect() as connection:
        connection.execute(f"ATTACH '{path}' AS log")
        return connection.execute(schema.FORMAT).fetchall()[0][0]


def work_in_a_sandbox(session):
    """Leaves shared data and three snapshots."""
    code = "import os\nnoise = os.urandom(200_000)\nfor n in range(40): open(str(n), 'wb').write(os.urandom(100))"
    agent = scripted(*[call("python", code=code)] * 3, "Done.", sandbox=True)
    assert session.run("Make noise.", agent, variables={"shared": session.name}).status == "completed"
    BoxPool.get().stop(session.id)


def phases_of(worker):
    """How long each phase took the last time that it ended, and those that the worker was killed in."""
    began, seconds = {}, {}
    for kind, phase, moment in (news for news in worker.news if len(news) == 3):
        if kind == "began":
            began[phase] = moment
        else:
            seconds[phase] = moment - began.pop(phase)
    return seconds, list(began)


def kill_during(start_worker, original, kills, check, seed, read=state_of):
    """Returns how many kills fell inside each phase, and the state that an undisturbed worker leaves.

    The workers get copies of the folder `original`. `check(before, now, after)` judges what a kill has left. A kill
    that falls inside no phase is judged too, but does not count towards `kills`.
    """
    chance, folder, inside = random.Random(seed), original.with_name("working"), Counter()

    def finish():
        with start_worker(folder / LOG) as worker:
            worker.wait_for("finished")
        return worker

    shutil.copytree(original, folder)
    before, (seconds, _), after = read(original), phases_of(finish()), read(folder)
    phases, is_done = sorted(seconds), True
    while kills:
        if is_done:
            shutil.rmtree(folder)
            shutil.copytree(original, folder)
        with start_worker(folder / LOG) as worker:
            worker.wait_for("began", phase := phases[kills % len(phases)])
            time.sleep(chance.uniform(0, seconds[phase]))
        if cut_short := phases_of(worker)[1]:
            kills -= 1
        else:
            seconds[phase] *= 0.8
        inside.update([f"inside {phase}" for phase in cut_short] or ["more that came too late"])
        check(before, now := read(folder), after)
        assert now == after or not worker.finished, "work that was acknowledged is not all there"
        is_done = now == after or not kills or chance.random() < 0.3
        if is_done and not worker.finished:
            finish()
            assert read(folder) == after, "doing it again gave another result"
    shutil.rmtree(folder)
    return inside, after
