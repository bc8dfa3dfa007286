"""The two ways into the loop: a new prompt, or the unfinished run."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from agentnb import events as ev
from agentnb.context.progress import Progress, derived_id
from agentnb.errors import UsageError, require
from agentnb.harness import calls
from agentnb.harness.agent import Agent
from agentnb.harness.journal import Journal
from agentnb.harness.loop import work
from agentnb.harness.nesting import CallHost
from agentnb.harness.observing import reported_to
from agentnb.harness.run import Run, stop_of
from agentnb.harness.wake import Options, Wake
from agentnb.redaction import keys_struck_from_errors
from agentnb.store.sessions import new_id
from agentnb.store.store import Store
from agentnb.tools import boxes

DIED = "The process stopped before the reply was stored."


def opening(agent: Agent, prompt: str, **more: Any) -> ev.RunStarted:
    require(prompt, str, "A prompt is text")
    if not prompt.strip():
        raise UsageError("The prompt is empty.")
    return ev.RunStarted(prompt, agent=agent.outline(), **more)


def start(
    store: Store, session_id: str, agent: Agent, started: ev.RunStarted, options: Options, host: CallHost | None = None
) -> Run:
    if not host and (host := CallHost.current()):  # a tool is running an agent in a session of its choice
        host.check_depth()
        key = derived_id("key", host.call.run_id, *host.place_of(agent, started.prompt))
        started = started._replace(child_key=key)
    with waking(store, session_id, agent, options, host) as wake:
        earlier = start_once(wake, started._replace(**parentage(host)), host)
    return Run.among(store, wake.journal.events, earlier, agent) if earlier else result(wake, host)


def start_once(wake: Wake, started: ev.RunStarted, host: CallHost | None) -> ev.Event | None:
    """Start the run, or go on with it if its key is known. Returns its first event if the session has moved on."""
    key = started.child_key
    earlier = next((e for e in wake.journal.events if getattr(e.body, "child_key", None) == key), None) if key else None
    if not earlier:
        supersede(wake)
        wake.journal.add(started, new_id("run"))
        work(wake)
    elif earlier is wake.progress.run:
        carry_on(wake, host)
    else:
        return earlier
    return None


def resume(store: Store, session_id: str, agent: Agent, options: Options, host: CallHost | None = None) -> Run:
    host = host or CallHost.current()
    with waking(store, session_id, agent, options, host) as wake:
        check_resumable(wake.progress, options)
        carry_on(wake, host)
    return result(wake, host)


def check_resumable(progress: Progress, options: Options) -> None:
    if not progress.run:
        raise UsageError("This session has no run to continue. Give it a prompt first.")
    waiting = [request["tool_call_id"] for request in progress.approvals]
    for call_id in options.decisions.keys() - set(waiting):
        raise UsageError(f"No call {call_id} waits for a decision here. Waiting: {', '.join(waiting) or 'none'}.")


def can_go_on(progress: Progress, options: Options) -> bool:
    stop = progress.stop.body if progress.stop else None
    undecided = isinstance(stop, ev.RunPaused) and stop.reason == "approval" and not options.decisions
    return progress.unfinished and not undecided


@contextmanager
def waking(store: Store, session_id: str, agent: Agent, options: Options, host: CallHost | None) -> Iterator[Wake]:
    options = host.passed_down(options) if host else options
    with (
        keys_struck_from_errors(),
        reported_to(()),
        host.child_working() if host else nullcontext(),
        Journal.claimed(store, session_id, options.on_event) as journal,
    ):
        try:
            yield Wake(journal, agent, options, host.wake if host else None)
        finally:
            if host and not isinstance(getattr(journal.progress.stop, "body", None), ev.RunPaused):
                boxes.release(session_id)


def carry_on(wake: Wake, host: CallHost | None) -> None:
    journal, progress = wake.journal, wake.progress
    if not can_go_on(progress, wake.options):
        return
    wake.agent.check()
    assert progress.run
    if progress.run.session_id == journal.session_id:
        close_dead_step(wake)
        wake.meter.count_so_far(journal.store, progress)
    else:  # a fork from the middle of a run
        outline = wake.agent.outline()
        continuation = ev.RunStarted(progress.started.prompt, agent=outline, continues_run_id=progress.run_id)
        journal.add(continuation._replace(**parentage(host)), new_id("run"))
        for event in wake.options.settled:
            calls.carry_over(wake, event.body)
    work(wake)


def supersede(wake: Wake) -> None:
    """Close what the session's last run left open. A run that a fork inherited is its parent's to close."""
    progress = wake.progress
    if progress.unfinished and progress.run and progress.run.session_id == wake.journal.session_id:
        close_dead_step(wake)
        for call in list(progress.calls.values()):
            if call.started or call.requested or not call.attempts:
                why = calls.LEFT_OPEN if call.suspended else calls.UNKNOWN if call.started else calls.NOT_RUN
                calls.close_unrun(wake, call, why)
        if not progress.stop:
            wake.journal.add(ev.RunPaused("superseded", progress.ms))


def close_dead_step(wake: Wake) -> None:
    if opened := wake.progress.open_step:
        wake.journal.add(ev.StepFailed(wake.progress.step + 1, opened.position, DIED, None))


def parentage(host: CallHost | None) -> dict[str, Any]:
    return {"parent_run_id": host.call.run_id, "parent_tool_call_id": host.call.id} if host else {}


def result(wake: Wake, host: CallHost | None) -> Run:
    """A child's pause is its parent's too. The claim has ended, so only the journal's events are still its own."""
    events = wake.journal.events
    started = next(event for event in reversed(events) if event.kind == "run_started")
    run = Run.among(wake.journal.store, events, started, wake.agent)
    if host and isinstance(stop := stop_of(run.events), ev.RunPaused) and stop.reason != "stepped":
        raise host.pause_for(stop)
    return run
