"""Which of a run's plots and tables stand beside its answer, and which are folded away as scratch work."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

from agentnb import events as ev
from agentnb.charts.chart import Chart, name_of, shortfall
from agentnb.messages import Json
from agentnb.state.trace import CallSpan
from agentnb.support.words import plural
from agentnb.views.lines import Line, line_of
from agentnb.views.report import Report, calls_within
from agentnb.views.text import gist

MOST_CALLS = 12  # of those that stand, and of those that are folded
MOST_CHART_CHARACTERS = 10**7  # of all the interactive charts of one view
FIGURE = re.compile(r"\d+\.\d+|\d{3,}")  # a number that is unlikely to match by chance
NOUNS = {"plot": "plot", "table": "table", "unshown": "other output"}


class Item(NamedTuple):
    """One thing that a call showed."""

    field: str  # of its event: images, tables or charts
    value: Json
    call: CallSpan  # of the run itself; `inner` may be a nested run's
    inner: CallSpan
    step: tuple[str | None, int]  # the run of `inner`, and its step there

    @property
    def sort(self) -> str:
        if self.field == "charts" and not self.value.keys() & {"spec", "image", "table"}:
            return "unshown"
        return "table" if self.field == "tables" else "plot"


class Exhibits:
    """A run's plots and tables. With `as_outputs`, its own interactive charts are left for the cell to show.

    The answer's own are those of the last step that drew a plot, the tables of the last step that showed anything,
    and whatever the answer names: a chart by its title, or a table by two of its figures.
    """

    def __init__(self, report: Report, as_outputs: bool = False) -> None:
        items = list(items_of(report))
        own = own_among(items, report.answer)
        self.outputs: list[Json] = []
        standing, room = list[Item](), MOST_CHART_CHARACTERS
        for item in reversed([item for number, item in enumerate(items) if number in own]):
            if as_outputs and item.field == "charts" and 0 < len(item.value.get("spec", "")) <= room:
                room -= len(item.value["spec"])
                self.outputs.insert(0, item.value)
            else:
                standing.insert(0, item)
        self.has_sketches = any(item.field == "charts" and "spec" in item.value for item in standing)
        folded = [item for number, item in enumerate(items) if number not in own]
        self.standing, self.folded = lines_of(standing), lines_of(folded)
        self.omitted = sum(max(len(by_call(group)) - MOST_CALLS, 0) for group in (standing, folded))
        counts = Counter(item.sort for item in folded)
        self.folded_count = ", ".join(plural(counts[sort], noun) for sort, noun in NOUNS.items() if counts[sort])


def items_of(report: Report) -> Iterator[Item]:
    for call in (row for row in report.rows if isinstance(row, CallSpan)):
        for inner in calls_within(call):
            if inner.closing and isinstance(body := inner.closing.body, ev.CallEnd):
                step = (inner.closing.run_id, body.step)
                for field in ("tables", "images", "charts"):
                    yield from (Item(field, value, call, inner, step) for value in getattr(body, field))


def own_among(items: list[Item], answer: str) -> set[int]:
    """Find the numbers of the items that belong to the answer."""
    if not items:
        return set()
    shown = [item for item in items if item.sort != "unshown"]
    shown = [item for item in shown if item.inner.status == "completed"] or shown
    last_plots, last_steps = last_of([item for item in shown if item.sort == "plot"]), last_of(shown)
    words, figures = " ".join(answer.lower().split()), figures_in(answer)
    latest = {
        item.value.get("title"): number for number, item in enumerate(items)
    }  # a redrawn chart replaces its draft
    first = min((number for number, item in enumerate(items) if item.step in last_plots | last_steps), default=0)
    own = set()
    for number, item in enumerate(items):
        if item.sort == "plot":
            title = item.value.get("title")
            is_own = item.step in last_plots or (title and latest[title] == number and title.lower() in words)
        elif item.sort == "table":
            is_own = item.step in last_steps or len(figures & figures_in(*map(str, item.value["rows"]))) >= 2
        else:
            is_own = number >= first
        own |= {number} if is_own else set()
    return own


def last_of(items: list[Item]) -> set[tuple[str | None, int]]:
    """Find the last step that has any of these. Runs that it started side by side each have a last step."""
    if not items:
        return set()
    step = step_of(items[-1].call)
    return set({item.step[0]: item.step for item in items if step_of(item.call) == step}.values())


def step_of(call: CallSpan) -> int:
    return cast(ev.ToolStarted, call.opening.body).step


def figures_in(*texts: str) -> set[float]:
    """Find the numbers in some texts, to three significant digits, since an answer rounds them."""
    return {float(f"{float(found):.3g}") for text in texts for found in FIGURE.findall(text.replace(",", ""))}


def by_call(items: list[Item]) -> list[list[Item]]:
    groups: dict[int, list[Item]] = {}
    for item in items:
        groups.setdefault(id(item.inner), []).append(item)
    return list(groups.values())


def lines_of(items: list[Item]) -> list[Line]:
    """Make a line for each of the latest calls, with only these of its items. A nested run's go by its parent call."""
    return [
        replace(
            line_of(group[0].inner),
            label=group[0].call.name,
            position=group[0].call.opening.position,
            images=[item.value for item in group if item.field == "images"],
            tables=[item.value for item in group if item.field == "tables"],
            charts=[item.value for item in group if item.field == "charts"],
        )
        for group in by_call(items)[-MOST_CALLS:]
    ]


def chart_marks(line: Line) -> Iterator[str]:
    """Name a call's charts in plain text, with why any is not shown whole."""
    for chart in cast(list[Chart], line.charts):
        yield gist(f"[{name_of(chart)}] {shortfall(chart)}", 400)
