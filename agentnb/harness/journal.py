"""A claimed session: its events, what they add up to, and the way to add more."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from agentnb import events as ev
from agentnb.errors import Conflict
from agentnb.harness.session_cache import SessionCache
from agentnb.store.store import Listener, Store
from agentnb.support.interrupts import uninterrupted
from agentnb.support.runtime import Service
from agentnb.tools.box_pool import BoxPool


class Journals(Service):
    """What this process is writing, by session id: a log whose folder was renamed is opened as another store."""

    def __init__(self) -> None:
        self.open: dict[str, Journal] = {}
        # Replies and results that came when the log could not be written, as on a full disk. The next wake keeps them.
        self.refused: dict[str, list[ev.Event]] = {}


class Journal:
    """Appends to a claimed session. `add` only buffers, so that a result and the next action share one commit."""

    def __init__(self, store: Store, session_id: str, epoch: int, listener: Listener | None) -> None:
        self.store = store
        self.session_id = session_id
        self._folded = SessionCache.get().fold(store, session_id)
        self.events, self.progress, self.transcript = self._folded
        self.lock = threading.RLock()
        self.closed = False
        self._epoch = epoch
        self._listeners = [listener] if listener else []
        self._committed = len(self.events)

    @classmethod
    @contextmanager
    def claimed(cls, store: Store, session_id: str, listener: Listener | None = None) -> Iterator["Journal"]:
        journals = Journals.get()
        try:
            with store.claims.claim(session_id) as epoch:
                write_what_was_refused(store, session_id, epoch)
                journal = journals.open[session_id] = cls(store, session_id, epoch, listener)
                try:
                    yield journal
                finally:
                    with journal.lock:
                        journal.closed = True
                        del journals.open[session_id]
                        if results := list(takewhile(is_result, journal.events[journal._committed :])):
                            journals.refused[session_id] = results
                if journal._committed == len(journal.events):
                    SessionCache.get().keep(journal._folded)
        finally:
            BoxPool.get().stop_surplus(set(journals.open))
            if not journals.open:
                store.release()

    def add(self, body: ev.Body, run_id: str | None = None, kind: str | None = None) -> ev.Event:
        with self.lock, uninterrupted():
            if self.closed:
                raise Conflict("This run has been stopped.")
            if not run_id and self.progress.unfinished:
                run_id = self.progress.run_id
            event = ev.new_event(self.session_id, len(self.events), run_id, body, kind)
            self._folded.apply(event)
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
    """Tell whether an event is worth holding on to. One with a snapshot is not: the log may have refused that too."""
    is_kept = isinstance(event.body, ev.StepCompleted | ev.CallEnd | ev.CredentialUsed | ev.Emitted)
    return is_kept and not getattr(event.body, "sandbox", None)


def write_what_was_refused(store: Store, session_id: str, epoch: int) -> None:
    results = Journals.get().refused.get(session_id)
    if results and results[0].position == store.sessions.length(session_id):
        store.append(results, epoch)
        store.announce(results)
    Journals.get().refused.pop(session_id, None)


def emit(store: Store, session_id: str, body: ev.Emitted | ev.CredentialUsed, kind: str | None = None) -> ev.Event:
    """Append an event that changes nothing, also from a tool or a thread while this process runs the session."""
    if (journal := Journals.get().open.get(session_id)) and journal.store is store:
        with journal.lock:
            if not journal.closed:
                event = journal.add(body, kind=kind)
                journal.commit()
                return event
    with store.exclusive():
        event = ev.new_event(session_id, store.sessions.length(session_id), None, body, kind)
        store.append([event])
    store.announce([event])
    return event
