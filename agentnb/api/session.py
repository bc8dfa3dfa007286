"""A sequence of events, and all that can be done with it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from agentnb import events as ev
from agentnb.analysis.check import Check, check
from agentnb.context import custom_requests, edits, long_outputs
from agentnb.context.plain_text import transcript
from agentnb.context.preview import Preview, preview
from agentnb.context.transcript import default_context
from agentnb.errors import UsageError, require
from agentnb.harness import journal, runs
from agentnb.harness.agent import Agent, agent_from_settings, checked_agent
from agentnb.harness.run import Run
from agentnb.harness.wake import Decision, OnText, Options
from agentnb.messages import Json, copied
from agentnb.replay import commands
from agentnb.replay.commands import AgentFinder, Command
from agentnb.replay.records import Entry
from agentnb.sandbox.local import LocalSandbox
from agentnb.sandbox.protocol import Sandbox
from agentnb.sharing import PathLike, offers_of
from agentnb.state.changes import SessionState
from agentnb.store.sessions import Point, check_name
from agentnb.store.store import Listener, Store, store_at
from agentnb.tools import code
from agentnb.tools.box_pool import BoxPool

if TYPE_CHECKING:
    from agentnb.experiments.ablation import Ablation
    from agentnb.experiments.bisection import Bisection
    from agentnb.jobs.scoring import Score
    from agentnb.reproduction.code import Code


class Events(list[ev.Event]):
    """A slice of a session."""

    def __repr__(self) -> str:
        shown = [*self[:20], "…", *self[-20:]] if len(self) > 41 else self
        return "[" + ",\n ".join(map(str, shown)) + "]"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        from agentnb.views.events import events_view

        return events_view(self)


class Session:
    """A sequence of events, from `Log.session`. Opened by name, it follows the name through rewinds."""

    def __init__(self, location: str, *, name: str | None = None, session_id: str | None = None) -> None:
        self._location, self._name, self._id = location, name, session_id

    @property
    def _store(self) -> Store:
        return store_at(self._location)

    @property
    def id(self) -> str:
        return self._id or self._store.sessions.open(self._name or "")

    @property
    def name(self) -> str | None:
        return self._name or self._store.sessions.name_of(self.id)

    @property
    def _head(self) -> Point:
        with self._store.reading():
            return self._store.sessions.head(self.id)

    def __len__(self) -> int:
        return self._head.length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[ev.Event]:
        return iter(self[:])

    def __reversed__(self) -> Iterator[ev.Event]:
        return reversed(self[:])

    @overload
    def __getitem__(self, index: int) -> ev.Event: ...
    @overload
    def __getitem__(self, index: slice) -> Events: ...
    def __getitem__(self, index: int | slice) -> ev.Event | Events:
        session_id, length = self._head
        if not isinstance(index, slice):
            position = edits.position_in(length, index)
            return self._store.read(Point(session_id, position + 1), position)[0]
        wanted = range(length)[index]
        first, last = sorted((wanted[0], wanted[-1])) if wanted else (0, -1)
        return Events(self._store.read(Point(session_id, last + 1), first)[:: wanted.step])

    def __repr__(self) -> str:
        return f"<Session {self.name or self.id}: {len(self)} events>"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        from agentnb.views.session import session_view

        return session_view(self._store, self._head, self.name)

    # Running

    def run(
        self,
        prompt: str,
        agent: Agent | None = None,
        *,
        variables: Mapping[str, Any] | None = None,
        files: Sequence[PathLike] = (),
        state: Any = None,
        steps: int | None = None,
        key: str | None = None,
        fresh: bool = False,
        on_event: Listener | None = None,
        on_text: OnText | None = None,
    ) -> Run:
        """Work on a new prompt. The sandbox gets copies of `variables` and `files`.

        state: JSON data that replaces the session's state, which tools have as `call.state`.
        steps: pause after so many.
        key: names this call: run again unchanged, it replays, or resumes if it was unfinished.
        fresh: show the model no history.
        on_text: called with each piece of the model's text as it arrives. A replay gives its whole answer.
        """
        agent = checked_agent(agent) or Agent()
        offers = offers_of(variables, files, Path.cwd())
        options = Options(steps, on_event=on_event, on_text=on_text)
        command = commands.prompt(self._store, prompt, agent, offers, options, fresh, state=state)
        run: Run = self._perform(command) if key is None else self._play(key, command)
        run.read_as(agent.output)
        if on_text and run.replayed and run.text:
            on_text(run.text)
        return run

    def wake(
        self,
        agent: Agent | None = None,
        *,
        steps: int | None = None,
        on_event: Listener | None = None,
        on_text: OnText | None = None,
    ) -> Run:
        """Continue the unfinished run, in any process. If the last run is complete, it is returned as it is."""
        return self._wake(agent, Options(steps, on_event=on_event, on_text=on_text))

    def step(self, agent: Agent | None = None, steps: int = 1) -> Run:
        return self.wake(agent, steps=steps)

    def approve(self, tool_call_id: str, agent: Agent | None = None) -> Run:
        """Let the call that waits run, and go on."""
        return self._wake(agent, decision(tool_call_id, True))

    def deny(self, tool_call_id: str, reason: str = "", agent: Agent | None = None) -> Run:
        """Tell the model that the call was not allowed, and go on."""
        return self._wake(agent, decision(tool_call_id, False, reason))

    def retry(
        self,
        position: int | None = None,
        agent: Agent | None = None,
        *,
        input: Json | None = None,
        steps: int | None = None,
    ) -> Run:
        """Rewind to just before the run, step or tool call at `position` (by default the last run), and do it again.

        input: other arguments for that call. The model is shown them as if it had chosen them.
        """
        require(position, SupportsIndex | None, "retry takes a position, and then agent=")
        run: Run = self._perform(commands.retry(self._store, finder(agent), Options(steps), position, input=input))
        return run

    async def arun(self, prompt: str, agent: Agent | None = None, **options: Any) -> Run:
        """Do `run` without blocking. Async tools run on the caller's loop, and cancelling pauses the run."""
        from agentnb.harness.awaiting import in_thread

        return await in_thread(lambda: self.run(prompt, agent, **options))

    async def awake(self, agent: Agent | None = None, **options: Any) -> Run:
        """Do `wake` without blocking."""
        from agentnb.harness.awaiting import in_thread

        return await in_thread(lambda: self.wake(agent, **options))

    def emit(self, kind: str, payload: Mapping[str, Any] | None = None) -> ev.Event:
        """Append an event of your own. The model does not see it."""
        return journal.emit(self._store, self.id, ev.user_body(kind, {} if payload is None else payload), kind)

    # Branching

    def fork(self, position: int | None = None, name: str | None = None) -> "Session":
        """Make a new session that shares the events before `position`, or all of them."""
        sessions = self._store.sessions
        with self._store.transaction():
            session_id, length = self._head
            at = length if position is None else edits.position_in(length, position, or_end=True)
            if name is not None and sessions.named(check_name(name)):
                raise UsageError(f"There is already a session called {name}. Choose another name.")
            fork_id = sessions.create(Point(session_id, at))
            if name:
                sessions.move_name(name, fork_id)
        return Session(self._location, name=name, session_id=None if name else fork_id)

    def rewind(self, position: int) -> "Session":
        """Go back to just before `position`. What came after stays in the log, as `name~1`."""
        with self._store.transaction():
            self._store.claims.require_idle(self.id)
            name, fork_id = self.name, self.fork(edits.position_in(len(self), position, or_end=True)).id
            if name:
                self._store.sessions.move_name(name, fork_id)
        self._id = self._id and fork_id
        return self

    # What the model sees

    def context(self, agent: Agent | None = None) -> list[Json]:
        """Build the next step's messages: for `agent`, or else under the last step's tools and system prompt."""
        agent, events = checked_agent(agent), self[:]
        if agent and agent.context is not default_context:
            return list(agent.context(events))
        setup = agent.setup(agent.models[0]) if agent else None
        return default_context(events, setup)

    def preview(self) -> Preview:
        """List the next request item by item, with what is left out and what the latest edits cost."""
        return preview(self[:])

    def request(self, position: int) -> Json:
        """Rebuild from the log the exact request of the step at `position`."""
        events = self[:]
        opening = edits.opening_at(events, position)
        if opening.kind != "step_started":
            steps = edits.listed([event.position for event in events if event.kind == "step_started"])
            raise UsageError(f"Position {position} is no step. Steps start at: {steps}.")
        request: Json = copied(custom_requests.sent_request(events[: opening.position + 1]))
        return request

    def slice(self, ranges: edits.Selection) -> ev.Event:
        """Show the model only these positions, such as `"0:4,20:"`, and what comes later. `":"` brings all back."""
        return self._select("slice", ranges)

    def drop(self, ranges: edits.Selection) -> ev.Event:
        """Leave these positions out. A result gives way to a pointer; a reply takes its results with it."""
        return self._select("drop", ranges)

    def restore(self, ranges: edits.Selection) -> ev.Event:
        """Bring these positions back, and leave the rest as it is, a summary too."""
        return self._select("restore", ranges)

    def pin(self, ranges: edits.Selection) -> ev.Event:
        """Keep these positions through slices, compaction and trimming."""
        return self._select("pin", ranges)

    def unpin(self, ranges: edits.Selection) -> ev.Event:
        """Let later slices, compaction and trimming take these positions again."""
        return self._select("unpin", ranges)

    def edit(self, position: int, text: str) -> ev.Event:
        """Show the model `text` in place of a prompt, a tool's result, or the text of one of its own replies."""
        return self._edit(commands.edit(self._store, "edit", lambda events: edits.rewrite(events, position, text)))

    def compact(self, agent: Agent | None = None, focus: str = "") -> ev.Event:
        """Have the model summarise the history, and show it the summary instead."""
        return self._edit(commands.compact(self._store, finder(agent), Options(), focus))

    def undo(self, position: int | None = None) -> ev.Event:
        """Take back the latest slice, drop, pin, edit or compaction, or the one at `position`."""
        return self._edit(commands.edit(self._store, "undo", lambda events: edits.undo(events, position)))

    # Results

    @property
    def runs(self) -> list[Run]:
        by_id: dict[str, list[ev.Event]] = {}
        for event in self:
            if event.run_id:
                by_id.setdefault(event.run_id, []).append(event)
        starts = [events[0].body for events in by_id.values() if isinstance(events[0].body, ev.RunStarted)]
        return [Run(self._store, events, later=later) for events, later in zip_longest(by_id.values(), starts[1:])]

    @property
    def last_run(self) -> Run | None:
        return commands.last_run(self._store, self._head)

    @property
    def state(self) -> Any:
        """A copy of the JSON data that its tools have as `call.state`."""
        return SessionState.of(self).copy()

    def transcript(self) -> str:
        """Write the whole session as readable text, with positions."""
        return transcript(self[:])

    def output(self, position: int) -> str:
        """Read all the output of the call that ended at this position. Its event has only the ends of a long one."""
        if not isinstance(body := self[position].body, ev.CallEnd):
            raise UsageError(f"No call ends at position {position}: that is a {self[position].kind} event.")
        return long_outputs.whole(body, self._store.blobs).output

    def pull(self, name: str, agent: Agent | None = None) -> Any:
        """Fetch a variable of the sandbox, as data; or a file or a figure, as a `PulledFile`."""
        return pull(self._store, self._head, name, agent)

    def code(self, name: str | None = None, agent: Agent | None = None) -> "Code":
        """Give the code that makes a variable or a file of the sandbox, or all of them, from what was shared.

        It is run in a new sandbox first. Its `checked` says whether that gave the agent's result.
        """
        require(name, str | None, "code takes the name of a variable or a file")
        return code_for(self._store, self._head, name, agent)

    def check(self, agent: Agent | None = None, *, all_tools: bool = False) -> Check:
        """Make the recorded calls again with today's tools, and report the first result that differs."""
        return check(self._store, self[:], finder(agent), all_tools)

    # Experiments

    def bisect(
        self,
        agent: Agent | None = None,
        *,
        score: "Score",
        run: Run | str | None = None,
        threshold: float = 0.5,
        max_runs: int = 100,
        budget: float | None = None,
        concurrency: int | None = None,
        all_tools: bool = False,
        judge: Any = None,
        executor: Any = None,
        progress: bool = True,
    ) -> "Bisection":
        """Find the step that lost the last run, or `run`, by continuing forks of it from chosen steps.

        score: a function of the `Run`, or a sentence for `judge`. A run succeeds if it scores `threshold` or more.
        all_tools: go ahead though a tool may have effects.
        The rest are as for `Log.map`. Run again, it replays or resumes.
        """
        from agentnb.experiments import bisection, trials

        limits = trials.Limits(threshold, max_runs, budget, concurrency, all_tools, executor, progress)
        return bisection.bisect(self._store, self[:], run, finder(agent), score, judge, limits)

    def ablate(
        self,
        agent: Agent | None = None,
        *,
        score: "Score",
        at: int | None = None,
        threshold: float = 0.5,
        max_runs: int = 100,
        budget: float | None = None,
        concurrency: int | None = None,
        all_tools: bool = False,
        judge: Any = None,
        executor: Any = None,
        progress: bool = True,
    ) -> "Ablation":
        """Find the prompts and tool results whose absence turns a run's score, by continuing forks without them.

        at: the step to continue from. By default it is the last run's last.
        The rest are as for `bisect`.
        """
        from agentnb.experiments import ablation, trials

        limits = trials.Limits(threshold, max_runs, budget, concurrency, all_tools, executor, progress)
        return ablation.ablate(self._store, self[:], at, finder(agent), score, judge, limits)

    def _select(self, operation: edits.Selecting, ranges: edits.Selection) -> ev.Event:
        return self._edit(commands.edit(self._store, operation, lambda events: edits.select(operation, events, ranges)))

    def _edit(self, command: Command) -> ev.Event:
        event: ev.Event = self._perform(command)
        return event

    def _wake(self, agent: Agent | None, options: Options) -> Run:
        if agent is None:
            last = self.last_run
            if last and last.status == "completed" and not options.decisions:
                return last
            agent = agent_from_settings(last.agent) if last else Agent()
        store, agent = self._store, checked_agent(agent) or agent
        if agent.tools and store.records.has(Entry):  # the run may be a cell's or a key's, whose tools are watched
            from agentnb.replay import entries

            return entries.resume_recording_reads(
                store, self.id, agent, lambda: runs.resume(store, self.id, agent, options)
            )
        return runs.resume(store, self.id, agent, options)

    def _perform(self, command: Command) -> Any:
        with command.guard():
            action = command.prepare(self._head)
            if action.fork_at is not None:
                self.rewind(action.fork_at)
            return action.do(self.id) if action.do else None

    def _play(self, key: str, command: Command) -> Any:
        from agentnb.replay import keys

        if not (name := self.name):
            raise UsageError("key= needs a session with a name, since a changed prompt rewinds the name.")
        try:
            return keys.play(self._store, name, str(key), command)
        finally:
            self._id = self._id and self._store.sessions.named(name)


class SessionAsOf(Session):
    """A session as far as one point, under a name that does not lead there."""

    def __init__(self, location: str, name: str, end: Point) -> None:
        super().__init__(location, name=name, session_id=end.session_id)
        self._end = end

    @property
    def _head(self) -> Point:
        return self._end


def decision(tool_call_id: str, approved: bool, reason: str = "") -> Options:
    require(tool_call_id, str, 'A call is named by its id, such as run.approvals[0]["tool_call_id"]')
    require(reason, str, "The reason is text")
    return Options(decisions={tool_call_id: Decision(approved, reason)})


def finder(agent: Agent | None) -> AgentFinder:
    return lambda recorded: checked_agent(agent) or agent_from_settings(recorded)


def pull(store: Store, at: Point, name: str, agent: Agent | None) -> Any:
    progress = code.sandbox_progress(store.read(at))
    if not progress.snapshot and not progress.shares:
        raise UsageError(f"There is no {name} to pull: no code has run in this session's sandbox.")
    with sandbox_for(at, agent) as sandbox:
        return code.pull(store, at.session_id, sandbox, progress, name)


def code_for(store: Store, at: Point, name: str | None, agent: Agent | None) -> "Code":
    from agentnb.reproduction import code

    with sandbox_for(at, agent) as sandbox:
        return code.code_for(store, at, sandbox, name)


@contextmanager
def sandbox_for(at: Point, agent: Agent | None) -> Iterator[Sandbox]:
    """Give the sandbox in which to look at a session's results.

    It is never the one that the log names: a log from elsewhere could ask for no confinement.
    """
    try:
        yield (agent and agent.sandbox_recipe) or BoxPool.get().sandbox_of(at.session_id) or LocalSandbox()
    finally:
        BoxPool.get().stop_surplus(set(journal.Journals.get().open))
