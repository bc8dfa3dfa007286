"""Ready-made questions to ask of a log."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

from agentnb.views.formatting import dollars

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


CHARTS = {
    "cost_by_model": Chart("Cost by model", dollars, "no steps"),
    "slowest_tools": Chart("Slowest tools, on average", lambda ms: f"{ms:,.0f} ms", "no tool calls"),
    "cache_hit_rate": Chart("Cache hit rate", "{:.0%}".format, "no steps"),
    "failures": Chart("Where runs fail", "{:,.0f}".format, "nothing failed"),
}


class Bar(NamedTuple):
    label: str
    share: float  # of the longest
    figure: str


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The answer to each recipe. It shows as bar charts of their first two columns."""

    cost_by_model: DataFrame
    slowest_tools: DataFrame
    cache_hit_rate: DataFrame
    failures: DataFrame

    def __repr__(self) -> str:
        lines = []
        for chart, bars in self._charts():
            width = max((len(bar.label) for bar in bars), default=0)
            drawn = [f"  {bar.label:<{width}} {'█' * round(20 * bar.share):<20} {bar.figure}" for bar in bars]
            lines += [chart.title, *(drawn or [f"  {chart.if_empty}"])]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        figures = (
            f'<figure style="margin:0"><figcaption><b>{chart.title}</b></figcaption>'
            f"<table>{''.join(map(row_of, bars)) or f'<tr><td>{chart.if_empty}</td></tr>'}</table></figure>"
            for chart, bars in self._charts()
        )
        style = "display:flex;flex-wrap:wrap;gap:1em 2.5em"
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(figures)}</div>'

    def _charts(self) -> Iterator[tuple[Chart, list[Bar]]]:
        for name, chart in CHARTS.items():
            yield chart, bars_of(getattr(self, name), chart)


def bars_of(answer: DataFrame, chart: Chart) -> list[Bar]:
    top = answer.iloc[:MAX_BARS, :2].astype(object)
    rows: list[Any] = top.where(top.notna(), None).to_numpy().tolist()
    longest = max((value or 0 for _, value in rows), default=0) or 1
    return [
        Bar((label or "not recorded")[:40], (value or 0) / longest, "unknown" if value is None else chart.words(value))
        for label, value in rows
    ]


def row_of(bar: Bar) -> str:
    drawn = f'<div style="background:#4c8bf5;height:0.8em;width:{120 * bar.share:.0f}px"></div>'
    return f'<tr><td>{escape(bar.label)}</td><td style="width:120px">{drawn}</td><td>{escape(bar.figure)}</td></tr>'


def summary(sql: Callable[[str], DataFrame]) -> Summary:
    return Summary(**{name: sql(query) for name, query in RECIPES.items()})
