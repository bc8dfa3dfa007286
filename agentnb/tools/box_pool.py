"""Running sandboxes, kept between calls.

Most are only a cache, since the log can bring them back. One that has more than its snapshot is held: it is not stopped
for being idle.
"""

import threading
from dataclasses import dataclass, field

from agentnb.sandbox.protocol import Box, Sandbox
from agentnb.store.sessions import LEFT_BEHIND
from agentnb.store.store import Store
from agentnb.support.runtime import Service

MAX_IDLE = 4
MAX_HELD = 32
IDLE_SECONDS = 600.0


@dataclass
class Running:
    box: Box
    store: Store
    sandbox: Sandbox
    snapshot: str | None  # the state that it is in
    missing: dict[str, str] = field(default_factory=dict)  # what it lacks of that, which no result has told yet
    last_call_id: str | None = None
    is_held: bool = False
    was_idle: bool = False  # so that a `gc` may have run
    timer: threading.Timer | None = None


class BoxPool(Service):
    """The running box of each session that has one."""

    def __init__(self) -> None:
        self._parked: dict[str, Running] = {}
        self._lock = threading.Lock()

    def take(self, session_id: str, store: Store, sandbox: Sandbox, snapshot: str | None) -> Running | None:
        """The session's box, if it is still running and in the state that the log says."""
        with self._lock:
            parked = self._parked.get(session_id)
            if not parked or (parked.store, parked.sandbox, parked.snapshot) != (store, sandbox, snapshot):
                return None
            self._remove(session_id)
        if parked.box.alive:
            return parked
        parked.box.close()
        return None

    def park(self, session_id: str, running: Running) -> None:
        """Keep a box for the session's next call, unless the session has a held one."""
        with self._lock:
            other = self._parked.get(session_id)
            surplus = running if other and other.is_held else self._remove(session_id)
            if surplus is not running:
                self._parked[session_id] = running
                self._start_timer(session_id, running)
        if surplus:
            surplus.box.close()

    def parked_for(self, session_id: str) -> Running | None:
        return self._parked.get(session_id)

    def sandbox_of(self, session_id: str) -> Sandbox | None:
        parked = self._parked.get(session_id)
        return parked.sandbox if parked else None

    def inherit(self, session_id: str, store: Store, last_call_id: str | None) -> None:
        """Deal with the held boxes of the branches that this session's name has left behind, by a rewind or an edit.

        The one whose last call is this session's last too becomes the session's. The others are held no longer.
        """
        with self._lock:
            held = {key: parked for key, parked in self._parked.items() if parked.is_held and parked.store is store}
        for other, parked in held.items():
            name = store.sessions.name_of(other) or ""
            if LEFT_BEHIND.fullmatch(name) and store.sessions.named(name.rpartition("~")[0]) == session_id:
                if parked.last_call_id != last_call_id:
                    self.release(other)
                elif self.take(other, store, parked.sandbox, parked.snapshot):
                    self.park(session_id, parked)

    def release(self, session_id: str) -> None:
        """Hold the session's box no longer, since nobody is likely to go on with it."""
        with self._lock:
            if not (parked := self._parked.get(session_id)) or not parked.is_held:
                return
            parked.is_held = False
            self._start_timer(session_id, parked)
        self._stop_oldest(MAX_IDLE, set())

    def stop(self, session_id: str) -> None:
        with self._lock:
            parked = self._remove(session_id)
        if parked:
            parked.box.close()

    def stop_surplus(self, working: set[str], keep: int = MAX_IDLE) -> None:
        """Stop the oldest boxes of sessions that no harness is working on. Held ones have a limit of their own."""
        with self._lock:
            for session_id in self._parked.keys() - working:
                self._parked[session_id].was_idle = True
        self._stop_oldest(keep, working)

    def close(self) -> None:
        for session_id in list(self._parked):
            self.stop(session_id)

    def _stop_oldest(self, keep: int, working: set[str]) -> None:
        surplus = []
        with self._lock:
            for is_held, most in (False, keep), (True, MAX_HELD):
                idle = [
                    key
                    for key, box in self._parked.items()
                    if box.was_idle and box.is_held is is_held and key not in working
                ]
                surplus += [self._remove(key) for key in idle[: max(len(idle) - most, 0)]]
        for parked in filter(None, surplus):
            parked.box.close()

    def _start_timer(self, session_id: str, parked: Running) -> None:
        if not parked.is_held:
            parked.timer = threading.Timer(IDLE_SECONDS, self.stop, [session_id])
            parked.timer.daemon = True
            parked.timer.start()

    def _remove(self, session_id: str) -> Running | None:
        if (parked := self._parked.pop(session_id, None)) and parked.timer:
            parked.timer.cancel()
        return parked
