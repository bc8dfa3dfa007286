"""What a running tool call can ask of the harness, above all to run a child."""

import dataclasses
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from agentnb import events as ev
from agentnb.errors import ToolError
from agentnb.harness.agent import Agent
from agentnb.harness.limits import Pause
from agentnb.harness.wake import Options, Wake
from agentnb.state.drafts import Draft
from agentnb.state.progress import Call, Progress, derived_id
from agentnb.store.sessions import Point
from agentnb.support.digests import digest
from agentnb.support.interrupts import POLL_SECONDS
from agentnb.tools.protocol import ToolCall, running_call

MAX_DEPTH = 10


class CallHost:
    """The harness's side of one open tool call.

    Nothing that it holds refers back to it: a cycle would keep the whole history in memory until the next collection.
    """

    def __init__(self, wake: Wake, asked: Call, wait_for_turn: Callable[[], None]) -> None:
        self.wake, self.asked = wake, asked
        self.store, self.progress = wake.journal.store, wake.progress
        self.call_id, self.run_id = self.progress.call_id(asked), self.progress.run_id
        self.draft = Draft(partial(state_in_turn, wake, wait_for_turn))
        self.is_trial = wake.options.trial is not None
        self.has_children = self.finished = False
        self.pauses: list[Pause] = []
        self._entered_before = bool(asked.started or asked.attempts)
        self._asked_for: Counter[tuple[str, str]] = Counter()
        self._working = 0
        self._changed = threading.Condition()

    @staticmethod
    def current() -> "CallHost | None":
        call = running_call.get()
        return call._harness if call and isinstance(call._harness, CallHost) and not call._harness.finished else None

    def tool_call(self) -> ToolCall:
        """Make the tool's side of the call."""
        return ToolCall(self.call_id, self.run_id, self.wake.journal.session_id, self)

    def events(self) -> Sequence[ev.Event]:
        return tuple(self.wake.journal.events)

    def await_(self, awaitable: Awaitable[Any]) -> Any:
        from agentnb.harness.awaiting import wait_on

        return wait_on(awaitable)

    def run_child(self, agent: Agent, prompt: str) -> Any:
        return self.wake.run_child(self, agent, prompt)

    def child_session(self, agent: Agent, prompt: str) -> str:
        """Find or make the session of a child. It is the same one each time that the call is entered."""
        place = self.place_of(agent, prompt)
        session_id = self._session_at(place)
        if self.asked.attempts and self._answered_as_another(session_id, agent):  # the fix was to the child
            return self._session_at((*place, digest(agent.fingerprint())))
        return session_id

    def check_depth(self) -> None:
        if self.wake.depth >= MAX_DEPTH:
            raise ToolError(f"Runs nest to a depth of at most {MAX_DEPTH}. Do this task without another agent.")

    def place_of(self, agent: Agent, prompt: str) -> tuple[object, ...]:
        """Tell a child from its siblings, in the same way each time that the call is entered."""
        with self._changed:
            self._asked_for[agent.name, prompt] += 1
            nth = self._asked_for[agent.name, prompt]
        return self.progress.reply_position, self.asked.slot, agent.name, prompt, nth

    def passed_down(self, options: Options) -> Options:
        mine = self.wake.options
        return dataclasses.replace(
            options,
            decisions={**mine.decisions, **options.decisions},
            approve=self.wake.gated,
            on_event=options.on_event or mine.on_event,
            on_delta=options.on_delta or mine.on_delta,
            admit=options.admit or mine.admit,
            trial=mine.trial or options.trial,
        )

    @contextmanager
    def child_working(self) -> Iterator[None]:
        with self._changed:
            self.has_children = True
            self._working += 1
        try:
            yield
        finally:
            with self._changed:
                self._working -= 1
                self._changed.notify_all()

    def pause_for(self, paused: ev.RunPaused) -> Pause:
        """Make the pause that a child's causes. It is noted too, since the tool may catch it or wrap it."""
        self.pauses.append(Pause(paused.reason, [request | {"within": self.call_id} for request in paused.approvals]))
        return self.pauses[-1]

    def finish(self) -> None:
        """End the call, once no child of it is at work."""
        with self._changed:
            while self._working:
                self._changed.wait(POLL_SECONDS)
            self.finished = True

    def _session_at(self, place: tuple[object, ...]) -> str:
        sessions = self.store.sessions
        session_id = derived_id("ses", self.progress.run_id, *place)
        with self.store.exclusive():
            if not sessions.exists(session_id):
                sessions.create(self._inherited_child(place), session_id)
        return session_id

    def _answered_as_another(self, session_id: str, agent: Agent) -> bool:
        child, now = Progress.of(self.store.history(session_id)), agent.settings()
        then = child.started.agent if child.run and not child.unfinished else None
        return then is not None and any(then.get(part) != now.get(part) for part in ("models", "system", "tools"))

    def _inherited_child(self, place: tuple[object, ...]) -> Point | None:
        """Find, in a fork, the child that this call had: as at the call's pause, or else when the fork was made."""
        sessions = self.store.sessions
        for run_id in self.progress.earlier_run_ids if self._entered_before else ():
            if sessions.exists(child := derived_id("ses", run_id, *place)):
                pause = self.asked.suspended_by
                until = (pause and pause.timestamp) or sessions.created_at(self.wake.journal.session_id)
                return Point(child, sum((event.timestamp or 0) <= until for event in self.store.history(child)))
        return None


def state_in_turn(wake: Wake, wait_for_turn: Callable[[], None]) -> Any:
    wait_for_turn()
    with wake.journal.lock:
        return wake.progress.session_state.value
