"""The patches that are in place while any block records: on HTTP clients, and on the ways into another thread."""

import functools
import importlib
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import ModuleType
from typing import Any

from agentnb.recording.recorder import Recorder
from agentnb.recording.transport import Tap
from agentnb.support.listening import heard_by, listener
from agentnb.support.runtime import Service

Method = Callable[..., Any]


class RecordingPatches(Service):
    def __init__(self) -> None:
        self._recorders: list[Recorder] = []
        self._threads: weakref.WeakKeyDictionary[threading.Thread, Recorder] = weakref.WeakKeyDictionary()
        self._patched: list[tuple[type, str, Method, Method]] = []
        self._lock = threading.Lock()

    def add(self, recorder: Recorder) -> None:
        with self._lock:
            if not self._recorders:
                for owner, name, wrap in self._patches():
                    original = vars(owner)[name]
                    setattr(owner, name, ours := functools.wraps(original)(wrap(original)))
                    self._patched.append((owner, name, original, ours))
            self._recorders.append(recorder)

    def remove(self, recorder: Recorder) -> None:
        with self._lock:
            self._recorders = [other for other in self._recorders if other is not recorder]
            while self._patched and not self._recorders:
                owner, name, original, ours = self._patched.pop()
                if vars(owner)[name] is ours:  # under someone else's patch ours stays, and does nothing
                    setattr(owner, name, original)
            if not self._recorders:
                self._threads.clear()

    def close(self) -> None:
        for recorder in self._recorders:
            recorder.flush()

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # which has no thread to write with
            self._recorders = []

    def current(self) -> Recorder | None:
        """Return the recording that the running code is inside."""
        recorder: Recorder | None = listener.get(self._threads.get(threading.current_thread()))
        return recorder if recorder in self._recorders else None

    def _patches(self) -> Iterator[tuple[type, str, Callable[[Method], Method]]]:
        yield threading.Thread, "start", self._starting
        yield ThreadPoolExecutor, "submit", self._submitting
        for name in ("httpx2", "httpx"):
            with suppress(ImportError):
                httpx = importlib.import_module(name)
                for client in (httpx.Client, httpx.AsyncClient):
                    yield client, "_transport_for_url", functools.partial(self._tapping, httpx)

    def _tapping(self, httpx: ModuleType, original: Method) -> Method:
        def transport_for_url(client: Any, url: Any) -> Any:
            transport, recorder = original(client, url), self.current()
            return Tap(transport, recorder, httpx) if recorder and not isinstance(transport, Tap) else transport

        return transport_for_url

    def _starting(self, original: Method) -> Method:
        def start(thread: threading.Thread) -> Any:
            if recorder := self.current():
                self._threads[thread] = recorder
            return original(thread)

        return start

    def _submitting(self, original: Method) -> Method:
        """Make a pool's job belong to the code that submits it, whoever started the pool's threads."""

        def submit(pool: ThreadPoolExecutor, job: Method, /, *arguments: Any, **options: Any) -> Any:
            recorder = self.current()

            def heard() -> Any:
                with heard_by(recorder):
                    return job(*arguments, **options)

            return original(pool, heard)

        return submit
