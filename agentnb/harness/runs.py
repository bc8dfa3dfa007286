"""The two ways into the loop: a new prompt, or the unfinished run."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from agentnb import events as ev
from agentnb.errors import SessionBusy, UsageError, require
from agentnb.harness import calls
from agentnb.harness.agent import Agent
from agentnb.harness.effects import refuse_effects
from agentnb.harness.journal import Journal
from agentnb.harness.loop import work
from agentnb.harness.nesting import CallHost
from agentnb.harness.observing import reported_to
from agentnb.harness.run import Run
from agentnb.harness.wake import Options, Wake
from agentnb.state.progress import Progress, derived_id
from agentnb.state.run_state import RunState
from agentnb.store.sessions import new_id
from agentnb.store.store import Store
from agentnb.support.redaction import keys_struck_from_errors
from agentnb.tools.box_pool import BoxPool

DIED = "The process stopped before the reply was stored."


def opening(agent: Agent, prompt: str, **more: Any) -> ev.RunStarted:
    require(prompt, str, "A prompt is text")
    if not prompt.strip():
        raise UsageError("The prompt is empty.")
    return ev.RunStarted(prompt, agent=agent.settings(), **more)


def start(
    store: Store, session_id: str, agent: Agent, started: ev.RunStarted, options: Options, host: CallHost | None = None
) -> Run:
    if not host and (host := CallHost.current()):  # a tool is running an agent in a session of its choice
        host.check_depth()
        key = derived_id("key", host.run_id, *host.place_of(agent, started.prompt))
        started = started._replace(child_key=key)
    with waking(store, session_id, agent, options, host) as wake:
        earlier = start_once(wake, started._replace(**parentage(host)), host)
    return Run.among(store, wake.journal.events, earlier, agent) if earlier else result(wake, host)


def start_once(wake: Wake, started: ev.RunStarted, host: CallHost | None) -> ev.Event | None:
    """Start the run, or go on with it if its key is known. Returns its first event if the session has moved on."""
    key = started.child_key
    earlier = next((e for e in wake.journal.events if getattr(e.body, "child_key", None) == key), None) if key else None
    if not earlier:
        supersede(wake.journal)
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


def run_child(host: CallHost, agent: Agent, prompt: str) -> Run:
    """Run an agent as the child of a call, in a session of its own."""
    host.check_depth()
    started = opening(agent, prompt)
    agent.check()
    session_id = host.child_session(agent, prompt)
    if host.store.sessions.length(session_id):
        return resume(host.store, session_id, agent, Options(), host)
    return start(host.store, session_id, agent, started, Options(), host)


def check_resumable(progress: Progress, options: Options) -> None:
    if not progress.run:
        raise UsageError("This session has no run to continue. Give it a prompt first.")
    waiting = progress.state.waiting
    for call_id in options.decisions.keys() - waiting.keys():
        raise UsageError(f"No call {call_id} waits for a decision here. Waiting: {', '.join(waiting) or 'none'}.")


def can_go_on(progress: Progress, options: Options) -> bool:
    return progress.unfinished and (progress.state.reason != "approval" or bool(options.decisions))


@contextmanager
def waking(store: Store, session_id: str, agent: Agent, options: Options, host: CallHost | None) -> Iterator[Wake]:
    options = host.passed_down(options) if host else options
    if host and options.trial == "no effects":  # a tool may run an agent that nothing listed
        refuse_effects(agent)
    with (
        keys_struck_from_errors(),
        reported_to(()),
        host.child_working() if host else nullcontext(),
        Journal.claimed(store, session_id, options.on_event) as journal,
    ):
        try:
            yield Wake(journal, agent, options, host.wake if host else None, run_child)
        finally:
            if host and not isinstance(journal.progress.state.stop, ev.RunPaused):
                BoxPool.get().release(session_id)


def carry_on(wake: Wake, host: CallHost | None) -> None:
    journal, progress = wake.journal, wake.progress
    if not can_go_on(progress, wake.options):
        return
    wake.agent.check()
    assert progress.run
    if progress.run.session_id == journal.session_id:
        close_dead_step(journal)
        wake.meter.count_so_far(journal.store, progress)
    else:  # a fork from the middle of a run
        continuation = ev.RunStarted(
            progress.started.prompt, agent=wake.agent.settings(), continues_run_id=progress.run_id
        )
        journal.add(continuation._replace(**parentage(host)), new_id("run"))
        for event in wake.options.kept_results:
            calls.carry_over(wake, event.body)
    work(wake)


def supersede(journal: Journal) -> None:
    """Close what the session's last run left open. A run that a fork inherited is its parent's to close."""
    progress = journal.progress
    if not (progress.unfinished and progress.run and progress.run.session_id == journal.session_id):
        return
    close_dead_step(journal)
    may_have_children = any(call.started or call.attempts for call in progress.calls.values())
    for call in list(progress.calls.values()):
        if call.started or call.requested or not call.attempts:
            why = calls.LEFT_OPEN if call.suspended_by else calls.UNKNOWN if call.started else calls.NOT_RUN
            calls.close_unrun(journal, call, why, progress.state.waits_for_approval(progress.call_id(call), call.slot))
    if not progress.state.stop:
        journal.add(ev.RunPaused("superseded", progress.state.ms or 0.0))
    if may_have_children:
        journal.commit()
        withdraw_approvals_under(journal.store, progress.run_id)


def withdraw_approvals_under(store: Store, run_id: str) -> None:
    """Supersede the children that wait for a decision, since nothing is left to take their answers."""
    for events in store.child_runs([run_id]):
        if RunState.of(events).waiting:
            with suppress(SessionBusy), Journal.claimed(store, events[0].session_id) as journal:
                if journal.progress.run_id == events[0].run_id:
                    supersede(journal)
                    journal.commit()


def close_dead_step(journal: Journal) -> None:
    if opened := journal.progress.open_step:
        journal.add(ev.StepFailed(journal.progress.step + 1, opened.position, DIED, None, failure="died"))


def parentage(host: CallHost | None) -> dict[str, Any]:
    return {"parent_run_id": host.run_id, "parent_tool_call_id": host.call_id} if host else {}


def result(wake: Wake, host: CallHost | None) -> Run:
    """Return the run that was worked on. A child's pause is raised, since it is its parent's too."""
    events = wake.journal.events  # the claim has ended, so nothing else of the wake is still its own
    started = next(event for event in reversed(events) if event.kind == "run_started")
    run = Run.among(wake.journal.store, events, started, wake.agent)
    if host and isinstance(stop := run._state.stop, ev.RunPaused) and stop.reason != "stepped":
        raise host.pause_for(stop)
    return run
