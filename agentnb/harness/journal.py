"""A claimed session: its events, what they add up to, and the way to add more."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from agentnb import events as ev
from agentnb.errors import Conflict
from agentnb.harness import folds
from agentnb.interrupts import uninterrupted
from agentnb.store.store import Listener, Store
from agentnb.tools import boxes

# The sessions that this process is working on.
open_journals: dict[str, "Journal"] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=open_journals.clear)

# Replies and results that came when the log could not be written, as on a full disk. The next wake here keeps them.
# By session id alone, since a log whose folder was renamed is opened as another store.
_refused: dict[str, list[ev.Event]] = {}


class Journal:
    """`add` only buffers, so that a result and the announcement of the next action share one commit."""

    def __init__(self, store: Store, session_id: str, epoch: int, listener: Listener | None) -> None:
        self.store = store
        self.session_id = session_id
        self._folds = folds.folds_of(store, session_id)
        self.events, self.progress, self.transcript = self._folds
        self.lock = threading.RLock()
        self.closed = False
        self._epoch = epoch
        self._listeners = [listener] if listener else []
        self._committed = len(self.events)

    @classmethod
    @contextmanager
    def claimed(cls, store: Store, session_id: str, listener: Listener | None = None) -> Iterator["Journal"]:
        try:
            with store.claims.claim(session_id) as epoch:
                write_what_was_refused(store, session_id, epoch)
                journal = open_journals[session_id] = cls(store, session_id, epoch, listener)
                try:
                    yield journal
                finally:
                    with journal.lock:
                        journal.closed = True
                        del open_journals[session_id]
                        if results := list(takewhile(is_result, journal.events[journal._committed :])):
                            _refused[session_id] = results
                if journal._committed == len(journal.events):
                    folds.keep(journal._folds)
        finally:
            boxes.close_surplus(set(open_journals))
            if not open_journals:
                store.db.release()

    def add(self, body: ev.Body, run_id: str | None = None, kind: str | None = None) -> ev.Event:
        with self.lock, uninterrupted():
            if self.closed:
                raise Conflict("This run has been stopped.")
            if not run_id and self.progress.unfinished:
                run_id = self.progress.run_id
            event = ev.new_event(self.session_id, len(self.events), run_id, body, kind)
            self._folds.apply(event)
            return event

    def commit(self, *bodies: ev.Body) -> None:
        with self.lock:
            with uninterrupted():
                for body in bodies:
                    self.add(body)
                batch = self.events[self._committed :]
                if batch:
                    self.store.append(batch, self._epoch)
                    self._committed += len(batch)
            self.store.announce(batch, *self._listeners)


def is_result(event: ev.Event) -> bool:
    """Not one with a snapshot, which the log may have refused too."""
    return isinstance(event.body, (ev.StepCompleted, ev.Emitted, *ev.CALL_ENDS)) and not getattr(
        event.body, "sandbox", None
    )


def write_what_was_refused(store: Store, session_id: str, epoch: int) -> None:
    results = _refused.get(session_id)
    if results and results[0].position == store.sessions.length(session_id):
        store.append(results, epoch)
        store.announce(results)
    _refused.pop(session_id, None)


def emit(store: Store, session_id: str, body: ev.Emitted, kind: str) -> ev.Event:
    """Append an event of the user's, also from a tool or a thread while this process runs the session."""
    if (journal := open_journals.get(session_id)) and journal.store is store:
        with journal.lock:
            if not journal.closed:
                event = journal.add(body, kind=kind)
                journal.commit()
                return event
    with store.db.held():
        event = ev.new_event(session_id, store.sessions.length(session_id), None, body, kind)
        store.append([event])
    store.announce([event])
    return event
