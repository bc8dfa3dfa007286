"""Running sandboxes, kept between calls. They are only a cache: the log can bring back any of them."""

import atexit
import os
import threading
from dataclasses import dataclass

from agentnb.sandbox.protocol import Box, Sandbox

MAX_IDLE = 4
IDLE_SECONDS = 600.0


@dataclass
class Parked:
    box: Box
    sandbox: Sandbox
    snapshot: str | None  # the state that it is in
    timer: threading.Timer


_parked: dict[str, Parked] = {}
_lock = threading.Lock()


def take(session_id: str, sandbox: Sandbox, snapshot: str | None) -> Box | None:
    """The session's box, if it is still running and in the state that the log says."""
    with _lock:
        parked = _parked.pop(session_id, None)
    if not parked:
        return None
    parked.timer.cancel()
    if parked.box.alive and parked.snapshot == snapshot and parked.sandbox == sandbox:
        return parked.box
    parked.box.close()
    return None


def sandbox_of(session_id: str) -> Sandbox | None:
    parked = _parked.get(session_id)
    return parked.sandbox if parked else None


def park(session_id: str, box: Box, sandbox: Sandbox, snapshot: str | None) -> None:
    timer = threading.Timer(IDLE_SECONDS, close, [session_id])
    timer.daemon = True
    close(session_id)
    with _lock:
        _parked[session_id] = Parked(box, sandbox, snapshot, timer)
    timer.start()


def close(session_id: str) -> None:
    with _lock:
        parked = _parked.pop(session_id, None)
    if parked:
        parked.timer.cancel()
        parked.box.close()


def close_surplus(working: set[str], keep: int = MAX_IDLE) -> None:
    """Close the oldest boxes of sessions that no harness is working on."""
    with _lock:
        idle = [session_id for session_id in _parked if session_id not in working]
    for session_id in idle[: max(len(idle) - keep, 0)]:
        close(session_id)


atexit.register(close_surplus, set(), 0)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_parked.clear)
