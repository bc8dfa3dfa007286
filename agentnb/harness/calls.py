"""The tool calls of one step: which may run, and running them."""

import functools
import time
import traceback
from collections.abc import Hashable
from contextlib import nullcontext
from typing import Any, NamedTuple

from agentnb import events as ev
from agentnb.context import long_outputs
from agentnb.errors import ToolError, UsageError
from agentnb.harness.agent import AgentTool
from agentnb.harness.journal import Journal
from agentnb.harness.limits import Pause
from agentnb.harness.nesting import CallHost
from agentnb.harness.observing import observed_call
from agentnb.harness.toolbox import RECALL
from agentnb.harness.wake import Wake, since
from agentnb.messages import Json, copied
from agentnb.state.changes import NotData
from agentnb.state.progress import Call
from agentnb.support import interrupts
from agentnb.support.runtime import Service
from agentnb.tools.code import CodeTool
from agentnb.tools.function import IN_ORDER, FunctionTool
from agentnb.tools.protocol import Tool, ToolResult, running_call

QUICK_MS = 20
TURN_SECONDS = 0.002


class NoResult(NamedTuple):
    """Why a call ends without a result of its tool's, as a fact and in words for the model."""

    outcome: ev.CallOutcome
    error: str


UNKNOWN = NoResult(
    "unknown", "The process stopped during this call, so its outcome is unknown. Check before you make it again."
)
INTERRUPTED = NoResult("interrupted", "The user interrupted this call. It may have done part of its work.")
LEFT_OPEN = NoResult("interrupted", "This call was not run to its end: the user moved on.")
NOT_RUN = NoResult("skipped", "This call was not run: the user moved on.")


class QuickTools(Service):
    """The function tools whose last call was over in a moment. Any other may keep the log's file from being let go."""

    def __init__(self) -> None:
        self.names: set[str] = set()


def make_calls(wake: Wake) -> None:
    lanes: dict[Hashable, list[Call]] = {}
    held_up: set[Hashable] = set()
    approvals: list[Json] = []
    missing: dict[str, None] = {}
    for call in list(wake.progress.calls.values()):
        tool = wake.toolbox.get(call.name)
        lane = IN_ORDER if may_use_state(wake, tool) else (tool and tool.lane) or call.slot
        if not (tool or call.started) and wake.inheritance and wake.inheritance.expects(call.name):
            missing[call.name] = None
        elif refusal := reason_not_to_run(wake, call, tool):
            close_unrun(wake.journal, call, refusal)
        elif waiting := approvals_awaited(wake, call):
            approvals += waiting
            held_up.add(lane)
        elif lane not in held_up:
            lanes.setdefault(lane, []).append(call)

    due = {call.slot for calls in lanes.values() for call in calls if is_users_code(wake.toolbox[call.name])}
    workers = [Lane(wake, calls, due) for calls in lanes.values()]
    try:
        if len(workers) == 1:
            interrupts.interruptibly(workers[0].run, interrupts.GRACE_SECONDS / 2)
        else:
            jobs = [interrupts.Job(worker.run) for worker in workers]
            interrupts.run_all(jobs)
            for job in jobs:
                job.result()
    except KeyboardInterrupt:
        for worker in workers:
            worker.give_up()
        raise
    pauses = [pause for worker in workers for pause in worker.pauses]
    approvals += [request for pause in pauses for request in pause.approvals]
    if pauses or approvals:
        raise Pause(next((pause.reason for pause in pauses if pause.reason != "approval"), "approval"), approvals)
    if missing:
        raise Pause("missing_tool", tools=list(missing))


def is_users_code(tool: Tool) -> bool:
    return tool is not RECALL and not isinstance(tool, AgentTool | CodeTool)


def may_use_state(wake: Wake, tool: Tool | None) -> bool:
    has_state = wake.progress.session_state.is_used
    return isinstance(tool, FunctionTool) and tool is not RECALL and tool.may_use_state(has_state)


def reason_not_to_run(wake: Wake, call: Call, tool: Tool | None) -> NoResult | None:
    if call.requested and not call.decision and (decided := wake.options.decisions.get(call.requested.tool_call_id)):
        wake.journal.add(ev.ApprovalDecided(call.requested.tool_call_id, call.slot, *decided))
    if call.decision and not call.decision.approved:
        return NoResult(
            "denied", f"The user denied this call{': ' + call.decision.reason if call.decision.reason else '.'}"
        )
    if call.started and not (call.suspended_by or (tool and tool.idempotent)):
        return UNKNOWN
    if not tool:
        return NoResult(
            "failed", f"There is no tool called {call.name}. The tools are: {', '.join([*wake.toolbox][:50])}."
        )
    return None


def approvals_awaited(wake: Wake, call: Call) -> list[Json]:
    call_id = wake.progress.call_id(call)
    if call.suspended_by:
        inside = [request for request in wake.waiting if request.get("within") == call_id]
        if inside and not any(request["tool_call_id"] in wake.options.decisions for request in inside):
            wake.suspended.append(call_id)
            wake.waiting_within += inside
            return inside
    if call.decision:
        return []
    all_need_it = wake.gated and call.name != "recall"
    if not call.requested and (all_need_it or wake.toolbox[call.name].needs_approval(copied(call.input))):
        wake.journal.add(
            ev.ApprovalRequested(call_id, wake.progress.step, call.slot, call.name, call.input, wake.gated)
        )
    return [call.requested._asdict()] if call.requested else []


def carry_over(wake: Wake, closing: ev.Body) -> None:
    """Give a call the result that it had on another branch, instead of making it again."""
    assert isinstance(closing, ev.CallEnd)
    if call := wake.progress.calls.get(closing.slot):
        call_id = wake.progress.call_id(call)
        if getattr(closing, "input", None) is None:
            wake.journal.add(ev.ToolStarted(call_id, closing.step, call.slot, call.name, call.input))
        wake.journal.add(closing._replace(tool_call_id=call_id))


def close_unrun(journal: Journal, call: Call, why: NoResult, withdrawn: bool = False) -> None:
    """Close a call without making it."""
    progress = journal.progress
    announced = call.started and call.started.run_id == progress.run_id
    head, asked = (progress.call_id(call), progress.step, call.slot, call.name), None if announced else call.input
    journal.add(ev.ToolFailed(*head, why.error, None, input=asked, outcome=why.outcome, withdrawn=withdrawn))


class Lane:
    """Makes the calls of one lane, in order. `due` is the slots, of every lane, that may yet use the state."""

    def __init__(self, wake: Wake, calls: list[Call], due: set[int]) -> None:
        self.wake = wake
        self.calls = calls
        self.pauses: list[Pause] = []
        self._host: CallHost | None = None  # of the call that is open
        self._given_up = False
        self._began = 0.0
        self._due = due

    def run(self) -> None:
        try:
            for call in self.calls:
                if self.pauses or self._given_up:
                    return
                self._make(call)
                self._due.discard(call.slot)
                if len(self.wake.progress.calls):  # otherwise the next step commits it at once
                    self.wake.journal.commit()
        finally:
            self._due.difference_update(call.slot for call in self.calls)

    def give_up(self) -> None:
        """Close the open call after an interrupt. One with children stays open, so that they resume."""
        with self.wake.journal.lock:
            self._given_up = True
            if self._host and self._host.has_children:
                self._suspend()
            else:
                self._close(ToolResult(error=INTERRUPTED.error), outcome=INTERRUPTED.outcome)

    def _wait_for_turn(self, call: Call) -> None:
        """Wait until no earlier call of the step can use the state."""
        while not self._due.isdisjoint(range(call.slot)):
            if is_in_event_loop():  # the earlier call may need the same loop
                raise UsageError(f"{call.name} is async, so it must take the state from a `call: nb.ToolCall` itself.")
            time.sleep(TURN_SECONDS)

    def _make(self, call: Call) -> None:
        wake, tool = self.wake, self.wake.toolbox[call.name]
        if isinstance(tool, FunctionTool) and tool.is_async and may_use_state(wake, tool):
            self._wait_for_turn(call)  # here, since it cannot wait inside its event loop
        with wake.journal.lock:
            with interrupts.uninterrupted():
                host = self._host = CallHost(wake, call, lambda: self._wait_for_turn(call))
                self._began = time.perf_counter()
                if not call.started or call.started.run_id != wake.progress.run_id:
                    wake.journal.add(ev.ToolStarted(host.call_id, wake.progress.step, call.slot, call.name, call.input))
                elif call.suspended_by:
                    wake.journal.add(ev.ToolResumed(host.call_id, call.slot))
            wake.journal.commit()
        quick = QuickTools.get().names
        if isinstance(tool, FunctionTool) and tool.name not in quick and not wake.depth:
            wake.journal.store.release()
        result, changes, fault, self._began = ToolResult(), None, None, time.perf_counter()
        is_observed = wake.observers and tool is wake.own_tools.get(tool.name)
        token = running_call.set(tool_call := host.tool_call())
        try:
            with observed_call(wake.observers, call.input) if is_observed else nullcontext():
                result = tool.invoke(copied(call.input), tool_call)
            changes = host.draft.changes() if result.error is None else None
        except (ToolError, NotData) as error:
            result = ToolResult(error=str(error) or "The tool failed.")
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            fault = error
        finally:
            running_call.reset(token)
        (quick.add if since(self._began) < QUICK_MS else quick.discard)(tool.name)
        host.finish()
        if host.pauses:
            self.pauses += host.pauses
            self._suspend()
        elif fault:
            self._close(ToolResult(error=traceback_of(fault)), again=True)
            wake.journal.commit()
            raise fault
        else:
            self._close(result, changes)

    def _suspend(self) -> None:
        with self.wake.journal.lock:
            if self._host:
                self.wake.suspended.append(self._host.call_id)
                self.wake.waiting_within += [request for pause in self._host.pauses for request in pause.approvals]
                self._host = None

    def _close(self, result: ToolResult, changes: list[Json] | None = None, **facts: Any) -> None:
        with self.wake.journal.lock, interrupts.uninterrupted():
            host, self._host = self._host, None
            if not host:
                return
            head = (host.call_id, self.wake.progress.step, host.asked.slot, host.asked.name)
            closing = (
                functools.partial(ev.ToolCompleted, *head, shares=result.shares)
                if result.error is None
                else functools.partial(ev.ToolFailed, *head, error=result.error, **facts)
            )
            shown: Json = {name: getattr(result, name) for name in ("images", "tables", "charts", "sandbox")}
            changes = (changes or []) if host.draft.is_used else None
            limit = self.wake.progress.result_chars
            shown["output"], shown["bulk"] = long_outputs.split(result.output, self.wake.journal.store.blobs, limit)
            self.wake.journal.add(closing(ms=since(self._began), changes=changes, **shown))


def is_in_event_loop() -> bool:
    import asyncio

    return asyncio._get_running_loop() is not None


def traceback_of(error: BaseException) -> str:
    """Format a traceback with only the user's frames."""
    summary = traceback.TracebackException.from_exception(error)
    package = __file__.rsplit("harness", 1)[0]
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(package)]
    return "".join(summary.format(chain=False)).strip()
