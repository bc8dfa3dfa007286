"""Whole runs as one HTML page that needs nothing else."""

from collections.abc import Iterable

from agentnb.state.trace import Trace
from agentnb.views.html import render, stylesheet
from agentnb.views.report import Report
from agentnb.views.text import Space


def page(title: str, traces: Iterable[Trace]) -> str:
    reports = [Report(trace) for trace in traces]
    return render("page", title=title, reports=reports, space=Space.unlimited(), stylesheet=stylesheet())
