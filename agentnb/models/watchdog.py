"""Ends streams that make no progress. The SDKs swallow pings, so their own timeouts never see such a stream."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from agentnb.support.runtime import Service

TICK_SECONDS = 0.1
IDLE_TICKS = 50  # before its thread ends


@dataclass(eq=False)
class Deadline:
    connection: socket.socket | None
    at: float = float("inf")
    has_passed: bool = False

    def set(self, seconds: float) -> None:
        self.at = time.monotonic() + seconds


class Watchdog(Service):
    """One thread that shuts a connection down when its deadline passes, which wakes its reader."""

    def __init__(self) -> None:
        self._deadlines: set[Deadline] = set()
        self._lock = threading.Lock()
        self._is_running = False

    @contextmanager
    def watching(self, response: Any) -> Iterator[Deadline]:
        stream = response.extensions.get("network_stream")
        deadline = Deadline(stream and stream.get_extra_info("socket"))
        with self._lock:
            self._deadlines.add(deadline)
            if not self._is_running:
                threading.Thread(target=self._patrol, daemon=True, name="agentnb-watchdog").start()
                self._is_running = True
        try:
            yield deadline
        finally:
            with self._lock:
                self._deadlines.discard(deadline)

    def _patrol(self) -> None:
        idle = 0
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                idle = 0 if self._deadlines else idle + 1
                if idle > IDLE_TICKS:
                    self._is_running = False
                    return
                for deadline in self._deadlines:
                    if deadline.connection and deadline.at < time.monotonic():
                        deadline.has_passed = True
                        with suppress(OSError):
                            deadline.connection.shutdown(socket.SHUT_RDWR)
