"""A regression test: a session's recorded calls, made again with today's tools and no model."""

import difflib
import sys
from collections import Counter
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentnb import events as ev
from agentnb.context.long_outputs import whole
from agentnb.errors import SandboxError, ToolError
from agentnb.harness import calls
from agentnb.harness.agent import AgentTool
from agentnb.harness.run import Run
from agentnb.harness.toolbox import RECALL, sql_tool
from agentnb.messages import Json, copied
from agentnb.replay.commands import AgentFinder
from agentnb.state.changes import NotData, SessionState, in_words
from agentnb.state.drafts import Draft
from agentnb.state.progress import Call, Progress
from agentnb.store.sessions import new_id
from agentnb.store.store import Store
from agentnb.support.redaction import redact
from agentnb.support.words import plural
from agentnb.tools.box_pool import BoxPool
from agentnb.tools.protocol import Tool, ToolCall, ToolResult, running_call

MAX_DIFF_LINES = 40


class Difference(NamedTuple):
    session_id: str
    position: int  # of the call's start
    name: str
    input: Json
    recorded: str
    now: str


@dataclass(repr=False)
class Check:
    """The outcome of a check: true if no result differs. `skipped` counts, by tool, the calls that were not made."""

    same: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    difference: Difference | None = None

    def __bool__(self) -> bool:
        return self.difference is None

    def __repr__(self) -> str:
        lines = [f"{plural(self.same, 'call')} gave the recorded result."] if self.same or self else []
        if self.skipped:
            counts = ", ".join(f"{name} ({count})" for name, count in self.skipped.items())
            lines.append(f"Not made, as they may have effects: {counts}. To make them too: --all, or all_tools=True.")
        if found := self.difference:
            diff = difflib.unified_diff(
                found.recorded.split("\n"), found.now.split("\n"), "recorded", "now", lineterm=""
            )
            lines += [f"The call at position {found.position} differs: {found.name} {found.input!r:.300}"]
            lines += [line[:300] for line in list(diff)[:MAX_DIFF_LINES]]
        return "\n".join(lines)


def check(store: Store, events: Sequence[ev.Event], find: AgentFinder, all_tools: bool) -> Check:
    """Make a session's calls again, in order, up to the first result that differs. It writes no event.

    Unless `all_tools`, it makes only those that need no approval and are confined, idempotent or free of effects.
    """
    result = Check()
    Rerun(store, result, all_tools).check(events, find)
    return result


class NewChild(Exception):
    pass


class Rerun:
    """Stands in for the harness. Its sandbox starts empty, and goes on from what today's calls leave in it."""

    asked: Call  # the call that is being made

    def __init__(self, store: Store, result: Check, all_tools: bool) -> None:
        self.store, self.progress = store, Progress()
        self.is_trial = False
        self._state = SessionState()  # as it was recorded, so that a call that is skipped spoils no later one
        self.draft = Draft(lambda: self._state.value)
        self._result, self._all_tools = result, all_tools
        self._box_key = new_id("check")
        self._so_far: Sequence[ev.Event] = ()
        self._position = 0
        self._sandbox: Json | None = None  # as today's call left it
        self._changes: list[Json] | None = None
        self._children: list[Run] = []
        self._children_by_call: dict[str | None, list[Run]] = {}

    def check(self, events: Sequence[ev.Event], find: AgentFinder) -> None:
        openings: dict[str, ev.Event] = {}
        toolbox: dict[str, Tool] | None = None
        try:
            for index, event in enumerate(events):
                body = event.body
                if isinstance(body, ev.StepStarted | ev.StepCompleted):
                    self.progress.apply(event)
                elif isinstance(body, ev.RunStarted):
                    self.progress.apply(event)
                    toolbox = None
                    for child in (Run(self.store, own) for own in self.store.child_runs([self.progress.run_id])):
                        self._children_by_call.setdefault(child.parent_tool_call_id, []).append(child)
                elif isinstance(body, ev.ToolStarted):
                    openings[body.tool_call_id] = event
                elif isinstance(body, ev.CallEnd):
                    self._sandbox = None
                    self.progress.calls.setdefault(body.slot, Call(body.slot, body.name, {}))  # in a forked child
                    if has_outcome(body, openings):
                        toolbox = toolbox or find(self.progress.state.agent).toolbox()
                        tools = toolbox | sql_tool(self.progress.servers, toolbox)
                        self._so_far, self._position = events, index
                        self._compare(openings[body.tool_call_id], body, tools.get(body.name))
                        if not self._result:
                            return
                    # Its tables are as recorded, so a call that is skipped leaves them too.
                    self.progress.apply(event._replace(body=body._replace(sandbox=self._sandbox)))
                self._state.apply(event)
        finally:
            BoxPool.get().stop(self._box_key)

    def _compare(self, opening: ev.Event, closing: ev.CallEnd, tool: Tool | None) -> None:
        asked, result, closing = opening.body, self._result, whole(closing, self.store.blobs)
        assert isinstance(asked, ev.ToolStarted) and opening.run_id
        self._children = self._children_by_call.pop(asked.tool_call_id, [])
        if isinstance(tool, AgentTool):
            for child in self._children:
                if result:
                    Rerun(self.store, result, self._all_tools).check(child.events, lambda recorded: tool.agent)
            return
        is_repeatable = tool and (tool.idempotent or not getattr(tool, "effects", True))
        if tool and not (self._all_tools or (is_repeatable and not tool.needs_approval(copied(asked.input)))):
            result.skipped[asked.name] += 1
            return
        self.draft, self._changes = Draft(lambda: self._state.value), None
        outcome = self._make(tool, asked, opening.run_id) if tool else ToolResult(error="There is no such tool now.")
        recorded = described(closing, closing.changes)
        now = redact(described(outcome, self._changes))
        # A recording from before tables went to the sandbox has only their text.
        is_older = isinstance(closing, ev.ToolCompleted) and outcome.shares and not closing.shares
        if now == recorded or (is_older and outcome.output.partition("\n")[2] == recorded):
            result.same += 1
        else:
            result.difference = Difference(opening.session_id, opening.position, asked.name, asked.input, recorded, now)

    def _make(self, tool: Tool, asked: ev.ToolStarted, run_id: str) -> ToolResult:
        self.asked = self.progress.calls[asked.slot]
        call = ToolCall(asked.tool_call_id, run_id, self._box_key, self)
        token = running_call.set(call)
        try:
            outcome = tool.invoke(copied(asked.input), call)
            self._changes = self.draft.changes() if outcome.error is None else None
        except (ToolError, NotData) as error:
            return ToolResult(error=str(error) or "The tool failed.")
        except SandboxError:  # no sandbox here says nothing about the recording
            raise
        except Exception as error:
            return ToolResult(error=calls.traceback_of(error))
        finally:
            running_call.reset(token)
        self._sandbox = outcome.sandbox
        return outcome

    def events(self) -> Sequence[ev.Event]:
        return self._so_far[: self._position]

    def run_child(self, agent: Any, prompt: str) -> Run:
        """Return the child that was recorded, since no model may be called."""
        if not (child := next((child for child in self._children if child.prompt == prompt), None)):
            raise NewChild(f"It now asks {agent.name} something that it did not: {prompt!r:.200}")
        self._children.remove(child)
        child.read_as(agent.output)
        return child

    def await_(self, awaitable: Awaitable[Any]) -> Any:
        from agentnb.harness.awaiting import wait_on

        return wait_on(awaitable)


def has_outcome(closing: ev.CallEnd, openings: dict[str, ev.Event]) -> bool:
    """Tell whether there is a result to compare with: not if it was cut short or made again, or is `recall`'s."""
    ended_early = isinstance(closing, ev.ToolFailed) and (closing.again or closing.outcome != "failed")
    return closing.tool_call_id in openings and not ended_early and closing.name != RECALL.name


def described(result: ToolResult | ev.CallEnd, changes: Sequence[Json] | None) -> str:
    """Reduce a result to what should not change: a traceback to its last line, and images to their number.

    A table counts by its fingerprint, since a summary shows few of its rows.
    """
    error, images = getattr(result, "error", None), result.images
    tables = [
        f"[{share['name']} has the fingerprint {share['fingerprint']}]" for share in getattr(result, "shares", ())
    ]
    is_traceback = error and error.startswith("Traceback")
    failure = error and f"Error: {error.strip().splitlines()[-1] if is_traceback else error}"
    changed = [in_words(change, sys.maxsize) for change in changes or ()]
    pictures = f"[{plural(len(images), 'image')}]" if images else ""
    return "\n".join(filter(None, [result.output, failure, pictures, *tables, *changed]))
