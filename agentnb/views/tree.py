"""A session's branches, and its runs with those that they started."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from agentnb import events as ev
from agentnb.state.jobs import JobSessions
from agentnb.state.loading import leave_out_later_summaries, load_children
from agentnb.state.trace import Trace, traces_of
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.words import plural
from agentnb.views.formatting import quoted
from agentnb.views.report import Report
from agentnb.views.text import gist

MOST_RUNS = 20
MOST_NODES = 150
MOST_BRANCHES = 60
MOST_ROWS = 20  # of a job, when it is unfolded
ALL_SESSIONS = "%agent sql from sessions"


class Branch(NamedTuple):
    session_id: str
    name: str
    parent: str  # empty if it has none
    forked_at: int
    length: int
    depth: int = 0
    prompt: str = ""  # its latest, in short

    @property
    def facts(self) -> str:
        return plural(self.length, "event") + (f", forked at {self.forked_at}" if self.parent else "")


@dataclass
class JobLine:
    """The rows of a job, which take one line between them."""

    name: str
    depth: int
    rows: list[Branch] = field(default_factory=list)

    @property
    def facts(self) -> str:
        return f"a job of {plural(len(self.rows), 'row')}, {plural(sum(row.length for row in self.rows), 'event')}"

    @property
    def shown(self) -> list[Branch]:
        return self.rows[:MOST_ROWS]

    @property
    def cut(self) -> str:
        more = self.rows[MOST_ROWS:]
        return f"{plural(len(more), 'more row')}: see {ALL_SESSIONS}" if more else ""


class Listing(NamedTuple):
    """The latest branches and jobs."""

    lines: Sequence[Branch | JobLine]
    current: str
    cut: str

    @classmethod
    def of(
        cls, store: Store, sessions: Sequence[Branch], current: str, member: str | None, jobs: Sequence[JobSessions]
    ) -> Self:
        lines = with_jobs_folded(arranged(sessions, current, member), current, jobs)
        older = lines[:-MOST_BRANCHES]
        kept = [line for line in older if isinstance(line, Branch) and line.session_id == current]
        cut = f"{len(older) - len(kept):,} older: see {ALL_SESSIONS}" if len(older) > len(kept) else ""
        shown = [*kept, *lines[-MOST_BRANCHES:]]
        return cls([with_prompt(store, line) if isinstance(line, Branch) else line for line in shown], current, cut)


def with_prompt(store: Store, branch: Branch) -> Branch:
    started = store.latest(Point(branch.session_id, branch.length), "run_started") if branch.length else None
    return branch._replace(
        prompt=gist(started.body.prompt) if started and isinstance(started.body, ev.RunStarted) else ""
    )


def arranged(sessions: Sequence[Branch], current: str, member: str | None) -> list[Branch]:
    """Order the named sessions, each under the nearest named one that it comes from. With `member`, only its family."""
    children = defaultdict(list)
    for session in sessions:
        children[session.parent].append(session)
    families = []
    for root in children[""]:
        family, stack = [], [root]
        while stack:
            branch = stack.pop()
            listed = bool(branch.name) or branch.session_id in (current, member)
            family += [branch] if listed else []
            stack += [child._replace(depth=branch.depth + listed) for child in reversed(children[branch.session_id])]
        families.append(family)
    wanted = (family for family in families if not member or any(b.session_id == member for b in family))
    return [branch for family in wanted for branch in family]


def with_jobs_folded(branches: Sequence[Branch], current: str, jobs: Sequence[JobSessions]) -> list[Branch | JobLine]:
    """Give each job's rows one line. A row keeps its own while it is the current session, or if it has forks."""
    job_of = {session_id: job.name for job in jobs for session_id in job.rows}
    lines: list[Branch | JobLine] = []
    folded: dict[tuple[str, ...], JobLine] = {}
    path: list[str] = []  # the branches above this one
    for index, branch in enumerate(branches):
        path[branch.depth :] = [branch.session_id]
        has_forks = any(after.depth > branch.depth for after in branches[index + 1 : index + 2])
        if (job := job_of.get(branch.session_id)) is None or has_forks or branch.session_id == current:
            lines.append(branch)
            continue
        if (key := (job, *path[:-1])) not in folded:
            folded[key] = JobLine(job, branch.depth)
            lines.append(folded[key])
        folded[key].rows.append(branch)
    return lines


class Node(NamedTuple):
    depth: int
    position: int  # of its start, or of the call that started it
    title: str
    report: Report


class Runs(NamedTuple):
    """A session's latest runs, each with those that it started."""

    nodes: Sequence[Node] = ()
    cut: str = ""

    @classmethod
    def of(cls, store: Store, head: Point, name: str) -> Self:
        starts = store.of_kind(head, "run_started")
        events = store.read(head, starts[-MOST_RUNS:][0].position) if starts else []
        traces = [trace for trace in traces_of(events, store.claims.is_live(head.session_id)) if trace.started]
        load_children(store, traces)
        leave_out_later_summaries(traces, events)
        nodes = [node for trace in traces for node in family_of(trace, 0, trace.events[0].position, "")]
        # The runs of the session itself stay, so that a long list of children never stands under the wrong one.
        nested = [index for index, node in enumerate(nodes) if node.depth]
        older, dropped = starts[:-MOST_RUNS], set(nested[MOST_NODES - len(traces) :])
        counts = {"older run": len(older), "nested run": len(dropped)}
        left_out = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
        cut = f"{left_out} left out: see %agent timeline -s {quoted(name)}" if left_out else ""
        return cls([node for index, node in enumerate(nodes) if index not in dropped], cut)


def family_of(trace: Trace, depth: int, position: int, caller: str) -> Iterator[Node]:
    report = Report(trace)
    title = caller if caller == report.name else caller and f"{caller} → {report.name}"
    yield Node(depth, position, gist(title or ("continued" if report.is_continued else ""), 60), report)
    for call in trace.calls.values():
        for child in call.children:
            yield from family_of(child, depth + 1, call.opening.position, call.name)
    for summary in report.summaries:
        yield from family_of(summary, depth + 1, trace.events[-1].position, "compact")


def plain_tree(listing: Listing, runs: Runs) -> Iterator[str]:
    yield from [f"  … {listing.cut}"] if listing.cut else []
    for line in listing.lines:
        if isinstance(line, JobLine):
            yield f"  {'  ' * line.depth}{line.name}: {line.facts}"
        else:
            marker = "*" if line.session_id == listing.current else " "
            yield f"{marker} {'  ' * line.depth}{line.name or line.session_id}: {line.facts}"
    yield from [f"  … {runs.cut}"] if runs.cut else []
    for depth, position, title, report in runs.nodes:
        facts = " · ".join([report.status, *report.labels, *report.facts])
        yield f"{'    ' * depth}{position:>4}  {title and title + ': '}{gist(report.prompt, 60)}  ({facts})"
