"""`nb.compare`: agents' scores on the same tasks, with intervals."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from agentnb.errors import AgentnbError, UsageError, require
from agentnb.experiments import statistics
from agentnb.store.sessions import Point
from agentnb.store.store import Store, Stores
from agentnb.support.words import listed, plural
from agentnb.views.diff import diff_view
from agentnb.views.experiments import Contrast, Disagreement, Shown, comparison_view

MOST_AGENTS = 50
MOST_DISAGREEMENTS = 5


@dataclass(frozen=True, repr=False, eq=False)
class Diff(Shown):
    _view: dict[str, str]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Shown):
    """What `compare` found.

    summary: by agent, the `mean` of its tasks' means with a 95% interval, and `pass^k` for scores of 0 and 1.
    differences: for each pair, b less a on the tasks that both did, with a 95% interval.
    tasks: each agent's mean on each task, those on which they differ most first.
    missing: how many rows had no score, and so counted as 0.
    """

    summary: pd.DataFrame
    differences: pd.DataFrame
    tasks: pd.DataFrame
    missing: int
    _rows: pd.DataFrame
    _location: str | None
    _view: dict[str, str] = field(default_factory=dict)

    def diff(self, task: Any, a: Any = None, b: Any = None) -> Diff:
        """Show the worse agent's worst run on a task beside the better one's best. By default, of all the agents."""
        sides = self._sides(task, a, b)
        return Diff(diff_view(self._store, *sides))

    @property
    def _store(self) -> Store:
        # Only one that is open already: a frame from a file could name any server.
        if "session" not in self._rows or not (store := Stores.get().by_location.get(self._location or "")):
            raise UsageError(
                "A diff needs the frame that log.map returned, with its `session` column and its log open."
            )
        return store

    def _sides(self, task: Any, a: Any = None, b: Any = None) -> list[tuple[str, Point]]:
        sessions = self._store.sessions
        rows = self._rows[[label == task for label in self._rows["task"]]]
        ranked = rows.groupby("agent", sort=False)["score"].mean().sort_values(kind="stable")
        if rows.empty or any(agent is not None and agent not in ranked for agent in (a, b)):
            raise UsageError(f"There are no such runs on the task {task!r:.60}. `.tasks` lists the tasks and agents.")
        named = [agent for agent in (a, b) if agent is not None]
        ranked = ranked[ranked.index.isin(named)] if named else ranked
        worst = rows[rows["agent"] == ranked.index[0]].sort_values("score", kind="stable").iloc[0]
        best = rows[rows["agent"] == ranked.index[-1]].sort_values("score", kind="stable").iloc[-1]
        return [
            (
                f"{row['agent']}, scored {row['score']:g} ({row['session']})",
                sessions.head(sessions.named(str(row["session"])) or str(row["session"])),
            )
            for row in (worst, best)
        ]


def compare(frame: Any, score: str = "score") -> Comparison:
    """Compare agents, given a row for each run with its `agent`, `task` and `score`, as from `Log.map`.

    The intervals count tasks and not runs, since runs of one task are alike. A missing score counts as 0.
    score: the column to compare, if it is another.
    """
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame  # polars or Arrow
    rows = checked(frame, score)
    rows["missing"], rows["score"] = rows["score"].isna(), rows["score"].fillna(0.0)
    is_binary = bool(rows["score"].isin([0, 1]).all())
    by_agent = dict(iter(rows.groupby("agent", sort=False, observed=True)))
    if len(by_agent) > MOST_AGENTS:
        raise UsageError(f"compare takes up to {MOST_AGENTS} agents, and the frame has {len(by_agent):,}.")
    grouped = {agent: own.groupby("task", sort=False, observed=True)["score"] for agent, own in by_agent.items()}
    tasks = pd.DataFrame({agent: scores.mean() for agent, scores in grouped.items()})
    tasks = tasks.iloc[np.argsort(-(tasks.max(axis=1) - tasks.min(axis=1)).to_numpy(), kind="stable")]

    summary = pd.DataFrame([summary_of(own, grouped[agent], is_binary) for agent, own in by_agent.items()])
    summary.index = pd.Index([*by_agent], name="agent", tupleize_cols=False)
    pairs = [difference_of(tasks, a, b, is_binary) for a, b in itertools.combinations(by_agent, 2)]
    differences = pd.DataFrame(pairs, columns=["a", "b", "difference", "low", "high", "tasks"])
    result = Comparison(summary, differences, tasks, int(rows["missing"].sum()), rows, frame.attrs.get("log"))
    about = labels_of(frame), remarks_on(result), disagreements(result)
    result._view.update(comparison_view(score, summary, differences, is_binary, *about))
    return result


def checked(frame: Any, score: str) -> pd.DataFrame:
    """Take the columns that a comparison uses, with the scores as numbers."""
    require(frame, pd.DataFrame, "compare takes a DataFrame, such as the one from log.map")
    if lacking := [name for name in ("agent", "task", score) if name not in frame.columns]:
        advice = " Give map a score=, or name the column: compare(frame, score=…)." if score in lacking else ""
        raise UsageError(f"The frame has no column {lacking[0]}. It has: {listed([*map(str, frame.columns)])}.{advice}")
    if frame.empty:
        raise UsageError("The frame has no rows to compare.")
    rows: pd.DataFrame = frame[["agent", "task", *(name for name in ("session",) if name in frame)]].reset_index(
        drop=True
    )
    if rows[["agent", "task"]].isna().any(axis=None):
        raise UsageError("Some rows have no agent or no task.")
    for name, column in {"cost": "cost", "steps": "steps", "score": score}.items():
        try:
            if column in frame:
                rows[name] = pd.to_numeric(frame[column]).to_numpy(dtype=float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The column {column} must hold numbers or bools: {error}.") from None
    if np.isinf(rows["score"]).any():
        raise UsageError(f"The column {score} holds an infinite score.")
    return rows


def summary_of(rows: pd.DataFrame, by_task: Any, is_binary: bool) -> dict[str, float]:
    successes, trials = by_task.sum().to_numpy(), by_task.size().to_numpy()
    means = successes / trials
    estimate = statistics.rate_of(means, len(rows)) if is_binary else statistics.mean_of(means)
    most = int(trials.min()) if is_binary else 0
    return {
        **dict(zip(("mean", "low", "high"), estimate, strict=True)),
        **{f"pass^{k}": statistics.pass_hat(successes, trials, k) for k in range(1, most + 1)},
        **{name: rows[name].mean(skipna=False) for name in ("cost", "steps") if name in rows},
        "tasks": len(means),
        "runs": len(rows),
        "missing": int(rows["missing"].sum()),
    }


def difference_of(tasks: pd.DataFrame, a: Any, b: Any, is_binary: bool) -> tuple[Any, ...]:
    paired = (tasks[b] - tasks[a]).dropna().to_numpy()
    return a, b, *(statistics.difference_of(paired, is_binary) if len(paired) else [np.nan] * 3), len(paired)


def labels_of(frame: Any) -> list[str]:
    judges = {str(name) for name in frame["judged_by"] if pd.notna(name)} if "judged_by" in frame.columns else ()
    is_scripted = "model" in frame.columns and "scripted" in set(frame["model"])
    return [*(["scripted model"] if is_scripted else []), *(f"judged by a model: {name}" for name in sorted(judges))]


def remarks_on(result: Comparison) -> list[str]:
    missing = [f"{count} of {agent}" for agent, count in result.summary["missing"].items() if count]
    remarks = {
        f"{plural(result.missing, 'run')} had no score, and counted as 0: {listed(missing)}.": missing,
        "The agents did not all do the same tasks. A difference uses those that both did.": result.tasks.isna().any(
            axis=None
        ),
        "An interval needs at least two tasks.": result.summary["tasks"].min() < 2,
        "The differences' intervals are not corrected for there being several.": len(result.differences) > 1,
    }
    return [remark for remark, applies in remarks.items() if applies]


def disagreements(result: Comparison) -> list[Disagreement]:
    """Describe the tasks on which the agents differ most, each with two of its runs if the log is at hand."""
    found = []
    for task, means in result.tasks.head(MOST_DISAGREEMENTS).iterrows():
        if means.max() > means.min():
            contrast = None
            with suppress(AgentnbError):  # the frame is from elsewhere, or the sessions have been forgotten
                contrast = Contrast.of(result._store, "", *result._sides(task))
            found.append(
                Disagreement(str(task), {str(agent): mean for agent, mean in means.dropna().items()}, contrast)
            )
    return found
