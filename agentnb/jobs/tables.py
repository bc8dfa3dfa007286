"""A job's rows as the table that `Log.map` returns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agentnb.harness import output
from agentnb.harness.agent import Agent
from agentnb.jobs.job import Job
from agentnb.jobs.rows import Row
from agentnb.jobs.scoring import Scorer
from agentnb.state.run_state import total_cost
from agentnb.store.store import Store
from agentnb.support.words import plural
from agentnb.views.formatting import dollars

if TYPE_CHECKING:
    from pandas import DataFrame


def table_of(store: Store, rows: Sequence[Row], scorer: Scorer | None, with_positions: bool) -> "DataFrame":
    import pandas as pd

    names = {session_id: name for name, session_id in store.sessions.names().items()}
    columns: dict[str, list[Any]] = {
        "prompt": [row.prompt for row in rows],
        "model": [row.agent.models[0].name for row in rows],
        **{field: [getattr(row.result, field) for row in rows] for field in ("status", "text")},
        "output": [output_of(row) for row in rows],
        "cost": [row.result.cost for row in rows],
        "error": [row.error for row in rows],
        "run_id": [row.result.run_id for row in rows],
        "session": [names.get(row.session_id, row.session_id) for row in rows],
        "replayed": [row.replayed for row in rows],
        "task": [row.task for row in rows],
        "agent": [row.agent_name for row in rows],
        "trial": [row.trial for row in rows],
    }
    if with_positions:
        columns["position"] = [row.start and row.start.length for row in rows]
    if scorer:
        columns["steps"] = [row.result.steps for row in rows]
    if scorer and scorer.judge:
        columns["judged_by"] = [scorer.judge] * len(rows)
    table = pd.DataFrame(columns).astype({"cost": float})
    table["output"] = pd.Series(columns["output"], dtype=object)  # a missing one must not turn integers to floats
    if scorer:
        values = [row.values for row in rows]
        for name in {name: None for named in values for name in named} or ["score"]:
            column = f"score_{name}" if name in columns else name
            table[column] = pd.Series([named.get(name) for named in values], dtype=float)
    table.attrs["log"] = store.location  # for `compare` to find the runs
    return table


def output_of(row: Row) -> Any:
    is_typed = row.agent.output and row.result.status == "completed"
    return output.validated(row.agent.output, row.result.text) if is_typed else None


def unscored(rows: Sequence[Row]) -> list[str]:
    """Say how many completed rows got no score, if any, and why the first did not."""
    found = [row for row in rows if row.scores and not row.values]
    return [f"{plural(len(found), 'row')} completed but got no score. {found[0].error}"] if found else []


def largest_cost(job: Job, rows: Sequence[Row]) -> str:
    """Say the most that a job can spend on these rows."""
    return f"{job.name}: {plural(len(rows), 'row')}. {spending_limit(job.budget, total_cost(map(limit_of, rows)))}"


def limit_of(row: Row) -> float | None:
    """Add up the budgets of all the runs that a row may take."""
    if not row.user:
        return row.agent.budget
    users = [row.user.player.budget] * (row.user.max_turns - 1) if isinstance(row.user.player, Agent) else []
    return total_cost([row.agent.budget] * row.user.max_turns + users)


def spending_limit(budget: float | None, runs_budgets: float | None) -> str:
    """Say where spending stops: at the job's budget, or when every run has spent its own."""
    if budget is not None and (runs_budgets is None or budget <= runs_budgets):
        return f"It stops at its budget of {dollars(budget)}."
    if runs_budgets is None:
        return "Nothing limits its cost: give it a budget=."
    return f"The runs' own budgets allow {dollars(runs_budgets)} in all; budget= sets a lower limit."
