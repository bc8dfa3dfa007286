"""Makes Interrupt mean the same in every thread: a `KeyboardInterrupt`, soon, and never in the middle of a write."""

import _signal as signal  # type: ignore[import-not-found]  # `signal` wraps each call in enums, at ten times the cost
import contextvars
import ctypes
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# A thread notices an interrupt only between waits, so no wait is longer than this.
POLL_SECONDS = 0.05
GRACE_SECONDS = 0.6

_held = False  # whether the main thread is holding its signal back


class Job(threading.Thread, Generic[T]):
    """A function to run in a thread that can be interrupted. It sees its maker's context variables."""

    def __init__(self, work: Callable[[], T], when_done: Callable[[], None] = lambda: None) -> None:
        super().__init__(daemon=True, name="agentnb-job")
        self._work, self._when_done = work, when_done
        self._variables = contextvars.copy_context()
        self._guard = threading.Lock()
        self._working = self.is_interrupted = self._deferred = False
        self._shields = 0
        self.is_done = False
        # Not an Event: an interrupt that falls inside its `wait` can leave it locked for good.
        self._until_done = threading.Lock()
        self._until_done.acquire()
        self.error: BaseException | None = None

    def start(self) -> None:
        # For a moment a new thread has its starter's id. An interrupt would kill it then, and this would never return.
        with uninterrupted():
            super().start()

    def run(self) -> None:
        try:
            try:
                with self._guard:
                    self._working = True
                if self._deferred:
                    raise KeyboardInterrupt
                self._result = self._variables.run(self._work)
            finally:
                with self._guard:
                    self._working = False
        except BaseException as error:
            self.error = error
        self.is_done = True
        self._until_done.release()
        self._when_done()

    def wait(self, seconds: float) -> bool:
        """Wait up to `seconds`, and return whether it is done."""
        return self.is_done or self._until_done.acquire(timeout=seconds) or self.is_done

    def interrupt(self) -> None:
        with self._guard:
            if self.is_interrupted:
                return
            self.is_interrupted = True
            if self._shields or not self._working:
                self._deferred = True
            else:
                thread = ctypes.c_ulong(self.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(KeyboardInterrupt))

    @contextmanager
    def shielded(self) -> Iterator[None]:
        with self._guard:
            self._shields += 1
        try:
            yield
        finally:
            with self._guard:
                self._shields -= 1
        if self._deferred and not self._shields:
            self._deferred = False
            raise KeyboardInterrupt

    def result(self) -> T:
        if self.error:
            raise self.error
        return self._result


def run_all(jobs: Sequence[Job[Any]], grace: float = GRACE_SECONDS) -> None:
    """Run jobs to their end, passing on an interrupt. One stuck in a system call is left behind after `grace`."""
    if isinstance(caller := threading.current_thread(), Job) and caller.is_interrupted:
        raise KeyboardInterrupt  # again: a tool caught it, or it fell in a destructor
    try:
        for job in jobs:
            job.start()
        for job in jobs:
            while not job.wait(POLL_SECONDS):
                pass
    except KeyboardInterrupt:
        stop_all(jobs, grace)
        raise


def stop_all(jobs: Sequence[Job[Any]], grace: float) -> None:
    """Interrupt the jobs, and wait up to `grace` seconds for them."""
    started = [job for job in jobs if job.ident]
    for job in started:
        job.interrupt()
    deadline = time.monotonic() + grace
    for job in started:
        job.wait(max(0, deadline - time.monotonic()))


def interruptibly(work: Callable[[], T], grace: float = 0.0) -> T:
    """Call something that may block. A signal ends the main thread's system calls, but nothing ends a job's."""
    if not isinstance(threading.current_thread(), Job):
        return work()
    job = Job(work)
    run_all([job], grace)
    return job.result()


def sleep(seconds: float) -> None:
    """Sleep in short spells, so that a job can be interrupted."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, POLL_SECONDS))


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold an interrupt back until the block is over."""
    global _held
    thread = threading.current_thread()
    if isinstance(thread, Job):
        with thread.shielded():
            yield
    elif thread is threading.main_thread() and not _held and callable(handler := signal.getsignal(signal.SIGINT)):
        caught: list[Any] = []
        signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
        _held = True
        try:
            yield
        finally:
            _held = False
            signal.signal(signal.SIGINT, handler)
            if caught:
                handler(*caught[0])
    else:
        yield
