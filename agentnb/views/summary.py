"""A log's summary as bar charts."""

from collections.abc import Sequence
from typing import NamedTuple

from agentnb.views.html import Bundle, bundle, render


class Bar(NamedTuple):
    label: str
    share: float  # of the longest
    figure: str


class BarChart(NamedTuple):
    title: str
    bars: Sequence[Bar]
    remark: str  # on what it leaves out, or on why it is empty


def summary_view(charts: Sequence[BarChart]) -> Bundle:
    lines = []
    for title, bars, remark in charts:
        width = max((len(bar.label) for bar in bars), default=0)
        lines += [title, *(f"  {bar.label:<{width}} {'█' * round(20 * bar.share):<20} {bar.figure}" for bar in bars)]
        lines += [f"  {remark}"] if remark else []
    return bundle("\n".join(lines), render("summary", charts=charts))
