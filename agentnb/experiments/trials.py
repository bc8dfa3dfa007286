"""An experiment's trials: forks of one run, each continued and scored as a row of one job."""

import numbers
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from agentnb import events as ev
from agentnb.errors import UsageError, require
from agentnb.harness.agent import Agent
from agentnb.harness.effects import refuse_effects
from agentnb.harness.run import Run
from agentnb.jobs.job import Job
from agentnb.jobs.listing import RowsAskedFor
from agentnb.jobs.rows import Row, check_count
from agentnb.jobs.scoring import Score, Scorer
from agentnb.jobs.tables import spending_limit
from agentnb.state.jobs import Experiment
from agentnb.state.loading import load_children
from agentnb.state.trace import spending_of, traces_of
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.words import plural
from agentnb.views.experiments import Finding
from agentnb.views.formatting import dollars

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_FRUITLESS = 8  # trials in a row that say nothing


@dataclass(frozen=True)
class Limits:
    threshold: float
    max_runs: int
    budget: float | None
    concurrency: int | None
    all_tools: bool
    executor: Any
    progress: bool

    def __post_init__(self) -> None:
        check_count("max_runs", self.max_runs)
        require(self.threshold, numbers.Real, "threshold= takes a number")
        require(self.all_tools, bool, "all_tools= takes True or False")


class Fork(NamedTuple):
    """Where a trial starts, and how its context is edited first."""

    position: int
    edits: Sequence[ev.ContextEdited] = ()


class Trials:
    """Makes the trials, within the limits."""

    def __init__(self, job: Job, run: Run, agent: Agent, scorer: Scorer, limits: Limits) -> None:
        self.run, self.scorer = run, scorer
        self.rows: list[Row] = []
        self.stopped_by = ""  # the limit that ended them, in words
        self._job, self._agent, self._limits = job, agent, limits
        self._made = Counter[str]()
        self._steps = steps_of(run._history)

    def original_score(self) -> float | None:
        """Score the run itself, and write nothing in its session. None if it did not complete."""
        if self.run.status != "completed":
            return None
        self.run.read_as(self._agent.output)
        [scores] = self.scorer.scores_of(self._job, [self.run], [None])
        if (value := value_of(scores)) is None:
            raise UsageError(f"The run itself cannot be scored. {scores[0].reason}")
        return value

    def succeeds(self, score: float | None) -> bool:
        return score is not None and score >= self._limits.threshold

    def make(self, forks: Sequence[Fork]) -> list[bool | None]:
        """Continue as many of these as the limits allow, and tell which succeeded. None says nothing either way."""
        self.stopped_by = self._limit_reached()
        rows = [] if self.stopped_by else [*map(self._row, forks[: self._limits.max_runs - len(self.rows)])]
        if rows:
            self._job.run(rows)
            self.scorer.score_rows(self._job, rows)
            self.rows += [row for row in rows if row.result.run_id or row.result.error]
        return [*map(self.outcome_of, rows)]

    def outcome_of(self, row: Row) -> bool | None:
        """Tell whether a trial succeeded. An outage, the budget or a broken scorer is not the agent's failure."""
        if row.result.status != "completed":
            return False if row.result.is_outcome else None
        return None if (value := value_of(row.scores)) is None else self.succeeds(value)

    def table(self, **columns: Sequence[Any]) -> "DataFrame":
        import pandas as pd

        rows = self.rows
        table = pd.DataFrame(
            {
                **columns,
                "score": pd.Series([value_of(row.scores) for row in rows], dtype=float),
                "success": pd.Series([*map(self.outcome_of, rows)], dtype="boolean"),
                **{field: [getattr(row.result, field) for row in rows] for field in ("status", "text", "steps")},
                "cost": pd.Series([row.result.cost for row in rows], dtype=float),
                "error": [row.error for row in rows],
                "run_id": [row.result.run_id for row in rows],
                "session": [row.session_id for row in rows],
                "replayed": [row.replayed for row in rows],
            }
        )
        return table.assign(judged_by=self.scorer.judge) if self.scorer.judge else table

    @property
    def cost(self) -> float | None:
        return self._job.cost

    def facts(self) -> list[str]:
        replayed = sum(row.replayed for row in self.rows)
        cost = "cost unknown" if self.cost is None else dollars(self.cost)
        return [plural(len(self.rows), "continuation"), *([f"{replayed} replayed"] if replayed else []), cost]

    def labels(self) -> list[str]:
        scripted = ["scripted model"] if self._agent.models[0].name == "scripted" else []
        return [*scripted, *([f"judged by a model: {self.scorer.judge}"] if self.scorer.judge else [])]

    def remarks(self) -> list[str]:
        """Say what the reader must know about the evidence."""
        return [*self._unused(), *self._job.not_checked()]

    def record(self, found: Finding, tallies: list[tuple[str, int, int]], quotes: Sequence[str] = ()) -> None:
        """Keep the finding in the log, where an export finds it."""
        job, run = self._job, self.run
        job.store.derived(RowsAskedFor).add([run.session_id])
        words = found.verdict, found.headline, found.detail, [*found.labels], [*quotes, *self._unused()]
        experiment = Experiment(job.title, job.name, run.session_id, run.id, *words, tallies, self.cost)
        if [experiment] != [earlier.value for earlier in job.store.records.read(Experiment, key=job.name)[-1:]]:
            job.store.records.add(experiment, key=job.name)

    def _unused(self) -> list[str]:
        unused = [row for row in self.rows if self.outcome_of(row) is None]
        return [f"Left out: {plural(len(unused), 'trial')} with no outcome ({unused[0].error})."] if unused else []

    def _limit_reached(self) -> str:
        recent = self.rows[-MOST_FRUITLESS:]
        if len(self.rows) >= self._limits.max_runs:
            return f"It reached max_runs={self._limits.max_runs}. Raise that, and it goes on from here."
        if self._job.is_spent:
            return "It reached its budget. Raise that, and it goes on from here."
        if len(recent) == MOST_FRUITLESS and all(self.outcome_of(row) is None for row in recent):
            return f"{MOST_FRUITLESS} trials in a row had no outcome. Fix the cause, and run it again."
        return ""

    def _steps_left(self, position: int) -> int | None:
        """Count the steps that the run still had there. With a fresh allowance, a late fork would have an edge."""
        if self._agent.max_steps is None:
            return None
        return max(self._agent.max_steps, len(self._steps)) - sum(start < position for start in self._steps)

    def _row(self, fork: Fork) -> Row:
        start = self._job.store.sessions.canonical(Point(self.run.session_id, fork.position))
        agent = self._agent.replace(max_steps=self._steps_left(fork.position))
        row = Row(None, agent, start, fork.edits, reach=self._agent, task=fork.position, is_listed=False)
        row.trial_of = "all tools" if self._limits.all_tools else "no effects"
        row.trial = self._made[repr(fork)]
        self._made[repr(fork)] += 1
        return row


def value_of(scores: Sequence[ev.RunScored]) -> float | None:
    """Pick the one score that an experiment goes by."""
    named = {score.name: score.value for score in scores}
    if len(named) > 1 and "score" not in named:
        raise UsageError(f'An experiment needs one score, and got {", ".join(named)}. Call one of them "score".')
    return named.get("score", next(iter(named.values()), None))


@contextmanager
def trials_of(
    kind: str, run: Run, first: int, agent: Agent, score: Score, judge: Any, limits: Limits
) -> Iterator[Trials]:
    """Check an experiment, and open its job. `first` is the earliest position that it will fork at."""
    store = run._store
    if run.status == "running":
        raise UsageError("The run is still in progress. Wait until it stops.")
    scorer = Scorer(score, judge, agent, has_items=False)
    if not limits.all_tools:
        refuse_effects(agent)
    with Job(store, f"{kind}:{run.id}", limits.concurrency, limits.budget, limits.executor, limits.progress) as job:
        job.title, job.most_runs = kind, limits.max_runs
        job.notice = largest_cost(kind, cost_from(store, run, first), agent, limits)
        yield Trials(job, run, agent, scorer, limits)


def cost_from(store: Store, run: Run, position: int) -> float | None:
    """Add up what a run cost from this position on."""
    traces = traces_of(run._history[position:])
    load_children(store, traces, with_summaries=False)
    return spending_of(traces).cost


def largest_cost(kind: str, each: float | None, agent: Agent, limits: Limits) -> str:
    count = limits.max_runs
    estimate = "at an unknown price" if each is None else f"or {dollars(each * count)} if each costs what the run did"
    limit = spending_limit(limits.budget, None if agent.budget is None else agent.budget * count)
    return f"{kind}: at most {plural(count, 'continuation')}, {estimate}. {limit}"


def run_among(store: Store, events: Sequence[ev.Event], position: int) -> Run:
    """Find the run that is under way at a position: the last to start there or before."""
    started = [event for event in events[: position + 1] if isinstance(event.body, ev.RunStarted)]
    if not started:
        raise UsageError("This session has no run to experiment on. Give it a prompt first.")
    return Run.among(store, events, started[-1])


def steps_of(history: Sequence[ev.Event]) -> list[int]:
    """List where each step of the last prompt starts. A step that was sent again counts once, at its last attempt."""
    prompt = max(event.position for event in history if ev.is_prompt(event))
    return [*{e.body.step: e.position for e in history[prompt:] if isinstance(e.body, ev.StepStarted)}.values()]
