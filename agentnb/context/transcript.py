"""From events to the messages of the next request."""

import re
from collections.abc import Iterable

from agentnb import events as ev
from agentnb.context.layout import Layout
from agentnb.context.rendering import DEFAULT_SETUP
from agentnb.context.turns import Item, Turn, covered, note_server_work
from agentnb.messages import Json, Message, Usage, copied
from agentnb.support.cycle_collector import collector_slowed

VALID_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
CONTEXT_COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens")


@collector_slowed()
def default_context(events: Iterable[ev.Event], setup: Json | None = None) -> list[Json]:
    """The messages that these events stand for, after every slice, edit and trim among them."""
    messages: list[Json] = copied(Transcript.of(events).layout(setup).messages())
    return messages


class Transcript:
    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.setup: Json | None = None  # of the last step
        self.edits: list[ev.Event] = []  # those in force
        self.first_turn = 0  # past the history, in a run that has none
        self._measured: tuple[int, ev.StepCompleted] | None = None  # the last long step's estimate, and its reply
        # The last request, if user code chose its messages; then with its reply.
        self.custom_request: list[Json] | None = None
        self._layout: Layout | None = None
        self._asked_with: int | None = None
        self._estimate = 0
        self._call_ids: set[str] = set()
        self._tools_started: dict[int, int] = {}

    @classmethod
    @collector_slowed()
    def of(cls, events: Iterable[ev.Event]) -> "Transcript":
        transcript = cls()
        for event in events:
            transcript.apply(event)
        return transcript

    @property
    def tokens_per_estimate(self) -> float:
        """How many tokens the provider counts for each one that was estimated."""
        if not self._measured:
            return 1.0
        estimate, reply = self._measured
        return min(4.0, max(0.75, Usage.of(reply.usage).context_tokens / estimate))

    def layout(self, setup: Json | None = None) -> Layout:
        """The next request, under `setup` or else the last step's."""
        setup = setup or self.setup or DEFAULT_SETUP
        if not self._layout or (self._layout.setup is not setup and self._layout.setup != setup):
            self._layout = Layout(setup, self.first_turn)
        layout = self._layout
        layout.extend(self.turns)
        if self.turns and (None in (last := self.turns[-1]).results or (last.server_work and last.server_work.pending)):
            self._layout = None  # that turn will change
        return layout

    def apply(self, event: ev.Event) -> None:
        body = event.body
        if isinstance(body, ev.StepStarted):
            self._send(body)
        elif isinstance(body, ev.StepCompleted):
            self._add_reply(event, body)
        elif isinstance(body, ev.ToolStarted):
            self._tools_started[body.slot] = event.position
        elif isinstance(body, ev.CallEnd):
            results = self.turns[-1].results
            if results[body.slot]:
                self._layout = None
            results[body.slot] = Item(event, self._tools_started.pop(body.slot, event.position))
        elif isinstance(body, ev.RunStarted):
            if not body.continues_run_id:
                if body.fresh or self.first_turn:
                    self.first_turn, self._layout = len(self.turns) if body.fresh else 0, None
                self.turns.append(Turn(Item(event, event.position)))
        elif isinstance(body, ev.RunCompleted) and self.first_turn:
            self.first_turn, self._layout = 0, None
        elif isinstance(body, ev.ModelReminded):
            self.turns.append(Turn(Item(event, event.position)))
        elif isinstance(body, ev.ContextEdited):
            self._edit(event, body)

    def _send(self, step: ev.StepStarted) -> None:
        self.setup = step.setup or self.setup
        layout = self.layout()
        # Thinking that one request went without never comes back: later thinking would not follow from it.
        while layout.without_thinking:
            layout.without_thinking.pop().thought_after = None
        self._asked_with, self._estimate = None if step.sent else layout.identity, step.estimated_tokens
        if step.sent:
            last = self.custom_request or []
            self.custom_request = last[: step.sent["kept"]]
            for added in step.sent["added"]:  # a message, or a range of the last request's
                self.custom_request += last[slice(*added)] if isinstance(added, list) else [Message(added)]
        else:
            self.custom_request = None

    def _add_reply(self, event: ev.Event, reply: ev.StepCompleted) -> None:
        call_ids = [self._unique(block["id"]) for block in reply.content if block["type"] == "tool_use"]
        turn = Turn(Item(event, reply.started), call_ids, [None] * len(call_ids), None, self._asked_with)
        if len(call_ids) < len(reply.content):
            note_server_work(turn, reply.content, self.turns[-1] if self.turns else None)
        self.turns.append(turn)
        self._tools_started.clear()
        if self._estimate > 2000 and reply.usage and any(map(reply.usage.get, CONTEXT_COUNTS)):
            self._measured = self._estimate, reply

    def _unique(self, call_id: str) -> str:
        """Providers repeat ids, and a request may not."""
        if call_id in self._call_ids or not VALID_ID.fullmatch(call_id):
            call_id = f"call_at_{len(self.turns)}_{len(self._call_ids)}"
        self._call_ids.add(call_id)
        return call_id

    def _edit(self, event: ev.Event, edit: ev.ContextEdited) -> None:
        self._layout = None
        if edit.operation == "forget_thinking":
            self.custom_request = None
            for turn in self.turns:
                turn.thought_after = None
            return
        if edit.operation == "undo":
            to_apply = self.edits = [other for other in self.edits if other.position != edit.target]
            for turn in self.turns:
                turn.reset()
        else:
            to_apply = [event]
            self.edits.append(event)
        for other in to_apply:
            assert isinstance(other.body, ev.ContextEdited)
            positions = covered(other.body.ranges, other.position)
            for turn in self.turns:
                if turn.head.shown or other.body.operation != "trim":
                    turn.edit(other, other.body, positions)
