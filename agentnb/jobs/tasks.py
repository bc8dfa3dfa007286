"""One run as a piece of work that any thread, process or machine can do, any number of times, to the same effect."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentnb import events as ev
from agentnb.errors import Disconnected, SessionBusy, UsageError
from agentnb.harness import runs
from agentnb.harness.agent import Agent
from agentnb.harness.limits import Pause
from agentnb.harness.loop import describe
from agentnb.harness.nesting import CallHost
from agentnb.harness.run import Run
from agentnb.harness.wake import Options, Wake
from agentnb.jobs.pace import Pace
from agentnb.replay.commands import last_run, store_offers
from agentnb.replay.reads import Inputs, ReadRecorder, Reads
from agentnb.sharing import Offer
from agentnb.store.records import record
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


class Result(NamedTuple):
    status: str = "pending"
    text: str = ""
    cost: float | None = 0.0
    error: str | None = None  # why it failed, or why it paused
    run_id: str | None = None
    ended_at: float | None = None

    @classmethod
    def of(cls, run: Run, cost: float | None) -> "Result":
        return cls(run.status, run.text, cost, run.error or run.reason, run.id, run.events[-1].timestamp)


@dataclass
class Task:
    location: str
    session_id: str
    agent: Agent
    started: ev.RunStarted | None  # None goes on with the run that the session has, or has inherited
    pace: Pace
    job: str | None = None  # that it is a row of
    host: CallHost | None = None  # the tool call whose limits it works within, in this process only
    outer: ReadRecorder | None = None  # the job's, in this process only
    _has_children: bool = False  # that it has heard from: asking the log would cost each run a query

    def run_id(self) -> str:
        return self._run().id

    def result(self) -> Result:
        try:
            with self._recording_reads():
                run = self._run()
        except (Exception, Pause) as error:
            return self.result_after(error)
        return Result.of(run, run.total_cost if self._has_children else run.cost)

    def result_after(self, error: BaseException) -> Result:
        """The log has the last word, unless it heard nothing of the error."""
        store = store_at(self.location)
        run = last_run(store, store.sessions.head(self.session_id))
        result = Result.of(run, run.total_cost) if run and run.session_id == self.session_id else Result()
        if result.status == "completed" or isinstance(error, Pause):
            return result
        return result._replace(status="failed", error=redact(describe(error)))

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
        """It waits for any other harness, such as that of a worker whose death the database has yet to notice."""
        store, options = store_at(self.location), Options(on_event=self._follow, admit=self.pace.admit)
        while True:
            wake: Wake | None = None
            try:
                with runs.waking(store, self.session_id, self.agent, options, self.host) as wake:
                    earlier = self._start_or_resume(wake)
                return Run.among(store, wake.journal.events, earlier) if earlier else runs.result(wake, self.host)
            except (SessionBusy, Disconnected):
                if wake:  # not the claim's fault, but the run's own
                    raise
                interrupts.sleep(BUSY_SECONDS)
                store.sessions.length(self.session_id)  # waits for the database, but not for ever
            finally:
                BoxPool.get().release(self.session_id)

    def _start_or_resume(self, wake: Wake) -> ev.Event | None:
        """Returns the run's first event if the session has since moved on to another run."""
        if not self.started:
            runs.carry_on(wake, self.host)
            return None
        wake.agent.check()
        return runs.start_once(wake, self.started, self.host)

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, so that a notebook's functions travel with any executor."""
        import cloudpickle

        try:
            packed = cloudpickle.dumps((self.location, self.session_id, self.agent, self.started, self.pace, self.job))
        except Exception as error:
            raise UsageError(f"The agent cannot be sent to a worker: {describe(error)}") from None
        if redact(text := packed.decode("latin-1")) != text:
            raise UsageError("The agent or a tool holds a key. Have it read the key from the worker's environment.")
        return unpacked, (packed,)


def unpacked(packed: bytes) -> Task:
    return Task(*pickle.loads(packed))


def opening(store: Store, agent: Agent, prompt: str, offers: Sequence[Offer], key: str) -> ev.RunStarted:
    """With all that is shared stored in the log, where any worker finds it. `key` tells that it has been started."""
    shared = store_offers(store, agent, offers)
    store.blobs.sync()
    call = running_call.get()
    parent = {"parent_run_id": call.run_id, "parent_tool_call_id": call.id} if call else {}
    started = runs.opening(agent, prompt, **shared, child_key=key, **parent)
    body = ev.new_event("", 0, None, started).body  # as it will be stored: with no key in it
    assert isinstance(body, ev.RunStarted)
    return body
