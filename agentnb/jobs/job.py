"""Working through a job's rows, so many at a time."""

import queue
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, suppress
from typing import Any, Self

from agentnb.errors import UsageError
from agentnb.harness.agent import Agent
from agentnb.harness.effects import HasEffects
from agentnb.harness.nesting import CallHost
from agentnb.housekeeping import erasing
from agentnb.jobs import matching, tasks
from agentnb.jobs.executors import Threads, check_travels, executor_of
from agentnb.jobs.listing import RowsAskedFor
from agentnb.jobs.matching import Reachable
from agentnb.jobs.pace import Pace
from agentnb.jobs.progress import Bar, open_bar
from agentnb.jobs.results import Result, results_in
from agentnb.jobs.rows import Row, check_count
from agentnb.jobs.tasks import Task
from agentnb.replay.reads import Inputs, ReadRecorder
from agentnb.store.sessions import check_name
from agentnb.store.store import Store
from agentnb.support.interrupts import POLL_SECONDS
from agentnb.support.words import plural
from agentnb.views.formatting import dollars, not_checked


class Job:
    """Runs rows, in one batch or several, under one budget and one progress bar. Use it in a `with` block."""

    def __init__(
        self, store: Store, name: str, concurrency: int | None, budget: float | None, executor: Any, progress: bool
    ) -> None:
        self._concurrency = (8 if executor is None else 64) if concurrency is None else concurrency
        check_count("concurrency", self._concurrency)
        if budget is not None and not (isinstance(budget, int | float) and budget >= 0):
            raise UsageError(f"budget is a number of dollars, 0 or more, not {budget!r}.")
        self.store, self.name, self.budget, self._progress = store, check_name(name), budget, progress
        self.title = name  # of its progress bar
        self.most_runs: int | None = None  # if later batches will bring more rows
        self.notice = ""  # to print before it first spends
        self._executor = Threads() if executor is None else executor_of(executor)
        self._host = CallHost.current() if executor is None else None
        self._pace = Pace(store.location, through_log=executor is not None, budget=budget)
        self._rows: list[Row] = []
        self._reachable: dict[Agent, Reachable] = {}
        self._unchecked: dict[str, None] = {}
        self._working: dict[Future[Result], tuple[Row, Task]] = {}
        self._finished = queue.SimpleQueue[Future[Result]]()
        self._stack = ExitStack()
        self._bar: Bar | None = None
        self._done, self._has_worked = 0, False
        self._cost, self._is_priced, self._statuses = 0.0, True, Counter[str]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._stack:
            if self._bar:  # an experiment may need fewer runs than it was allowed, and a part-filled bar looks stuck
                self._show_progress()
                self._bar.close(keep=self._has_worked and not self.most_runs)

    @property
    def cost(self) -> float | None:
        """What all its rows have cost, the replayed ones too."""
        return self._cost if self._is_priced else None

    @property
    def is_spent(self) -> bool:
        return self._pace.is_spent()

    def not_checked(self) -> list[str]:
        """Say what the replayed rows read that could not be checked, if anything."""
        replayed = [row.result.ended_at or 0 for row in self._rows if row.replayed]
        remarks = not_checked([*self._unchecked], min(replayed, default=None))
        return [f"Replayed {plural(len(replayed), 'row')}. {remark}" for remark in remarks]

    def run(self, rows: Sequence[Row], are_counted: bool = True) -> None:
        """Give each row its result: from the log if it is there, and else by working on it."""
        for agent in {row.reader for row in rows} - self._reachable.keys():
            # What changes from here on is the job's own doing.
            recorder = ReadRecorder(inputs := Inputs(self.store, agent), lambda reads: None)
            self._stack.callback(recorder.finish)
            self._reachable[agent] = Reachable(inputs, recorder, recorder.reachable())
        self._unchecked |= dict.fromkeys(matching.place(self.store, self.name, rows, self._reachable))
        self.store.derived(RowsAskedFor).add(row.session_id for row in rows)
        for row in rows:
            self._charge(Result(), row.result)
        self._pace.count(sum(row.result.cost or 0 for row in rows))
        self._rows += rows if are_counted else ()
        waiting = deque(row for row in rows if not row.replayed)
        if waiting:
            self._done = len(self._rows) - (len(waiting) if are_counted else 0)
            self._show_progress()  # before the check, which may have an SDK to load
            self._check(waiting)
            self._work(waiting, are_counted)
            self._count_children(rows)

    def _work(self, waiting: deque[Row], are_counted: bool) -> None:
        self._has_worked = True
        try:
            while self._hand_out(waiting):
                with suppress(queue.Empty):
                    self._take_in(self._finished.get(timeout=POLL_SECONDS))
                    self._done += are_counted
                self._show_progress()
        except BaseException:
            for future in self._working:
                future.cancel()
            if isinstance(self._executor, Threads):
                self._executor.interrupt()
            raise

    def _show_progress(self) -> None:
        if not self._progress:
            return
        total = self.most_runs or len(self._rows)
        if not self._bar:
            if self.notice and not self.is_spent:
                print(self.notice, flush=True)
            self._bar = open_bar(self.title, self._done, total)
        self._bar.show(self._done, total, self._tally())

    def _check(self, rows: Sequence[Row]) -> None:
        """Raise what would fail every row. A worker has keys of its own, so it checks its own."""
        if self._host:
            self._host.check_depth()
        for row in {row.reader: row for row in rows}.values():
            if isinstance(self._executor, Threads):
                row.agent.check()
                if row.user and isinstance(row.user.player, Agent):
                    row.user.player.check()
            check_travels(self._executor, Task(self.store.location, "", row.agent, None, self._pace, user=row.user))

    def _hand_out(self, waiting: deque[Row]) -> bool:
        """Start as many rows as there is room for, and tell whether any is at work."""
        while waiting and len(self._working) < self._concurrency and not self._pace.is_spent():
            row = waiting.popleft()
            offers = () if row.result.run_id else row.offers  # a run that has begun has them already
            started = None
            if row.prompt:
                with erasing.storing(self.store, offers):
                    started = tasks.opening(self.store, row.agent, row.prompt, offers, row.session_id, row.state)
                    erasing.reserve(self.store, row.session_id, started)
            task = Task(self.store.location, row.session_id, row.agent, started, self._pace, self.name)
            task.user, task.trial = row.user, row.trial_of
            task.host, task.outer = self._host, self._reachable[row.reader].recorder
            future = self._executor.submit(Task.result, task)
            self._working[future] = row, task
            future.add_done_callback(self._finished.put)
        return bool(self._working)

    def _take_in(self, future: Future[Result]) -> None:
        row, task = self._working.pop(future)
        try:
            result = future.result()
        except (BrokenExecutor, HasEffects):
            raise
        except Exception as error:  # the executor's own, such as for a task that killed worker after worker
            result = task.result_after(error)
        self._charge(row.result, result)
        self._statuses[result.status] += 1
        row.result = result

    def _charge(self, before: Result, after: Result) -> None:
        self._cost += (after.cost or 0) - (before.cost or 0)
        self._is_priced &= after.cost is not None

    def _count_children(self, rows: Sequence[Row]) -> None:
        """Add the cost of the children that a task has not heard from: they worked elsewhere, or before it resumed."""
        worked = {row.result.run_id: row for row in rows if row.result.run_id and not row.replayed}
        parents = {worked[id].session_id: worked[id] for id in self.store.with_children(list(worked))}
        for session_id, result in results_in(self.store, list(parents)):
            row = parents[session_id]
            self._charge(row.result, result)
            row.result = row.result._replace(cost=result.cost)

    def _tally(self) -> str:
        statuses = [f"{self._statuses[status]:,} {status}" for status in ("failed", "paused") if self._statuses[status]]
        return " · ".join(["cost unknown" if self.cost is None else dollars(self.cost), *statuses])
