"""A run, as its cell shows it."""

from collections.abc import Iterator, Sequence
from html import escape
from textwrap import indent
from typing import NamedTuple

from agentnb.context.outline import Outline
from agentnb.views.html import Bundle, bundle, render
from agentnb.views.report import Report
from agentnb.views.text import Room, clipped, gist, readable

LONGEST_ANSWER = 100_000


class Draft(NamedTuple):
    """What the model has written so far of a reply that may yet fail."""

    thinking: str = ""
    text: str = ""


class Margin(NamedTuple):
    """What a cell says around its run."""

    remarks: Sequence[str] = ()
    place: str = ""  # the cell that it continues from
    replaces: str = ""  # the prompt that it has overwritten
    kept_as: str = ""  # the cell that would keep that prompt


NO_MARGIN = Margin()


def run_view(
    outline: Outline,
    margin: Margin = NO_MARGIN,
    replayed: bool = False,
    *,
    first: int = 0,
    draft: Draft | None = None,
    classes: str = "",
) -> Bundle:
    report = Report(outline, first)
    labels, answer = ["replayed"] * replayed + report.labels, clipped(report.answer, LONGEST_ANSWER)
    # A view that is still changing is sent many times, so it holds less.
    room = Room(40, 8000, 1000, 300_000) if report.status == "running" else Room()
    html = render("run", report=report, margin=margin, labels=labels, answer=answer, draft=draft, room=room)
    paragraphs = [
        "\n".join([*margin.remarks, *plain_offer(margin), *(f"Shared {share}" for share in report.shares)]),
        answer or (f"(writing) {draft.text}" if draft and draft.text else ""),
        "\n".join(plain_stop(report)),
        "\n".join(filter(None, [*plain_lines(report, Room(room.lines or 40)), heading(report, labels), margin.place])),
    ]
    return bundle("\n\n".join(filter(None, paragraphs)), html, classes)


def plain_offer(margin: Margin) -> list[str]:
    offer = f"This replaces “{gist(margin.replaces, 60)}”. To keep that too, for free, put it in a cell above."
    return [offer] if margin.replaces else []


def waiting_view(outline: Outline) -> Bundle:
    """The heading alone. It needs no templates, whose loading would hold up a kernel's first request."""
    report = Report(outline)
    facts = readable(" · ".join([*report.labels, *(model for model in report.models if model != "scripted")]))
    head = f'<div class="head"><b class="status running">running</b> <small class="muted">{escape(facts)}</small></div>'
    return bundle(f"running {facts}", f'<div class="card">{head}</div>')


def heading(report: Report, labels: Sequence[str]) -> str:
    return " · ".join(filter(None, [report.status, *labels, *report.facts, report.positions]))


def plain_stop(report: Report) -> Iterator[str]:
    yield from filter(None, [report.pause, report.error and f"Failed: {clipped(report.error, 4000)}"])
    for approval in report.approvals:
        yield f"{approval.name} ({approval.id}) would run with:"
        yield indent(approval.call.text, "    ", lambda line: True)
        yield f"%agent approve {approval.id}\n%agent deny {approval.id} [REASON]"
    if report.commands:
        yield f"To go on: {' or '.join(report.commands)}"


def plain_lines(report: Report, room: Room) -> Iterator[str]:
    for line in report.lines(room):
        if isinstance(line, str):
            yield f"      … {line}"
            continue
        yield str(line)
        yield from (f"      {alert}" for alert in line.alerts)
        yield from ["      [plot]"] * len(line.images)
        for child in map(Report, line.children[: max(room.lines, 0)]):
            room.lines -= 1
            yield f"      {child.name}: {heading(child, child.labels)}"
            yield from (f"      {nested}" for nested in plain_lines(child, room))
