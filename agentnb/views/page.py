"""Whole runs as one HTML page that needs nothing else."""

from collections.abc import Iterable

from agentnb.context.outline import Outline
from agentnb.views.html import render, stylesheet
from agentnb.views.report import Report
from agentnb.views.text import Room


def page(title: str, outlines: Iterable[Outline]) -> str:
    reports = [Report(outline) for outline in outlines]
    return render("page", title=title, reports=reports, room=Room.unlimited(), stylesheet=stylesheet())
