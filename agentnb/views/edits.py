"""What each edit of a history did to the model's context, in words."""

from collections.abc import Sequence
from typing import NamedTuple

from agentnb import events as ev
from agentnb.context.plain_text import text_of_event
from agentnb.context.transcript import Transcript
from agentnb.context.turns import Item
from agentnb.support.words import plural
from agentnb.views.lines import Part, as_json
from agentnb.views.text import gist


class Change(NamedTuple):
    """What an edit did to one prompt, reply or result."""

    position: int  # of its line
    how: str
    label: str
    gist: str


class Edit(NamedTuple):
    position: int
    headline: str
    changes: Sequence[Change]
    text: Part | None  # that the model reads from then on

    @property
    def effect(self) -> str:
        hows = [change.how for change in self.changes]
        return ", ".join(f"{plural(hows.count(how), 'item')} {how}" for how in dict.fromkeys(hows))


def edits_in(history: Sequence[ev.Event], first: int = 0) -> list[Edit]:
    """Describe the edits from position `first` on, by comparing the context before and after each."""
    positions = [event.position for event in history[first:] if isinstance(event.body, ev.ContextEdited)]
    transcript, edits = Transcript(), []
    for event in history[: positions[-1] + 1] if positions else ():
        if not (isinstance(edit := event.body, ev.ContextEdited) and event.position >= first):
            transcript.apply(event)
            continue
        before = looks_of(transcript)
        transcript.apply(event)
        changes = [
            change_of(item, how) for item, now in looks_of(transcript).items() if (how := how_of(before[item], now))
        ]
        if edit.operation == "compact":
            changes = [change._replace(how="summarised") for change in changes]
        edits.append(Edit(event.position, headline_of(edit), changes, text_of_edit(edit)))
    return edits


class Look(NamedTuple):
    shown: bool
    pinned: bool
    wording: tuple[int, int]  # the edits that rewrote it


def looks_of(transcript: Transcript) -> dict[Item, Look]:
    return {
        item: Look(item.shown and turn.head.shown, item.pinned, item.variant[2:])
        for turn in transcript.turns
        for item in turn.items
    }


def how_of(before: Look, after: Look) -> str:
    if before.shown != after.shown:
        return "brought back" if after.shown else "left out"
    if before.wording != after.wording:
        return "rewritten" if after.wording > before.wording else "restored"
    if before.pinned != after.pinned:
        return "pinned" if after.pinned else "unpinned"
    return ""


def change_of(item: Item, how: str) -> Change:
    body = item.event.body
    label, text = text_of_event(item.event) or ("reminder", getattr(body, "text", ""))
    return Change(item.opened_at, how, label, gist(body.prompt if isinstance(body, ev.RunStarted) else text))


def headline_of(edit: ev.ContextEdited) -> str:
    ranges = ", ".join(str(start) if stop == start + 1 else f"{start}–{stop - 1}" for start, stop in edit.ranges)
    where = f"{'position' if ranges.isdigit() else 'positions'} {ranges or 'none'}"
    return {
        "slice": f"The context was cut down to {where}",
        "drop": f"Dropped from the context{', and hidden from recall' if edit.hidden else ''}: {where}",
        "pin": f"Pinned in the context: {where}",
        "edit": f"Position {edit.target} was rewritten",
        "arguments": f"A call of the reply at position {edit.target} was given other arguments",
        "compact": f"Compacted: a summary stands for {where}",
        "undo": f"The edit at position {edit.target} was undone",
        "trim": "The context was trimmed to fit the model's window",
        "forget_thinking": "The model's earlier thinking was left out of the context",
    }[edit.operation]


def text_of_edit(edit: ev.ContextEdited) -> Part | None:
    if edit.input is not None:
        return Part("The new arguments", as_json(edit.input), "json")
    if edit.operation == "compact":
        return Part("The summary", edit.text or "", "markdown")
    return Part("The new text", edit.text) if edit.text else None
