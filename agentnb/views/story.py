"""Sessions as the chapters of an export, in which each event is told once."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from agentnb import events as ev
from agentnb.state.jobs import Experiment, JobSessions
from agentnb.state.run_state import Spending, is_paid
from agentnb.state.trace import Trace, spending_of, traces_of
from agentnb.store.sessions import LEFT_BEHIND
from agentnb.support.words import listed
from agentnb.views.edits import Edit, edits_in
from agentnb.views.report import Report


@dataclass(eq=False)
class Chapter:
    """A session, from where it parts with the chapters before it."""

    anchor: str
    title: str
    history: Sequence[ev.Event]
    shared: int  # how many of its events an earlier chapter tells
    source: "Chapter | None"  # that chapter
    inherited: int  # how many of its events another session wrote
    scenes: list[Report | ev.Event] = field(default_factory=list)  # its runs, and what came between them
    summaries: list[Trace] = field(default_factory=list)  # the runs that wrote its compactions
    forks: list["Chapter"] = field(default_factory=list)

    @property
    def labels(self) -> list[str]:
        return ["left behind"] if LEFT_BEHIND.fullmatch(self.title) else ["fork"] if self.source else []

    @property
    def runs(self) -> list[Report]:
        return [scene for scene in self.scenes if isinstance(scene, Report)]

    @property
    def spending(self) -> Spending:
        """What it used from where it parts, with its sub-agents and its compactions."""
        own = (run.trace.spending_from(self.shared) for run in self.runs)
        return Spending.total([*own, spending_of(self.summaries)])

    @property
    def scores(self) -> dict[str, float]:
        scores = self.runs[-1].trace.scores if self.runs else {}
        return {name: score.value for name, score in scores.items() if score.value is not None}

    @property
    def task(self) -> str:
        """What sets it apart among a job's rows: its prompt, or else where it forks and what it goes without."""
        if not self.runs[0].is_continued:
            return self.runs[0].prompt
        edits = (event.body for event in self.history[self.inherited : start_of(self.runs[0])])
        dropped = [str(start) for edit in edits if isinstance(edit, ev.ContextEdited) for start, _ in edit.ranges]
        return f"from position {self.inherited}" + (f", without {listed(dropped)}" if dropped else "")

    @cached_property
    def edits(self) -> dict[int, Edit]:
        return {edit.position: edit for edit in edits_in(self.history, self.shared)}

    @cached_property
    def fates(self) -> dict[int, list[tuple[str, int]]]:
        """By a line's position, what later edits did to it, and where they are."""
        fates: dict[int, list[tuple[str, int]]] = {}
        for edit in self.edits.values():
            # A compaction takes whole runs, and a mark on each of their lines would drown them.
            for change in (c for c in edit.changes if c.label == "user" or c.how != "summarised"):
                fates.setdefault(change.position, []).append((change.how, edit.position))
        return fates

    def forks_after(self, index: int) -> list["Chapter"]:
        """List the forks that part from it during a scene, or just after."""
        starts = [start_of(scene) for scene in self.scenes[index : index + 2]]
        return [fork for fork in self.forks if starts[0] < fork.shared <= [*starts, len(self.history)][1]]


def start_of(scene: Report | ev.Event) -> int:
    return scene.position if isinstance(scene, ev.Event) else scene.trace.events[0].position


@dataclass
class Cast:
    """The rows of a job that one agent did."""

    name: str
    rows: list[Chapter] = field(default_factory=list)

    @property
    def completed(self) -> int:
        return sum(run.status == "completed" for row in self.rows for run in row.runs[-1:])

    @property
    def spending(self) -> Spending:
        return Spending.total(row.spending for row in self.rows)

    def mean(self, score: str) -> tuple[float, int] | None:
        """Give the mean of a score, and the number of rows that have it."""
        values = [row.scores[score] for row in self.rows if score in row.scores]
        return (fmean(values), len(values)) if values else None


@dataclass
class JobChapter:
    anchor: str
    name: str
    rows: list[Chapter]
    helpers: list[Chapter]  # judges and simulated users
    absent: int  # its sessions that were not exported
    experiment: Experiment | None

    @property
    def title(self) -> str:
        return self.experiment.kind if self.experiment else self.name

    @property
    def spending(self) -> Spending:
        return Spending.total(chapter.spending for chapter in [*self.rows, *self.helpers])

    @property
    def score_names(self) -> list[str]:
        return list({name: None for row in self.rows for name in row.scores})

    @property
    def casts(self) -> list[Cast]:
        casts: dict[str, Cast] = {}
        for row in self.rows:
            name = row.runs[-1].agent_title if row.runs else "not begun"
            casts.setdefault(name, Cast(name)).rows.append(row)
        return list(casts.values())


@dataclass
class Source:
    """What there is to tell of one session."""

    name: str | None
    parent_id: str | None
    events: Sequence[ev.Event]  # its own
    is_cut: bool  # the log may have more of it


class Story:
    """Arranges sessions: the chosen ones, then jobs, then whatever those did not reach. Parents come first."""

    def __init__(
        self,
        sources: dict[str, Source],
        history_of: Callable[[str], Sequence[ev.Event]],
        chosen: Collection[str],
        jobs: Sequence[JobSessions] = (),
        experiments: Sequence[Experiment] = (),
    ) -> None:
        self.events = [event for source in sources.values() for event in source.events]
        self._sources, self._history_of = sources, history_of
        self._told: dict[tuple[str, int], Chapter] = {}  # each event, and the chapter whose history has it first
        self._nested: set[str | None] = set()  # the runs that are told under their parents
        self._count = 0
        self._children: dict[str | None, list[list[ev.Event]]] = {}
        for events in runs_among(self.events):
            if isinstance(started := events[0].body, ev.RunStarted) and started.parent_run_id:
                self._children.setdefault(started.parent_run_id, []).append(events)

        in_jobs = {id for job in jobs for id in job.session_ids}
        ordered = in_reading_order(sources)
        self.chapters = [self._chapter(id) for id in ordered if id in chosen and id not in in_jobs]
        forked = {sources[id].parent_id for id in in_jobs & sources.keys()} - in_jobs
        self.chapters += self._untold([id for id in ordered if id in forked])
        self.experiments = {experiment.job: experiment for experiment in experiments}
        self.jobs = [self._job(job) for job in jobs if not set(job.session_ids).isdisjoint(chosen)]
        self.chapters += self._untold(ordered)

    @property
    def spending(self) -> Spending:
        steps = (event.body for event in self.events if isinstance(event.body, ev.StepEnd))
        return Spending.of(filter(is_paid, steps))

    def count(self, kind: str) -> int:
        return sum(event.kind == kind for event in self.events)

    def experiments_on(self, run: Report) -> list[Experiment]:
        return [experiment for experiment in self.experiments.values() if experiment.run_id == run.trace.run_id]

    def job_called(self, name: str) -> JobChapter | None:
        return next((job for job in self.jobs if job.name == name), None)

    def _untold(self, session_ids: Sequence[str]) -> Iterator[Chapter]:
        for id in session_ids:
            events = self._sources[id].events
            if any((id, event.position) not in self._told and event.run_id not in self._nested for event in events):
                yield self._chapter(id)

    def _job(self, job: JobSessions) -> JobChapter:
        rows, unlisted = ([self._chapter(id) for id in ids if id in self._sources] for ids in (job.rows, job.unlisted))
        # An experiment's rows have no names either, but unlike a judge's they start with a history.
        trials, helpers = [c for c in unlisted if c.inherited], [c for c in unlisted if not c.inherited]
        for noun, chapters in ("trial", trials), ("session", helpers):
            for number, chapter in enumerate(chapters, 1):
                chapter.title = f"{noun} {number}"
        for chapter in [*rows, *unlisted]:
            if chapter.source:
                chapter.source.forks.remove(chapter)  # they may be thousands
        absent = len(job.session_ids) - len(rows) - len(unlisted)
        return JobChapter(self._anchor(), job.name, rows + trials, helpers, absent, self.experiments.get(job.name))

    def _chapter(self, session_id: str) -> Chapter:
        history, own = self._history_of(session_id), self._sources[session_id]
        places = [(event.session_id, event.position) for event in history]
        shared = next((at for at, place in enumerate(places) if place not in self._told), len(places))
        source = self._told[places[shared - 1]] if shared else None
        title = own.name or f"Session {session_id}"
        chapter = Chapter(self._anchor(), title, history, shared, source, len(history) - len(own.events))
        self._told |= dict.fromkeys(places[shared:], chapter)
        if source:
            source.forks.append(chapter)
        chapter.scenes = scenes_of(history, shared)
        for run in chapter.runs:
            self._nest(run.trace, {run.trace.run_id})
        for event in history[shared:]:
            if isinstance(event.body, ev.ContextEdited) and event.body.summary_session_id in self._sources:
                chapter.summaries += traces_of(self._sources[event.body.summary_session_id].events)
        if own.is_cut and chapter.runs and (last := chapter.runs[-1]).reason == "died":
            last.status, last.pause = "unfinished", "The export has this run only as far as its forks share it."
        return chapter

    def _nest(self, parent: Trace, above: set[str | None]) -> None:
        """Give a run its children, and rows for the pauses and failures that it went on from."""
        parent.rows += [e for e in parent.events if isinstance(e.body, ev.Stop) and e.body is not parent.stop]
        for child in map(Trace.of, self._children.get(parent.run_id, ())):
            if child.run_id not in above and parent.adopt(child):
                self._nested.add(child.run_id)
                self._nest(child, above | {child.run_id})

    def _anchor(self) -> str:
        self._count += 1
        return f"s{self._count}"


def runs_among(events: Sequence[ev.Event]) -> list[list[ev.Event]]:
    runs: dict[str | None, list[ev.Event]] = {}
    for event in events:
        runs.setdefault(event.run_id, []).append(event)
    return list(runs.values())


def in_reading_order(sources: dict[str, Source]) -> list[str]:
    """Order sessions by age. One that was rewound is as old as the branches that it left behind, which come last."""
    ages: dict[str, int] = {}
    keys = {}
    for age, (id, source) in enumerate(sources.items()):
        is_left = bool(source.name and LEFT_BEHIND.fullmatch(source.name))
        name = source.name.rpartition("~")[0] if source.name and is_left else source.name or id
        keys[id] = is_left, ages.setdefault(name, age)
    return sorted(sources, key=keys.__getitem__)


def scenes_of(history: Sequence[ev.Event], first: int) -> list[Report | ev.Event]:
    """List the runs that reach `first` and the events between them. An event during a run's pause is a row of it."""
    traces = traces_of(history)
    runs = [trace for trace in traces if trace.run_id and trace.events[-1].position >= first]
    during = {at: run for run in runs for at in range(run.events[0].position, run.last_work.position)}
    scenes: list[Report | ev.Event] = [Report(run, first) for run in runs]
    for event in history[first:]:
        if event.run_id is None:
            (during[event.position].rows if event.position in during else scenes).append(event)
    return sorted(scenes, key=start_of)
