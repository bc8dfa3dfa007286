"""The bridges between the one, blocking core and `async` code. No event loop is patched or re-entered."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from agentnb.support.interrupts import Job
from agentnb.support.loops import BackgroundLoops, result_of

T = TypeVar("T")

# The loop of whoever awaits the run. Async tools run there, so that they can use what belongs to it.
callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("callers_loop", default=None)
# An async tool that starts a blocking run stalls its loop, so that run's tools get the next one.
loop_level: ContextVar[int] = ContextVar("loop_level", default=0)


def wait_on(awaitable: Awaitable[T]) -> T:
    async def settled() -> tuple[Any, BaseException | None]:
        callers_loop.set(None)
        loop_level.set(loop_level.get() + 1)
        try:
            return await awaitable, None
        except BaseException as error:  # SystemExit would otherwise stop the loop
            return None, error

    loop = callers_loop.get() or BackgroundLoops.get().at(loop_level.get())
    value: T
    value, error = result_of(asyncio.run_coroutine_threadsafe(settled(), loop))
    if error:
        raise error
    return value


async def in_thread(work: Callable[[], T]) -> T:
    """Cancelling it interrupts the work, and waits until that has stopped."""
    loop, finished = asyncio.get_running_loop(), asyncio.Event()

    def work_for_caller() -> T:
        callers_loop.set(loop)
        return work()

    def report() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(finished.set)

    job = Job(work_for_caller, when_done=report)
    job.start()
    try:
        await finished.wait()
    except asyncio.CancelledError:
        job.interrupt()
        await finished.wait()
        raise
    return job.result()
