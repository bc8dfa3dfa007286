"""Handing runs to any `concurrent.futures.Executor`."""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from agentnb.errors import UsageError
from agentnb.harness import runs
from agentnb.harness.agent import Agent
from agentnb.harness.nesting import CallHost
from agentnb.harness.run import Run
from agentnb.housekeeping import erasing
from agentnb.jobs import tasks
from agentnb.jobs.pace import Pace
from agentnb.sharing import Offer
from agentnb.state.progress import derived_id
from agentnb.store.sessions import new_id
from agentnb.store.store import Store
from agentnb.support.interrupts import Job, stop_all

T = TypeVar("T")
STOPPING_SECONDS = 2.0


class Threads(Executor):
    """A thread for each task. Unlike a pool's, these can be interrupted, and so pause their runs."""

    def __init__(self) -> None:
        self._jobs: list[Job[None]] = []

    def submit(self, work: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        future = Future[T]()
        future.set_running_or_notify_cancel()
        self._jobs = [job for job in self._jobs if not job.is_done]
        self._jobs.append(Job(lambda: settle(future, lambda: work(*arguments, **options))))
        self._jobs[-1].start()
        return future

    def interrupt(self) -> None:
        stop_all(self._jobs, STOPPING_SECONDS)


def settle(future: Future[T], work: Callable[[], T]) -> None:
    with suppress(InvalidStateError):  # it was cancelled
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


def executor_of(given: Any) -> Executor:
    """Check `executor=`. A Dask client stands for its executor."""
    executor = given.get_executor(pure=False) if hasattr(given, "get_executor") else given
    if not isinstance(executor, Executor):
        raise UsageError(f"executor= takes a concurrent.futures.Executor or a Dask client, not {given!r:.60}.")
    return executor


def check_travels(executor: Executor, task: tasks.Task) -> None:
    """Raise here what the executor would bury in an error of its own."""
    if not isinstance(executor, Threads | ThreadPoolExecutor):
        pickle.dumps(task)


def submit(
    store: Store, executor: Executor, prompt: str, agent: Agent, offers: Sequence[Offer], session_id: str | None
) -> Future[Run]:
    runs.opening(agent, prompt)
    # A tool that is entered again after a crash finds the run that it had handed over.
    host = CallHost.current()
    key = derived_id("key", host.run_id, *host.place_of(agent, prompt)) if host else new_id("key")
    with erasing.storing(store, offers):
        started = tasks.opening(store, agent, prompt, offers, key)
        task = tasks.Task(
            store.location, session_id or derived_id("ses", key), agent, started, Pace(store.location, False)
        )
        check_travels(executor, task)
        with store.exclusive():
            if not store.sessions.exists(task.session_id):
                store.sessions.create(session_id=task.session_id)
            erasing.reserve(store, task.session_id, started)

    handed, future = executor.submit(tasks.Task.run_id, task), Future[Run]()
    handed.add_done_callback(lambda _: settle(future, lambda: Run(store, store.run_events(handed.result()), agent)))
    future.add_done_callback(lambda _: future.cancelled() and handed.cancel())
    return future
