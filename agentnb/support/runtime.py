"""The one owner of what a process keeps between calls: open logs, sandboxes, the proxy, threads and caches."""

import atexit
import os
import sys
import threading
from contextlib import ExitStack
from typing import Self


class Service:
    """Something that a process has one of. It is made on first use, and stays usable after it has been closed."""

    is_inherited = False  # by a forked process, which otherwise makes its own

    @classmethod
    def get(cls) -> Self:
        """Return this process's instance."""
        name = cls.__module__, cls.__qualname__  # not the class, which `%autoreload` makes anew
        return _runtime.services.get(name) or _runtime.add(name, cls)  # type: ignore[return-value]

    def close(self) -> None:
        """Give up whatever can be made again."""

    def before_fork(self) -> None: ...

    def after_fork(self, in_child: bool) -> None: ...


class Runtime:
    def __init__(self) -> None:
        self.services: dict[tuple[str, str], Service] = {}
        self._forking: list[Service] = []
        self._parents: list[Service] = []  # kept alive, since their destructors would close what is the parent's
        self._lock = threading.RLock()
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._before_fork, after_in_parent=self._in_parent, after_in_child=self._in_child
            )

    def add(self, name: tuple[str, str], kind: type[Service]) -> Service:
        with self._lock:
            return self.services.get(name) or self.services.setdefault(name, kind())

    def close(self) -> None:
        """Close every service, the newest first, even if one of them raises."""
        with ExitStack() as closing:
            for service in list(self.services.values()):
                closing.callback(service.close)

    def _before_fork(self) -> None:
        services = list(self.services.values())
        for service in services:
            service.before_fork()
        self._forking = services

    def _in_parent(self) -> None:
        for service in self._forking:
            service.after_fork(in_child=False)

    def _in_child(self) -> None:
        for service in self._forking:
            service.after_fork(in_child=True)
        self._parents += self.services.values()
        self.services = {name: service for name, service in self.services.items() if service.is_inherited}
        self._lock = threading.RLock()


# Kept outside this module, which `%autoreload` may run again: two stores of one file would deadlock.
_runtime: Runtime = vars(sys).get("_agentnb_runtime") or vars(sys).setdefault("_agentnb_runtime", Runtime())


def close() -> None:
    """Stop this process's sandboxes, proxy and threads, let go of its logs, and empty its caches.

    It happens by itself at exit. Logs and sessions stay usable, and what they need starts again.
    """
    _runtime.close()
