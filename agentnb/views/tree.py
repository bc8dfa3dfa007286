"""A session's branches, and its runs with those that they started."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agentnb.context.outline import Outline
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.views.nesting import with_children
from agentnb.views.report import Report
from agentnb.views.text import gist
from agentnb.views.waterfall import outlines_of
from agentnb.words import plural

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
    """The named sessions, each under the nearest named one that it comes from."""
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
    """The latest runs, and how many runs there are besides."""
    starts = store.of_kind(head, "run_started")
    events = store.read(head, starts[-MOST_RUNS:][0].position) if starts else []
    outlines = [with_children(store, outline) for outline in outlines_of(events) if outline.started]
    if outlines:
        outlines[-1].live = store.claims.is_live(head.session_id)
    nodes = [node for outline in outlines for node in family_of(outline, 0, outline.events[0].position, "")]
    return nodes[-MOST_NODES:], len(starts[:-MOST_RUNS]) + len(nodes[:-MOST_NODES])


def family_of(outline: Outline, depth: int, position: int, caller: str) -> Iterator[Node]:
    report = Report(outline)
    title = caller if caller == report.name else caller and f"{caller} → {report.name}"
    is_continued = outline.started and outline.started.continues_run_id
    yield Node(depth, position, gist(title or ("continued" if is_continued else ""), 60), report)
    for call in outline.calls.values():
        for child in call.children:
            yield from family_of(child, depth + 1, call.opening.position, call.name)


def plain_tree(branches: Iterable[Branch], current: str, nodes: Iterable[Node]) -> Iterator[str]:
    for branch in branches:
        marker = "*" if branch.session_id == current else " "
        yield f"{marker} {'  ' * branch.depth}{branch.name or branch.session_id}: {branch.facts}"
    for depth, position, title, report in nodes:
        facts = " · ".join([report.status, *report.labels, *report.facts])
        yield f"{'    ' * depth}{position:>4}  {title and title + ': '}{gist(report.prompt, 60)}  ({facts})"
