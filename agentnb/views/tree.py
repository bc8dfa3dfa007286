"""A session's branches, and its runs with those that they started."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agentnb.state.loading import load_children
from agentnb.state.trace import Trace, traces_of
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.words import plural
from agentnb.views.report import Report
from agentnb.views.text import gist

MOST_RUNS = 20
MOST_NODES = 150
MOST_BRANCHES = 60


class Branch(NamedTuple):
    session_id: str
    name: str
    parent: str  # empty if it has none
    forked_at: int
    length: int
    depth: int = 0

    @property
    def facts(self) -> str:
        return plural(self.length, "event") + (f", forked at {self.forked_at}" if self.parent else "")


class Node(NamedTuple):
    depth: int
    position: int  # of its start, or of the call that started it
    title: str
    report: Report


def arranged(sessions: Sequence[Branch], current: str, only_family: bool) -> list[Branch]:
    """Order the named sessions, each under the nearest named one that it comes from."""
    children = defaultdict(list)
    for session in sessions:
        children[session.parent].append(session)
    families = []
    for root in children[""]:
        family, stack = [], [root]
        while stack:
            branch = stack.pop()
            listed = bool(branch.name) or branch.session_id == current
            family += [branch] if listed else []
            stack += [child._replace(depth=branch.depth + listed) for child in reversed(children[branch.session_id])]
        families.append(family)
    wanted = (family for family in families if not only_family or any(b.session_id == current for b in family))
    return [branch for family in wanted for branch in family]


def latest(branches: Sequence[Branch], current: str) -> list[Branch]:
    return [b for b in branches[:-MOST_BRANCHES] if b.session_id == current] + list(branches[-MOST_BRANCHES:])


def nodes_of(store: Store, head: Point) -> tuple[list[Node], int]:
    """List the latest runs, and how many runs there are besides."""
    starts = store.of_kind(head, "run_started")
    events = store.read(head, starts[-MOST_RUNS:][0].position) if starts else []
    traces = [trace for trace in traces_of(events, store.claims.is_live(head.session_id)) if trace.started]
    load_children(store, traces)
    nodes = [node for trace in traces for node in family_of(trace, 0, trace.events[0].position, "")]
    return nodes[-MOST_NODES:], len(starts[:-MOST_RUNS]) + len(nodes[:-MOST_NODES])


def family_of(trace: Trace, depth: int, position: int, caller: str) -> Iterator[Node]:
    report = Report(trace)
    title = caller if caller == report.name else caller and f"{caller} → {report.name}"
    is_continued = trace.started and trace.started.continues_run_id
    yield Node(depth, position, gist(title or ("continued" if is_continued else ""), 60), report)
    for call in trace.calls.values():
        for child in call.children:
            yield from family_of(child, depth + 1, call.opening.position, call.name)
    for summary in report.summaries:
        yield from family_of(summary, depth + 1, trace.events[-1].position, "compact")


def plain_tree(branches: Iterable[Branch], current: str, nodes: Iterable[Node]) -> Iterator[str]:
    for branch in branches:
        marker = "*" if branch.session_id == current else " "
        yield f"{marker} {'  ' * branch.depth}{branch.name or branch.session_id}: {branch.facts}"
    for depth, position, title, report in nodes:
        facts = " · ".join([report.status, *report.labels, *report.facts])
        yield f"{'    ' * depth}{position:>4}  {title and title + ': '}{gist(report.prompt, 60)}  ({facts})"
