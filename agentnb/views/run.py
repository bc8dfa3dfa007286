"""A run, as its cell shows it."""

from collections.abc import Iterator, Sequence
from html import escape
from textwrap import indent
from typing import NamedTuple

from agentnb.state.trace import Trace
from agentnb.views.exhibits import Exhibits, chart_marks
from agentnb.views.html import Bundle, bundle, render
from agentnb.views.report import Report
from agentnb.views.text import Space, clipped, gist, readable, sentence

LONGEST_ANSWER = 100_000


class Draft(NamedTuple):
    """What the model has written so far of a reply that may yet fail."""

    thinking: str = ""
    text: str = ""


class Annotations(NamedTuple):
    """What a cell says around its run."""

    remarks: Sequence[str] = ()
    place: str = ""  # the cell that it continues from
    replaces: str = ""  # the prompt that it has overwritten
    kept_as: str = ""  # the cell that would keep that prompt


NO_ANNOTATIONS = Annotations()


def run_view(
    trace: Trace,
    annotations: Annotations = NO_ANNOTATIONS,
    replayed: bool = False,
    *,
    first: int = 0,
    draft: Draft | None = None,
    classes: str = "",
    exhibits: Exhibits | None = None,
) -> Bundle:
    """Draw a run. Unless `exhibits` leaves them to the cell, its charts are drawn as sketches."""
    report = Report(trace, first)
    exhibits = exhibits or Exhibits(report)
    labels = ["replayed", *report.labels] if replayed else report.labels
    answer = clipped(report.answer, LONGEST_ANSWER)
    # A view that is still changing is sent many times, so it holds less.
    space = Space(40, 8000, 1000, 300_000) if report.status == "running" else Space()
    html = render(
        "run",
        report=report,
        annotations=annotations,
        labels=labels,
        answer=answer,
        draft=draft,
        space=space,
        exhibits=exhibits,
    )
    paragraphs = [
        "\n".join(
            [
                *annotations.remarks,
                *report.warnings,
                *plain_offer(annotations),
                *(f"Shared {share}" for share in report.shares),
            ]
        ),
        answer or (f"(writing) {draft.text}" if draft and draft.text else ""),
        "\n".join(plain_stop(report)),
        "\n".join(
            filter(None, [*plain_lines(report, Space(space.lines or 40)), heading(report, labels), annotations.place])
        ),
    ]
    return bundle("\n\n".join(filter(None, paragraphs)), html, classes)


def plain_offer(annotations: Annotations) -> list[str]:
    replaces = sentence(f"This replaces “{gist(annotations.replaces, 60)}”")
    return [f"{replaces} To keep that too, for free, put it in a cell above."] if annotations.replaces else []


def waiting_view(trace: Trace) -> Bundle:
    """Draw the heading alone. It needs no templates, whose loading would hold up a kernel's first request."""
    report = Report(trace)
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


def plain_lines(report: Report, space: Space) -> Iterator[str]:
    for line in report.lines(space):
        if isinstance(line, str):
            yield f"      … {line}"
            continue
        unseen = len(line.children[max(space.lines, 0) :])
        yield str(line)
        yield from (f"      {alert}" for alert in line.alerts)
        yield from ["      [plot]"] * len(line.images)
        yield from (f"      {mark}" for mark in chart_marks(line))
        for child in map(Report, line.children[: max(space.lines, 0)]):
            space.lines -= 1
            yield f"      {child.name}: {heading(child, child.labels)}"
            yield from (f"      {nested}" for nested in plain_lines(child, space))
        yield from [f"      … nested runs left out: {unseen:,}. See %agent tree"] if unseen else []
    yield from (f"      Summarised later: {heading(child, child.labels)}" for child in map(Report, report.summaries))
