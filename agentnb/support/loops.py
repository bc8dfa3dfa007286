"""Event loops that run in threads of their own, for blocking code that needs something awaited."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Hashable
from typing import TypeVar

from agentnb.support.interrupts import POLL_SECONDS
from agentnb.support.runtime import Service

T = TypeVar("T")


class BackgroundLoops(Service):
    """An event loop for each use. They last, so that a client or a lock can be kept from call to call."""

    def __init__(self) -> None:
        self._loops: dict[Hashable, asyncio.AbstractEventLoop] = {}
        self._lock = threading.Lock()

    def at(self, use: Hashable) -> asyncio.AbstractEventLoop:
        with self._lock:
            if use not in self._loops:
                loop = self._loops[use] = asyncio.new_event_loop()
                threading.Thread(target=serve, args=[loop], daemon=True, name="agentnb-async").start()
            return self._loops[use]

    def close(self) -> None:
        with self._lock:
            for use, loop in list(self._loops.items()):
                if not asyncio.all_tasks(loop):  # or else a run is waiting for one
                    self._loops.pop(use).call_soon_threadsafe(loop.stop)


def serve(loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.closing(loop):
        loop.run_forever()


def result_of(future: concurrent.futures.Future[T]) -> T:
    """Wait for a result. An interrupt cancels the work."""
    try:
        while not concurrent.futures.wait([future], POLL_SECONDS).done:
            pass
    finally:
        future.cancel()
    return future.result()
