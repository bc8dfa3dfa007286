"""Ready-made questions to ask of a log."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from agentnb.support.words import plural
from agentnb.views.experiments import Shown
from agentnb.views.formatting import dollars
from agentnb.views.html import Bundle
from agentnb.views.summary import Bar, BarChart, summary_view
from agentnb.views.text import gist

if TYPE_CHECKING:
    from pandas import DataFrame

RECIPES = {
    "cost_by_model": """
SELECT model, sum(cost) AS cost, count(*) AS steps, count(*) - count(cost) AS unpriced,
    sum(output_tokens) AS output_tokens
FROM steps WHERE status = 'completed' OR cost IS NOT NULL
GROUP BY model ORDER BY cost DESC NULLS LAST, model
""",
    "slowest_tools": """
SELECT name, avg(ms) AS mean_ms, max(ms) AS max_ms, count(*) AS calls
FROM tool_calls
GROUP BY name ORDER BY mean_ms DESC NULLS LAST, name
""",
    "cache_hit_rate": """
SELECT model,
    sum(cache_read_tokens) / nullif(sum(input_tokens + cache_read_tokens + coalesce(cache_write_tokens, 0)), 0)
        AS hit_rate,
    sum(cache_read_tokens) AS cache_read_tokens
FROM steps WHERE status = 'completed'
GROUP BY model ORDER BY hit_rate DESC NULLS LAST, model
""",
    "failures": """
SELECT place, sum(times)::BIGINT AS failures, count(run_id) AS runs
FROM (
    SELECT 'tool ' || name AS place, run_id, count(*) AS times FROM tool_calls WHERE status = 'failed' GROUP BY ALL
    UNION ALL
    SELECT 'model ' || coalesce(model, 'unknown'), run_id, count(*) FROM steps WHERE failure <> 'interrupted'
    GROUP BY ALL
    UNION ALL
    SELECT 'whole run', run_id, count(*) FROM events WHERE kind = 'run_failed' GROUP BY ALL
)
GROUP BY place ORDER BY failures DESC, place
""",
}
MAX_BARS = 8


class Chart(NamedTuple):
    title: str
    words: Callable[[float], str]
    if_empty: str
    full: float | None = None  # the value of a whole bar, if not the largest


CHARTS = {
    "cost_by_model": Chart("Cost by model", dollars, "no steps"),
    "slowest_tools": Chart("Slowest tools, on average", lambda ms: f"{ms:,.0f} ms", "no tool calls"),
    "cache_hit_rate": Chart("Cache hit rate", "{:.0%}".format, "no steps", 1),
    "failures": Chart("Where runs fail", "{:,.0f}".format, "nothing failed"),
}


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Shown):
    """The answer to each recipe. It shows as bar charts of their first two columns."""

    cost_by_model: DataFrame
    slowest_tools: DataFrame
    cache_hit_rate: DataFrame
    failures: DataFrame

    @cached_property
    def _view(self) -> Bundle:  # type: ignore[override]
        return summary_view([chart_of(name, getattr(self, name)) for name in CHARTS])


def chart_of(name: str, answer: DataFrame) -> BarChart:
    chart, top = CHARTS[name], answer.iloc[:MAX_BARS, :2].astype(object)
    rows: list[Any] = top.where(top.notna(), None).to_numpy().tolist()
    longest = chart.full or max((value or 0 for _, value in rows), default=0) or 1
    bars = [
        Bar(
            gist(label or "not recorded", 40),
            (value or 0) / longest,
            "unknown" if value is None else chart.words(value),
        )
        for label, value in rows
    ]
    unpriced = int(answer["unpriced"].sum()) if "unpriced" in answer else 0
    remarks = [
        "" if rows else chart.if_empty,
        f"{len(answer) - len(rows):,} more in .{name}" if len(answer) > len(rows) else "",
        f"without {plural(unpriced, 'step')} of unknown price" if unpriced else "",
    ]
    return BarChart(chart.title, bars, " · ".join(filter(None, remarks)))


def summary(sql: Callable[[str], DataFrame]) -> Summary:
    return Summary(**{name: sql(query) for name, query in RECIPES.items()})
