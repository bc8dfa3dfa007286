"""Comparisons, bisections and ablations. Each is drawn with no script, so that a saved notebook shows it whole."""

import base64
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from agentnb import events as ev
from agentnb.context.plain_text import text_of_event
from agentnb.store.sessions import Point
from agentnb.store.store import Store, shared_length
from agentnb.support.words import listed, plural
from agentnb.views.diff import Side
from agentnb.views.formatting import dollars
from agentnb.views.html import Bundle, bundle, render
from agentnb.views.lines import line_of
from agentnb.views.text import Space, clipped, gist
from agentnb.views.waterfall import rows_of

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_LINES = 20  # of each side of a contrast
MOST_PAIRS = 15
MOST_CULPRITS = 8


class Shown:
    """A result that shows as the view that it holds."""

    _view: Bundle

    def __repr__(self) -> str:
        return self._view["text/plain"]

    def _repr_html_(self) -> str:
        return self._view["text/html"]

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> Bundle:
        return dict(self._view)


class Finding(NamedTuple):
    """An experiment's verdict, in words."""

    verdict: str
    headline: str
    detail: str
    labels: Sequence[str]
    facts: Sequence[str]
    remarks: Sequence[str]

    @property
    def tone(self) -> str:
        return "completed" if self.verdict in ("step", "found") else "paused"

    def remarking(self, remark: str) -> "Finding":
        return self._replace(remarks=[*self.remarks, remark])

    def plain(self, *body: str) -> str:
        about = " · ".join([*self.labels, *self.facts])
        return "\n".join([self.headline, self.detail.strip(), *self.remarks, "", *body, about])


class Contrast(NamedTuple):
    """Two runs side by side, cut short enough to fold away inside a result."""

    title: str
    sides: Sequence[Side]
    command: str  # that shows them whole

    @classmethod
    def of(cls, store: Store, title: str, one: tuple[str, Point], other: tuple[str, Point]) -> "Contrast":
        shared = shared_length(store.sessions.spans(one[1]), store.sessions.spans(other[1]))
        sides = []
        for side in (Side.of(store, name, head, shared) for name, head in (one, other)):
            hidden = side.hidden + sum(line.end - line.position + 1 for line in side.lines[MOST_LINES:])
            space = Space(characters=6000, image_bytes=0)
            sides.append(replace(side, lines=side.lines[:MOST_LINES], hidden=hidden, space=space))
        return cls(title, sides, f"%agent diff {one[1].session_id} {other[1].session_id}")


class Measured(NamedTuple):
    """The trials that forked at one position, and the chance of success that all the trials suggest there."""

    position: int
    successes: int
    failures: int
    rate: float

    @property
    def trials(self) -> int:
        return self.successes + self.failures


class Arm(NamedTuple):
    """The trials that dropped one set of positions."""

    dropped: Sequence[int]
    successes: int
    failures: int

    @property
    def trials(self) -> int:
        return self.successes + self.failures

    @property
    def name(self) -> str:
        return f"without {listed([*map(str, self.dropped)])}" if self.dropped else "with everything"


class Disagreement(NamedTuple):
    task: str
    means: Mapping[str, float]  # by agent
    contrast: Contrast | None


class Interval(NamedTuple):
    """An estimate as a row of a chart. Its places are percentages of the axis."""

    name: str
    value: str
    bounds: str
    at: float | None
    start: float | None
    stop: float | None
    is_clear: bool  # it excludes zero
    more: Sequence[str]


def percent(share: float) -> str:
    """Write a probability, without rounding it up to a certainty."""
    return "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def bar(successes: int, trials: int) -> str:
    return f"{'█' * round(20 * successes / trials) if trials else '':<20} {successes} of {trials}"


def bisection_view(
    finding: Finding,
    measured: Sequence[Measured],
    place: int | None,
    step: Sequence[ev.Event],
    contrast: Contrast | None,
) -> Bundle:
    """Draw success against position. `step` is the events of the step to blame, which follows `measured[place]`."""
    rows = rows_of(step)
    lines = [line_of(row) for row in rows[:MOST_LINES]]
    if more := rows[MOST_LINES:]:
        finding = finding.remarking(f"The step has {plural(len(more), 'more line')}: see %agent timeline.")
    tried = [
        f"{m.position:>8}  {bar(m.successes, m.trials)}" + ("  ← the last fork before it" if at == place else "")
        for at, m in enumerate(measured)
        if m.trials
    ]
    plain = finding.plain(*map(str, lines), *([""] if lines else []), "position  successes", *tried)
    ticks = {*range(0, len(measured), math.ceil(len(measured) / 15))}
    if place is not None:
        ticks = {tick for tick in ticks if abs(tick - place) >= len(measured) / 20} | {place}
    drawing = render("success_chart", measured=measured, place=place, ticks=ticks).strip()
    chart = f"data:image/svg+xml;base64,{base64.b64encode(drawing.encode()).decode()}"
    values = {"measured": measured, "chart": chart, "lines": lines, "contrast": contrast}
    return bundle(plain, render("bisection", finding=finding, space=Space(), **values))


def ablation_view(
    finding: Finding, arms: Sequence[Arm], culprits: Sequence[ev.Event], contrast: Contrast | None
) -> Bundle:
    """Show what was found, word for word. The first of `arms` is the control, and the next is without it."""
    main = arms[: 2 if culprits else 1]
    quoted = [(event.position, *(text_of_event(event) or ("", ""))) for event in culprits[:MOST_CULPRITS]]
    quoted = [(position, label, clipped(text, 1500)) for position, label, text in quoted]
    if culprits[MOST_CULPRITS:]:
        finding = finding.remarking(f"The first {MOST_CULPRITS} are quoted. All {len(culprits)} are in .positions.")
    width = max(len(arm.name) for arm in main)
    plain = finding.plain(
        *(f"{position:>4}  {label}: {gist(text, 300)}" for position, label, text in quoted),
        *(f"{arm.name:<{width}}  {bar(arm.successes, arm.trials)} succeeded" for arm in main),
    )
    values = {"main": main, "others": arms[len(main) :], "quoted": quoted, "contrast": contrast}
    return bundle(plain, render("ablation", finding=finding, **values))


def comparison_view(
    score: str,
    summary: "DataFrame",
    differences: "DataFrame",
    is_rate: bool,
    labels: Sequence[str],
    remarks: Sequence[str],
    disagreements: Sequence[Disagreement],
) -> Bundle:
    """Draw each agent's interval, each pair's, and the tasks on which they differ most."""

    def figure(value: float, sign: str = "") -> str:
        return "–" if math.isnan(value) else f"{value:{sign}.0%}" if is_rate else f"{value:{sign}.3g}"

    passes = [name for name in map(str, summary) if name.startswith("pass^")][1:][-1:]  # the strictest
    wordings: dict[str, Callable[[float], str]] = {
        **dict.fromkeys(passes, figure),
        "cost": lambda cost: dollars(None if math.isnan(cost) else cost),
        "steps": "{:.1f}".format,
    }
    extras = {name: words for name, words in wordings.items() if name in summary}
    means: list[Estimated] = [
        (str(agent), row["mean"], row["low"], row["high"], [words(row[name]) for name, words in extras.items()])
        for agent, row in summary.iterrows()
    ]
    pairs: list[Estimated] = [
        (f"{row['b']} − {row['a']}", row["difference"], row["low"], row["high"], [])
        for _, row in differences.head(MOST_PAIRS).iterrows()
    ]
    least, most = (0.0, 1.0) if is_rate else (min(known(means)), max(known(means)))
    reach = max(known(pairs), key=abs, default=0)
    agents = [*intervals(means, least, most, figure)]
    gaps = [*intervals(pairs, -abs(reach), abs(reach), lambda value: figure(value, "+"))]
    if len(differences) > MOST_PAIRS:
        remarks = [*remarks, f"All {len(differences)} pairs are in .differences."]
    differing = [
        (each, ", ".join(f"{gist(agent, 40)} {figure(mean)}" for agent, mean in each.means.items()))
        for each in disagreements
    ]
    facts = (
        f"{gist(str(score), 40)}, with 95% intervals · {summary['tasks'].max()} tasks · {summary['runs'].sum()} runs"
    )
    width = max(len(row.name) for row in (*agents, *gaps))
    plain = [
        " · ".join([facts, *labels]),
        *(
            "  ".join(
                [
                    f"{row.name:<{width}}",
                    f"{row.value:>5}",
                    row.bounds,
                    *map(" ".join, zip(extras, row.more, strict=False)),
                ]
            )
            for row in (*agents, *gaps)
        ),
        *remarks,
        *(["They differ most on:"] if differing else []),
        *(f"  task {gist(each.task, 60)}: {means_told}" for each, means_told in differing),
    ]
    values = {"agents": agents, "gaps": gaps, "extras": [*extras], "differing": differing, "remarks": remarks}
    return bundle("\n".join(plain), render("comparison", facts=facts, labels=labels, **values))


Estimated = tuple[str, float, float, float, list[str]]  # a name, a value, its bounds, and further columns


def known(rows: Sequence[Estimated]) -> list[float]:
    return [number for row in rows for number in row[1:4] if not math.isnan(number)]


def intervals(
    rows: Sequence[Estimated], least: float, most: float, figure: Callable[[float], str]
) -> Iterator[Interval]:
    def place(value: float) -> float | None:
        return None if math.isnan(value) else 100 * (value - least) / (most - least) if most > least else 50.0

    for name, value, low, high, more in rows:
        bounds = "" if math.isnan(low) else f"({figure(low)} to {figure(high)})"
        yield Interval(
            gist(name, 80), figure(value), bounds, place(value), place(low), place(high), low > 0 or high < 0, more
        )
