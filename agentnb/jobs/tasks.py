"""One run as a piece of work that any thread, process or machine can do, any number of times, to the same effect."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from agentnb import events as ev
from agentnb.errors import Disconnected, SessionBusy, UsageError, require
from agentnb.harness import runs
from agentnb.harness.agent import Agent
from agentnb.harness.effects import HasEffects
from agentnb.harness.limits import Pause
from agentnb.harness.loop import describe
from agentnb.harness.nesting import CallHost
from agentnb.harness.observing import observed_call, observers
from agentnb.harness.run import Run
from agentnb.harness.wake import Options, Trial, Wake
from agentnb.jobs.pace import Pace
from agentnb.jobs.results import Result, results_in, runs_in, turn_key, users_session
from agentnb.jobs.users import STOP, ConversationEnded, SimulatedUser
from agentnb.replay.commands import store_offers
from agentnb.replay.reads import Inputs, ReadRecorder, Reads
from agentnb.sharing import Offer
from agentnb.sharing.connections.servers import server_of
from agentnb.store.records import record
from agentnb.store.sessions import Point
from agentnb.store.store import Store, store_at
from agentnb.support import interrupts
from agentnb.support.redaction import redact
from agentnb.tools.box_pool import BoxPool
from agentnb.tools.protocol import running_call

BUSY_SECONDS = 0.25


@record("job_reads")
class JobReads:
    """What a job's tools read. Its key is the job's name."""

    of: str  # a row's session, or the digest of all that an agent's tools can reach
    reads: Reads


@dataclass
class Task:
    location: str
    session_id: str
    agent: Agent
    started: ev.RunStarted | None  # None goes on with the run that the session has, or has inherited
    pace: Pace
    job: str | None = None  # that it is a row of
    user: SimulatedUser | None = None
    trial: Trial | None = None
    host: CallHost | None = None  # the tool call whose limits it works within, in this process only
    outer: ReadRecorder | None = None  # the job's, in this process only
    _has_children: bool = False  # that it has heard from: asking the log would cost each run a query

    def run_id(self) -> str:
        return self._run().id

    def result(self) -> Result:
        try:
            with self._recording_reads():
                run = self._run()
        except HasEffects:
            raise
        except (Exception, Pause) as error:
            return self.result_after(error)
        return self._logged() if self.user else Result.of(run, run.total_cost if self._has_children else run.cost)

    def result_after(self, error: BaseException) -> Result:
        """Give the result after an error. The log has the last word, unless it heard nothing of the error."""
        result = self._logged()
        if isinstance(error, Pause):
            is_users = self.user and result.status == "completed"
            return result._replace(status="paused", error=error.reason) if is_users else result
        if result.status == "completed" and not self.user:
            return result
        return result._replace(status="failed", error=redact(describe(error)))

    def _logged(self) -> Result:
        return dict(results_in(store_at(self.location), [self.session_id])).get(self.session_id, Result())

    @contextmanager
    def _recording_reads(self) -> Iterator[None]:
        """Record what the row's tools read, beyond what the job found that they can reach."""
        store = store_at(self.location)

        def save(reads: Reads) -> None:
            store.records.add(JobReads(self.session_id, reads), key=str(self.job))

        recorder = ReadRecorder(self.outer.inputs if self.outer else Inputs(store, self.agent), save, self.outer)
        try:
            with recorder.of_session(self.session_id):
                yield
        finally:
            recorder.finish()

    def _follow(self, event: ev.Event) -> None:
        self._has_children |= event.session_id != self.session_id
        self.pace.follow(event)

    def _run(self) -> Run:
        try:
            run = self._work(self.session_id, self.agent, self.started)
            return self._converse(run, self.user) if self.user else run
        finally:
            BoxPool.get().release(self.session_id)
            if self.user:
                BoxPool.get().release(users_session(self.session_id))

    def _converse(self, run: Run, user: SimulatedUser) -> Run:
        """Take turns with the user, and return the last run. The user is not asked again for a turn in the log."""
        store = store_at(self.location)
        taken = runs_in(store, [self.session_id])[self.session_id]
        parents = {"parent_run_id": run.parent_run_id, "parent_tool_call_id": run.parent_tool_call_id}
        for turn in range(1, user.max_turns):
            if run.status != "completed":
                break
            prompt = taken[turn].prompt if turn < len(taken) else self._ask(user, taken[0], run, turn)
            if prompt is None:
                break
            started = runs.opening(self.agent, prompt, child_key=turn_key(self.session_id, turn), **parents)
            run = self._work(self.session_id, self.agent, started)
        if run.status == "completed":
            store.records.add(ConversationEnded(self.session_id), key=str(self.job))
        return run

    def _ask(self, user: SimulatedUser, first: Run, last: Run, turn: int) -> str | None:
        """Get the user's next prompt, or None if the user stops."""
        if not isinstance(player := user.player, Agent):
            with observed_call(observers.get(), {}):
                prompt = player(last.text, *user.item)
            require(prompt, str | None, "The function for user= returns the next prompt, or None to stop")
            return prompt if prompt and prompt.strip() else None
        store, session_id = store_at(self.location), users_session(self.session_id)
        with store.exclusive():
            if not store.sessions.exists(session_id):  # as a branch of the row's session, it is forgotten with that
                store.sessions.create(Point(self.session_id, 0), session_id)
        brief = user.brief(first.prompt) if turn == 1 else ()
        answer = last.text if last.text.strip() else "(no answer)"
        started = runs.opening(player, answer, preamble=brief, child_key=turn_key(session_id, turn - 1))
        reply = self._work(session_id, player, started)
        if isinstance(stop := reply._state.stop, ev.RunPaused):
            raise Pause(stop.reason)
        return None if STOP.search(reply.text) else reply.text

    def _work(self, session_id: str, agent: Agent, started: ev.RunStarted | None) -> Run:
        """Start or resume one run. It waits for any other harness, such as a worker's whose death is not yet known."""
        store = store_at(self.location)
        options = Options(on_event=self._follow, admit=self.pace.admit, trial=self.trial)
        while True:
            wake: Wake | None = None
            try:
                with runs.waking(store, session_id, agent, options, self.host) as wake:
                    earlier = self._start_or_resume(wake, started)
                return Run.among(store, wake.journal.events, earlier) if earlier else runs.result(wake, self.host)
            except (SessionBusy, Disconnected):
                if wake:  # not the claim's fault, but the run's own
                    raise
                interrupts.sleep(BUSY_SECONDS)
                store.sessions.length(session_id)  # waits for the database, but not for ever

    def _start_or_resume(self, wake: Wake, started: ev.RunStarted | None) -> ev.Event | None:
        """Work on the run. Returns its first event if the session has since moved on to another run."""
        if not started:
            runs.carry_on(wake, self.host)
            return None
        wake.agent.check()
        for share in started.shares:
            if share["kind"] == "server":  # a worker that cannot reach it should say so before it pays for a step
                server_of(share)
        return runs.start_once(wake, started, self.host)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it by value, so that a notebook's functions travel with any executor."""
        import cloudpickle

        try:
            packed = cloudpickle.dumps(
                (self.location, self.session_id, self.agent, self.started, self.pace, self.job, self.user, self.trial)
            )
        except Exception as error:
            raise UsageError(f"The agent cannot be sent to a worker: {describe(error)}") from None
        if redact(text := packed.decode("latin-1")) != text:
            raise UsageError("The agent or a tool holds a key. Have it read the key from the worker's environment.")
        return unpacked, (packed,)


def unpacked(packed: bytes) -> Task:
    return Task(*pickle.loads(packed))


def opening(
    store: Store, agent: Agent, prompt: str, offers: Sequence[Offer], key: str, state: Any = None
) -> ev.RunStarted:
    """Make a run's first event, and store what it shares where any worker finds it. `key` tells that it has begun."""
    shared = store_offers(store, agent, offers)
    store.blobs.sync()
    call = running_call.get()
    parent = {"parent_run_id": call.run_id, "parent_tool_call_id": call.id} if call else {}
    started = runs.opening(agent, prompt, **shared, child_key=key, state=state, **parent)
    body = ev.new_event("", 0, None, started).body  # as it will be stored: with no key in it
    assert isinstance(body, ev.RunStarted)
    return body
