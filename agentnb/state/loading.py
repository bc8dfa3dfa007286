"""Completes traces with what other sessions of the log hold: their children, and their ancestors."""

from collections.abc import Sequence

from agentnb import events as ev
from agentnb.state.run_state import RunState
from agentnb.state.trace import Trace, traces_of
from agentnb.store.store import Store


def load_children(store: Store, traces: Sequence[Trace], with_summaries: bool = True) -> None:
    """Give each trace its descendants, with one query a generation."""
    while parents := {trace.run_id: trace for trace in traces if trace.run_id and (with_summaries or trace.calls)}:
        traces = []
        for child in map(Trace.of, store.child_runs(parents)):
            child.is_live = not child.stop and store.claims.is_live(child.events[0].session_id)
            parent = parents[str(child.started and child.started.parent_run_id)]
            if (with_summaries or not child.is_summary) and parent.adopt(child):
                traces.append(child)
        with_summaries = True


def leave_out_later_summaries(traces: Sequence[Trace], events: Sequence[ev.Event]) -> None:
    """Drop the compactions that other branches made of these runs, after they had parted from `events`."""
    own = summaries_in(events)

    def belongs(child: Trace, parent: Trace) -> bool:
        first, last = child.events[0], parent.events[-1]
        return not child.is_summary or first.session_id in own or (first.timestamp or 0) <= (last.timestamp or 0)

    for trace in traces:
        trace.children = [child for child in trace.children if belongs(child, trace)]


def summaries_in(events: Sequence[ev.Event]) -> list[str]:
    """List the sessions in which the compactions among these events were written."""
    edits = (event.body for event in events if isinstance(event.body, ev.ContextEdited))
    return [edit.summary_session_id for edit in edits if edit.summary_session_id]


def heed_ancestors(store: Store, state: RunState) -> None:
    """End a child's wait for decisions, if a run above it was superseded and nothing closed the child's own calls."""
    above, seen = state, {state.run_id}
    while state.waiting and above.started and (run_id := above.started.parent_run_id) and run_id not in seen:
        seen.add(run_id)
        state.heed(above := RunState.of(store.run_events(run_id)))


def work_in(store: Store, events: Sequence[ev.Event]) -> list[Trace]:
    """Trace all that a part of a session paid for: its runs, their calls' children, and its own compactions."""
    traces = traces_of(events)
    load_children(store, traces, with_summaries=False)  # another branch may have compacted the same run
    written = summaries_in(events)
    return traces + traces_of(store.own_events(written) if written else ())
