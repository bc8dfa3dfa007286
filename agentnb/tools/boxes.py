"""Running sandboxes, kept between calls.

Most are only a cache, since the log can bring them back. One that has more than its snapshot is held: it is not stopped
for being idle.
"""

import atexit
import os
import threading
from dataclasses import dataclass, field

from agentnb.sandbox.protocol import Box, Sandbox
from agentnb.store.sessions import LEFT_BEHIND
from agentnb.store.store import Store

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


_parked: dict[str, Running] = {}
_lock = threading.Lock()


def take(session_id: str, store: Store, sandbox: Sandbox, snapshot: str | None) -> Running | None:
    """The session's box, if it is still running and in the state that the log says."""
    with _lock:
        parked = _parked.get(session_id)
        if not parked or (parked.store, parked.sandbox, parked.snapshot) != (store, sandbox, snapshot):
            return None
        _remove(session_id)
    if parked.box.alive:
        return parked
    parked.box.close()
    return None


def park(session_id: str, running: Running) -> None:
    """Keep a box for the session's next call, unless the session has a held one."""
    with _lock:
        other = _parked.get(session_id)
        surplus = running if other and other.is_held else _remove(session_id)
        if surplus is not running:
            _parked[session_id] = running
            _start_timer(session_id, running)
    if surplus:
        surplus.box.close()


def parked_for(session_id: str) -> Running | None:
    return _parked.get(session_id)


def sandbox_of(session_id: str) -> Sandbox | None:
    parked = _parked.get(session_id)
    return parked.sandbox if parked else None


def inherit(session_id: str, store: Store, last_call_id: str | None) -> None:
    """Deal with the held boxes of the branches that this session's name has left behind, by a rewind or an edit.

    The one whose last call is this session's last too becomes the session's. The others are held no longer.
    """
    with _lock:
        held = {key: parked for key, parked in _parked.items() if parked.is_held and parked.store is store}
    for other, parked in held.items():
        name = store.sessions.name_of(other) or ""
        if LEFT_BEHIND.fullmatch(name) and store.sessions.named(name.rpartition("~")[0]) == session_id:
            if parked.last_call_id != last_call_id:
                release(other)
            elif take(other, store, parked.sandbox, parked.snapshot):
                park(session_id, parked)


def release(session_id: str) -> None:
    """Hold the session's box no longer, since nobody is likely to go on with it."""
    with _lock:
        if not (parked := _parked.get(session_id)) or not parked.is_held:
            return
        parked.is_held = False
        _start_timer(session_id, parked)
    _close_oldest(MAX_IDLE, set())


def close(session_id: str) -> None:
    with _lock:
        parked = _remove(session_id)
    if parked:
        parked.box.close()


def close_surplus(working: set[str], keep: int = MAX_IDLE) -> None:
    """Close the oldest boxes of sessions that no harness is working on. Held ones have a limit of their own."""
    with _lock:
        for session_id in _parked.keys() - working:
            _parked[session_id].was_idle = True
    _close_oldest(keep, working)


def close_all() -> None:
    for session_id in list(_parked):
        close(session_id)


def _close_oldest(keep: int, working: set[str]) -> None:
    surplus = []
    with _lock:
        for is_held, most in (False, keep), (True, MAX_HELD):
            idle = [
                key for key, box in _parked.items() if box.was_idle and box.is_held is is_held and key not in working
            ]
            surplus += [_remove(key) for key in idle[: max(len(idle) - most, 0)]]
    for parked in filter(None, surplus):
        parked.box.close()


def _start_timer(session_id: str, parked: Running) -> None:
    if not parked.is_held:
        parked.timer = threading.Timer(IDLE_SECONDS, close, [session_id])
        parked.timer.daemon = True
        parked.timer.start()


def _remove(session_id: str) -> Running | None:
    if (parked := _parked.pop(session_id, None)) and parked.timer:
        parked.timer.cancel()
    return parked


atexit.register(close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_parked.clear)
