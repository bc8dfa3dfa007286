"""Ticks, pins and new texts that are not yet applied, as the commands that would apply them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agentnb import events as ev
from agentnb.context.edits import Selecting
from agentnb.context.preview import NextRequest
from agentnb.context.rendering import result_text
from agentnb.context.turns import Item, Turn, covered
from agentnb.messages import text_of
from agentnb.store.store import Store
from agentnb.support.cycle_collector import collector_slowed
from agentnb.views.text import readable


class Marks(NamedTuple):
    shown: bool
    pinned: bool


# In this order they reach any marks. One that names a reply takes its results along, and a later one corrects that.
STAGES: list[tuple[Selecting, Callable[[Marks, Marks], bool]]] = [
    ("unpin", lambda now, wanted: now.pinned and wanted == (True, False)),
    ("pin", lambda now, wanted: wanted.pinned and not now.pinned),
    ("unpin", lambda now, wanted: now.pinned and wanted == (True, False)),
    ("restore", lambda now, wanted: wanted.shown and not now.shown),
    ("drop", lambda now, wanted: now.shown and not wanted.shown),
]


class Change(NamedTuple):
    words: str  # what follows the command's name
    body: ev.ContextEdited

    @property
    def command(self) -> str:
        magic = "%%agent" if "\n" in self.words else "%agent"
        return f"{magic} {self.body.operation} {self.words}"


@dataclass
class Choices:
    """What the user has ticked and typed, by the id of each item's event: that outlasts new events and rewinds."""

    marks: dict[int, Marks] = field(default_factory=dict)
    texts: dict[int, str] = field(default_factory=dict)


class LatestChoices:
    """Each session's choices in the editor that was last used, for the next one to start from."""

    def __init__(self, store: Store) -> None:
        self.by_name: dict[str, Choices] = {}


class Draft:
    """Tries choices on a history. `request` is always what `changes` make of it, by the fold's own rules."""

    def __init__(self, events: Sequence[ev.Event]) -> None:
        self.request = NextRequest(events)
        self.choices = Choices()
        self.changes: list[Change] = []
        self._length = len(events)
        self._position_of = {item.event.id: position for position, (_, item) in self.request.items.items()}
        self._opened = {item.opened_at: position for position, (_, item) in self.request.items.items()}
        self._order = sorted(self.request.items)
        self._rank = {position: rank for rank, position in enumerate(self._order)}
        self._before: dict[Turn, list[tuple[bool, bool, ev.Event | None]]] = {}  # of the turns that it has edited

    def can_choose(self, position: int) -> bool:
        """Tell whether an item is there to tick. A run that is shown no history has none before its prompt."""
        transcript = self.request.transcript
        return position in self.request.items and position >= transcript.turns[transcript.first_turn].head.position

    def text_at(self, position: int) -> str:
        item = self.request.items[position][1]
        return self.choices.texts.get(item.event.id, text_of_item(item))

    def adopt(self, choices: Choices) -> None:
        """Start from earlier choices. Those that are now in force, or whose item is gone, fall away."""
        at = self._position_of
        self.choices.marks = {id: marks for id, marks in choices.marks.items() if self.can_choose(at.get(id, -1))}
        self.choices.texts = {id: text for id, text in choices.texts.items() if id in at}
        self._revise()

    def choose(self, operation: Selecting, positions: Iterable[int]) -> None:
        chosen = set(filter(self.can_choose, positions))
        for turn in self._apply(ev.ContextEdited(operation), chosen, chosen):
            self.choices.marks |= {item.event.id: marks_of(turn, item) for item in turn.items}
        self._revise()

    def type(self, position: int, text: str | None) -> None:
        """Give an item a new text, or with None its own again."""
        event_id = self.request.items[position][1].event.id
        if text is None:
            self.choices.texts.pop(event_id, None)
        else:
            self.choices.texts[event_id] = text
        self._revise()

    @collector_slowed()
    def _revise(self) -> None:
        edited = [*self._before]
        for turn, before in self._before.items():
            for item, state in zip(turn.items, before, strict=True):
                item.shown, item.pinned, item.edit = state
        self._before, self.changes = {}, []
        self._change_marks()
        self._change_texts()
        if edited or self._before:
            self.request.lay_out([*edited, *self._before])

    def _change_marks(self) -> None:
        wanted = {self._position_of[id]: marks for id, marks in self.choices.marks.items()}
        items = self.request.items
        for operation, is_needed in STAGES:
            if chosen := {at for at, marks in wanted.items() if is_needed(marks_of(*items[at]), marks)}:
                ranges = self._ranges_of(chosen)
                words = ",".join(str(start) if stop == start + 1 else f"{start}:{stop}" for start, stop in ranges)
                self.changes.append(Change(words, ev.ContextEdited(operation, ranges)))
                self._apply(self.changes[-1].body, covered(ranges, self._length), chosen)
        differing = {item.event.id for turn in self._before for item in turn.items}
        self.choices.marks = {id: marks for id, marks in self.choices.marks.items() if id in differing}

    def _change_texts(self) -> None:
        for position, event_id in sorted((self._position_of[id], id) for id in self.choices.texts):
            text = self.choices.texts[event_id].strip()
            if text == readable(text_of_item(self.request.items[position][1])).strip():  # as the browser was given it
                del self.choices.texts[event_id]
            elif text:
                # IPython takes a line's last "?" or backslash for its own, but not a cell's.
                is_plain = "\n" not in text and text[-1] not in "?\\"
                words = f"{position} {text}" if is_plain else f"{position}\n{text}"
                self.changes.append(Change(words, ev.ContextEdited("edit", target=position, text=text)))
                self._apply(self.changes[-1].body, set(), [position])

    def _apply(self, body: ev.ContextEdited, positions: set[int], concerned: Iterable[int]) -> Collection[Turn]:
        """Apply an edit to the turns that it concerns, and return them."""
        event = ev.new_event("", self._length + len(self.changes), None, body)
        assert isinstance(event.body, ev.ContextEdited)
        turns = {self.request.items[position][0] for position in concerned}
        for turn in turns:
            if turn not in self._before:
                self._before[turn] = [(item.shown, item.pinned, item.edit) for item in turn.items]
            turn.edit(event, event.body, positions)
        return turns

    def _ranges_of(self, chosen: Collection[int]) -> list[list[int]]:
        """Write items as a few ranges. None holds the start of another item, which would choose that one too."""
        ranges: list[list[int]] = []
        for position in sorted(chosen):
            follows = ranges and self._order[self._rank[position] - 1] == ranges[-1][1] - 1
            if follows and all(self._opened.get(at, position) in chosen for at in range(ranges[-1][1], position)):
                ranges[-1][1] = position + 1
            else:
                ranges.append([position, position + 1])
        return ranges


def marks_of(turn: Turn, item: Item) -> Marks:
    return Marks(item.shown and turn.head.shown, item.pinned)


def text_of_item(item: Item) -> str:
    """Return the text that an edit would replace."""
    body = item.event.body
    if item.edited_text is not None:
        return item.edited_text
    if isinstance(body, ev.RunStarted):
        return body.prompt
    if isinstance(body, ev.StepCompleted):
        return text_of(body.content)
    return result_text(body) if isinstance(body, ev.CallEnd) else ""
