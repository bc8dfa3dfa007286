"""Where a session stands, and so what the harness does next."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentnb import events as ev
from agentnb.messages import Json, text_of
from agentnb.state.changes import SessionState
from agentnb.state.fold import Fold
from agentnb.state.run_state import RunState

LIMITS = ("max_steps", "budget")
CUT_SHORT = ("max_tokens", "server_timeout")
RESULT_CHARS = 30_000  # until a step says otherwise


def derived_id(prefix: str, *parts: object) -> str:
    """Make an id that comes out the same after a crash."""
    return f"{prefix}_{hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]}"


@dataclass(slots=True)
class Call:
    """A tool call that the last step asked for, and that has no final result yet."""

    slot: int
    name: str
    input: Json
    number: int = 0  # among the session's calls of its tool, from 1
    started: ev.Event | None = None
    suspended_by: ev.Event | None = None  # the stop at which it stayed open, because a child of it had paused
    attempts: int = 0
    requested: ev.ApprovalRequested | None = None
    decision: ev.ApprovalDecided | None = None


@dataclass
class Progress(Fold):
    """Where the session's last run stands, with its sandbox and the state that its tools keep."""

    run: ev.Event | None = None  # its `run_started`
    state: RunState = field(default_factory=RunState)
    earlier_run_ids: list[str] = field(default_factory=list)  # the runs that it continues, latest first
    allowance_from: float = 0.0  # limits count from the run's start, or from when it last reached one
    paid_before: int = 0  # how many steps it had paid for by then
    step: int = 0
    open_step: ev.Event | None = None
    reply: ev.StepCompleted | None = None  # the last one, until something answers it
    reply_position: int = 0
    text: str = ""
    reminders: int = 0
    gated: bool = False  # every call needs approval, whoever resumes the run
    calls: dict[int, Call] = field(default_factory=dict)
    snapshot: str | None = None
    lost: dict[str, str] = field(default_factory=dict)
    shares: list[Any] = field(default_factory=list)  # given since that snapshot
    # The tables that this step's calls have returned. They wait for its end, since its calls end in any order.
    returned: list[Any] = field(default_factory=list)
    servers: dict[str, Any] = field(default_factory=dict)  # the share of each database server, by name
    result_chars: int = RESULT_CHARS  # how much of a result the model sees
    call_counts: Counter[str] = field(default_factory=Counter)
    session_state: SessionState = field(default_factory=SessionState)

    @property
    def run_id(self) -> str:
        assert self.run and self.run.run_id
        return self.run.run_id

    @property
    def started(self) -> ev.RunStarted:
        assert self.run and isinstance(self.run.body, ev.RunStarted)
        return self.run.body

    @property
    def unfinished(self) -> bool:
        return self.run is not None and self.state.status != "completed"

    def call_id(self, call: Call) -> str:
        return derived_id("call", self.run_id, self.reply_position, call.slot, call.attempts)

    def apply(self, event: ev.Event) -> None:
        body = event.body
        if isinstance(body, ev.RunStarted):
            self._start_run(event, body)
            self.session_state.apply(event)
        self.state.apply(event)
        if isinstance(body, ev.StepStarted):
            self.open_step = event
            self.result_chars = (body.setup or {}).get("max_result_chars") or self.result_chars
        elif isinstance(body, ev.StepCompleted):
            self._take_reply(event, body)
        elif isinstance(body, ev.ToolStarted):
            self.calls[body.slot].started = event
        elif isinstance(body, ev.CallEnd):
            self._close_call(body)
            self.session_state.apply(event)
        elif isinstance(body, ev.RunPaused | ev.RunFailed):
            self._stop_run(event, body)
        elif isinstance(body, ev.StepFailed):
            self.open_step = None
        elif isinstance(body, ev.ModelReminded):
            self.reminders += not (self.reply and self.reply.stop_reason in CUT_SHORT)
            self.text = self.text if self.reply and self.reply.stop_reason in CUT_SHORT else ""
            self.reply = None
        elif isinstance(body, ev.ToolResumed):
            self.calls[body.slot].suspended_by = None
        elif isinstance(body, ev.ApprovalRequested):
            self.calls[body.slot].requested = body
            self.gated |= body.every_call
        elif isinstance(body, ev.ApprovalDecided):
            self.calls[body.slot].decision = body
        elif isinstance(body, ev.ContextEdited) and body.slot is not None:  # it is another call, so approved anew
            call = self.calls[body.slot]
            self.calls[body.slot] = Call(call.slot, call.name, body.input or {}, call.number)

    def _start_run(self, event: ev.Event, body: ev.RunStarted) -> None:
        if body.continues_run_id:
            self.earlier_run_ids.insert(0, body.continues_run_id)
            for call in self.calls.values():
                if call.decision and call.decision.approved:  # that was for another branch
                    call.decision = None
        else:
            self.earlier_run_ids, self.calls, self.reply, self.text, self.step = [], {}, None, "", 0
            self.gated = bool(body.agent and body.agent.get("approve"))
            self._take_shares(body.shares)
        inherited = (call.requested for call in self.calls.values() if call.requested and not call.decision)
        self.state = RunState(waiting={request.tool_call_id: request._asdict() for request in inherited})
        self.run, self.open_step = event, None
        self.reminders, self.paid_before, self.allowance_from = 0, 0, event.timestamp or 0

    def _take_shares(self, shares: Sequence[Any]) -> None:
        """Give the sandbox the tables that wait, and then these. A name that comes again replaces its earlier share."""
        for share in [*self.returned, *shares]:
            self.shares = [old for old in self.shares if place_of(old) != place_of(share)]
            self.servers = {name: old for name, old in self.servers.items() if place_of(old) != place_of(share)}
            if share["kind"] == "server":
                self.servers[share["name"]] = share
            else:
                self.shares.append(share)
        self.returned = []

    def _stop_run(self, event: ev.Event, body: ev.RunPaused | ev.RunFailed) -> None:
        if isinstance(body, ev.RunFailed):
            self.reminders = 0
        elif body.reason in LIMITS:
            self.paid_before, self.allowance_from = len(self.state.paid), event.timestamp or 0
        for call in self.calls.values():
            started = call.started and call.started.body
            if isinstance(started, ev.ToolStarted) and started.tool_call_id in body.suspended:
                call.suspended_by = event

    def _take_reply(self, event: ev.Event, body: ev.StepCompleted) -> None:
        self.open_step, self.step, self.reply, self.reply_position = None, body.step, body, event.position
        uses = [block for block in body.content if block["type"] == "tool_use"]
        self.calls = {}
        for slot, use in enumerate(uses):
            counted = use["name"].replace("-", "_")  # as in the names of its tables
            self.call_counts[counted] += 1
            self.calls[slot] = Call(slot, use["name"], use["input"], self.call_counts[counted])
        if uses:
            self.text, self.reply = "", None
        else:
            self.text += text_of(body.content)

    def _close_call(self, body: ev.CallEnd) -> None:
        call = self.calls[body.slot]
        if isinstance(body, ev.ToolFailed) and body.again:
            # It ran, in part at least, so an approval does not cover the next attempt.
            self.calls[body.slot] = Call(call.slot, call.name, call.input, call.number, attempts=call.attempts + 1)
        else:
            del self.calls[body.slot]
        if body.sandbox and body.sandbox.get("snapshot"):
            self.snapshot, self.lost, self.shares = body.sandbox["snapshot"], body.sandbox.get("lost", {}), []
        if isinstance(body, ev.ToolCompleted):
            self.returned += body.shares
        if self.returned and not self.calls:
            self._take_shares(())


def place_of(share: Json) -> tuple[bool, str]:
    """Say where a share goes: a path and a variable may have one name."""
    return share["kind"] == "path", share["name"]
