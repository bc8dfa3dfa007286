"""A chart or a Styler that a function returned."""

from typing import Any

from agentnb.charts.chart import Chart, chart_of, with_summaries
from agentnb.sandbox.worker.charts import chart_json, is_styler
from agentnb.sandbox.worker.displays import styled_table
from agentnb.sandbox.worker.wire import Refused
from agentnb.tools.protocol import ToolResult


def chart_result(value: Any) -> ToolResult | None:
    """Show a Plotly figure, an Altair chart or a Styler as the sandbox would. None for any other value."""
    if is_styler(value):
        table, text = styled_table(value)
        return ToolResult(text, tables=[table])
    try:
        if not (found := chart_json(value)):
            return None
        chart = chart_of(*found)
    except Refused as refusal:
        chart = Chart(kind="Altair", refusal=str(refusal))
    return ToolResult(with_summaries("", [chart]), charts=[chart])
