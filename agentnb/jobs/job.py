"""Working through a job's rows, so many at a time."""

import queue
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from agentnb.harness import output
from agentnb.harness.agent import Agent
from agentnb.harness.nesting import CallHost
from agentnb.harness.run import Run
from agentnb.housekeeping import erasing
from agentnb.jobs import tasks
from agentnb.jobs.executors import Threads, check_travels
from agentnb.jobs.matching import Reachable
from agentnb.jobs.pace import Pace
from agentnb.jobs.rows import Row
from agentnb.jobs.tasks import Result, Task
from agentnb.replay.reads import Inputs, ReadRecorder
from agentnb.store.store import Store
from agentnb.support.interrupts import POLL_SECONDS
from agentnb.support.words import plural
from agentnb.views.formatting import not_checked

if TYPE_CHECKING:
    from pandas import DataFrame


@contextmanager
def recording_reads(store: Store, agents: Iterable[Agent]) -> Iterator[dict[Agent, Reachable]]:
    """Take in what each agent's tools can reach. What changes in the block is the job's own doing."""
    with ExitStack() as stack:
        reachable = {}
        for agent in agents:
            recorder = ReadRecorder(inputs := Inputs(store, agent), lambda reads: None)
            stack.callback(recorder.finish)
            reachable[agent] = Reachable(inputs, recorder, recorder.reachable())
        yield reachable


class MapJob:
    def __init__(
        self,
        store: Store,
        name: str,
        rows: Sequence[Row],
        executor: Executor | None,
        budget: float | None,
        reachable: Mapping[Agent, Reachable],
    ) -> None:
        self._store, self._name, self._rows, self._reachable = store, name, rows, reachable
        self._executor = executor or Threads()
        self._host = None if executor else CallHost.current()
        self._cost, self._failed = sum(row.result.cost or 0 for row in rows), 0
        self._is_priced = all(row.result.cost is not None for row in rows)
        self._pace = Pace(store.location, through_log=bool(executor), budget=budget, spent=self._cost)
        self._waiting = deque(row for row in rows if not row.replayed)
        self._working: dict[Future[Result], tuple[Row, Task]] = {}
        self._finished = queue.SimpleQueue[Future[Result]]()

    def work(self, concurrency: int, progress: bool) -> None:
        from tqdm.auto import tqdm  # a widget in a notebook, where stderr shows on red

        self._check()
        done = len(self._rows) - len(self._waiting)
        total = len(self._rows)
        with tqdm(desc=self._name, total=total, initial=done, unit=" runs", delay=0.5, disable=not progress) as bar:
            try:
                while self._hand_out(concurrency):
                    with suppress(queue.Empty):
                        self._take_in(self._finished.get(timeout=POLL_SECONDS))
                        bar.set_postfix_str(self._tally(), refresh=False)
                        bar.update()
            except BaseException:
                for future in self._working:
                    future.cancel()
                if isinstance(self._executor, Threads):
                    self._executor.interrupt()
                raise

    def table(self, keeps_labels: bool, unchecked: Sequence[str]) -> "DataFrame":
        import pandas as pd

        self._count_children()
        names = {session_id: name for name, session_id in self._store.sessions.names().items()}
        columns: dict[str, list[Any]] = {
            "prompt": [row.prompt for row in self._rows],
            "model": [row.agent.models[0].name for row in self._rows],
            **{field: [getattr(row.result, field) for row in self._rows] for field in ("status", "text")},
            "output": [output_of(row) for row in self._rows],
            **{field: [getattr(row.result, field) for row in self._rows] for field in ("cost", "error", "run_id")},
            "session": [names.get(row.session_id, row.session_id) for row in self._rows],
            "replayed": [row.replayed for row in self._rows],
        }
        table = pd.DataFrame(columns).astype({"cost": float})
        table["output"] = pd.Series(columns["output"], dtype=object)  # a missing one must not turn integers to floats
        if keeps_labels and self._rows:
            table.index = self._rows[0].labels.take([row.item for row in self._rows])
        replayed = [row.result.ended_at or 0 for row in self._rows if row.replayed]
        for said in not_checked(unchecked, min(replayed, default=None)):
            warnings.warn(f"Replayed {plural(len(replayed), 'row')}. {said}", stacklevel=3)
        return table

    def _check(self) -> None:
        """What would fail every row is raised instead. A worker has keys of its own, so it checks its own."""
        if self._host:
            self._host.check_depth()
        for agent in {row.agent for row in self._waiting}:
            if isinstance(self._executor, Threads):
                agent.check()
            check_travels(self._executor, Task(self._store.location, "", agent, None, self._pace))

    def _hand_out(self, concurrency: int) -> bool:
        """Whether anything is at work."""
        while self._waiting and len(self._working) < concurrency and not self._pace.is_spent():
            row = self._waiting.popleft()
            offers = () if row.result.run_id else row.offers  # a run that has begun has them already
            started = None
            if row.prompt:
                with erasing.storing(self._store, offers):
                    started = tasks.opening(self._store, row.agent, row.prompt, offers, row.session_id)
                    erasing.reserve(self._store, row.session_id, started)
            task = Task(self._store.location, row.session_id, row.agent, started, self._pace, self._name, self._host)
            task.outer = self._reachable[row.agent].recorder
            future = self._executor.submit(Task.result, task)
            self._working[future] = row, task
            future.add_done_callback(self._finished.put)
        return bool(self._working)

    def _take_in(self, future: Future[Result]) -> None:
        row, task = self._working.pop(future)
        try:
            result = future.result()
        except BrokenExecutor:
            raise
        except Exception as error:  # the executor's own, such as for a task that killed worker after worker
            result = task.result_after(error)
        self._cost += (result.cost or 0) - (row.result.cost or 0)
        self._is_priced &= result.cost is not None
        self._failed += result.status == "failed"
        row.result = result

    def _count_children(self) -> None:
        """A task has not heard from those that worked elsewhere, or before it resumed."""
        worked = {row.result.run_id: row for row in self._rows if row.result.run_id and not row.replayed}
        for run_id in self._store.with_children(list(worked)):
            cost = Run(self._store, self._store.run_events(run_id)).total_cost
            worked[run_id].result = worked[run_id].result._replace(cost=cost)

    def _tally(self) -> str:
        cost = f"${self._cost:,.2f}" if self._is_priced else "cost unknown"
        return f"{cost}, {self._failed} failed" if self._failed else cost


def output_of(row: Row) -> Any:
    is_typed = row.agent.output and row.result.status == "completed"
    return output.validated(row.agent.output, row.result.text) if is_typed else None
