"""Finds how much of a conversation the log already has, and adds the rest.

Each item has a mark, a hash of all up to it, which its events carry in their ids. A session's id starts with a hash
of its conversation's family, so that the few sessions that can share its beginning are found without a search.
"""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from agentnb import events as ev
from agentnb.formats.batch import Batch
from agentnb.formats.bundle import Bundle, parts_in
from agentnb.formats.event_writer import MARK_SHIFT, EventWriter
from agentnb.formats.readers.conversation import Conversation, Ending, Item
from agentnb.messages import Json
from agentnb.store.sessions import Point
from agentnb.store.store import Store

FAMILY_CHARS = len("ses_") + 12
STEM_CHARS = FAMILY_CHARS + 4  # with a hash of its owner. Its number follows


def hex_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def family_of(conversation: Conversation) -> str:
    return f"ses_{hex_digest(conversation.family)}"[:FAMILY_CHARS]


def families_in(conversations: Collection[Conversation]) -> set[str]:
    """List conversations' families, with those of their sub-agents, which several branches may share."""
    families: set[str] = set()
    while conversations:
        families.update(map(family_of, conversations))
        calls = (children for conversation in conversations for children in conversation.children.values())
        conversations = {id(child): child for children in calls for child in children}.values()
    return families


def marks_of(items: Iterable[Item]) -> list[int]:
    marks, chain = [], hashlib.sha256()
    for item in items:
        chain.update(f"{type(item).__name__} {len(item.key)} {item.key}".encode(errors="surrogatepass"))
        marks.append(int.from_bytes(chain.digest()[:6]) >> 1)
    return marks


class Match(NamedTuple):
    session_id: str
    items: int  # how many the two have in common
    events: int  # the length of that much of the session
    is_whole: bool  # the session has nothing more


class Deduplicator:
    """Adds to a batch what the log lacks of `conversations`, whose families it reads at once."""

    def __init__(self, store: Store, batch: Batch, conversations: Collection[Conversation]) -> None:
        self._batch, families = batch, families_in(conversations)
        kin = Bundle(parts_in(store, [id for _, id in store.sessions.numbered() if id[:FAMILY_CHARS] in families]), [])
        self._histories: dict[str, list[ev.Event]] = {}
        self._stems: dict[str, list[str]] = defaultdict(list)
        self._holders: dict[str, dict[int, dict[str, None]]] = defaultdict(dict)  # a family -> a mark -> its sessions
        self._unindexed: dict[str, list[str]] = defaultdict(list)  # most families are never asked about again
        self._placed: set[int] = set()
        for session_id in kin.parts:
            self._note(session_id, kin.history(session_id))

    def place(self, conversation: Conversation, parentage: Json | None = None) -> str:
        """Add what is new of a conversation, and return the id of the session that holds it."""
        family, marks = family_of(conversation), marks_of(conversation.items)
        stem = (family + hex_digest(conversation.owner))[:STEM_CHARS]
        closest = self._closest(family, marks)
        # Without branches, only one session can be continued: no other has its last item.
        matches = [
            self._match(id, conversation.items, marks)
            for id in itertools.islice(closest, None if conversation.branches else 1)
        ]
        fitting = (m for m in matches if m.session_id.startswith(stem) and (m.is_whole or m.items == len(marks)))
        found = next(fitting, None)
        match = found or self._create(stem, matches[0] if matches and conversation.branches else None)
        if not found or match.items < len(marks):
            self._write(conversation, marks, match, parentage or {})
            if conversation.name:
                earlier_branches = self._stems[stem] if conversation.branches else ()
                self._batch.name(match.session_id, conversation.name, takes_from=earlier_branches)
        self._place_children(conversation, marks, match.session_id)
        return match.session_id

    def _note(self, session_id: str, history: list[ev.Event]) -> None:
        if session_id not in self._histories:
            self._stems[session_id[:STEM_CHARS]].append(session_id)
        self._histories[session_id] = history
        self._unindexed[session_id[:FAMILY_CHARS]].append(session_id)

    def _closest(self, family: str, marks: Sequence[int]) -> Iterable[str]:
        """Find the sessions that have the most of these items."""
        holders = self._holders[family]
        for session_id in dict.fromkeys(self._unindexed.pop(family, ())):
            for event in self._histories[session_id]:
                holders.setdefault(event.id >> MARK_SHIFT, {})[session_id] = None
        return next((holders[mark] for mark in reversed(marks) if mark in holders), ())

    def _match(self, session_id: str, items: Sequence[Item], marks: Sequence[int]) -> Match:
        history, shared, events, is_running = self._histories[session_id], 0, 0, False
        for item, mark in zip(items, marks, strict=True):
            before = events
            while events < len(history) and history[events].id >> MARK_SHIFT == mark:
                if not isinstance(body := history[events].body, ev.RunScored | ev.ContextEdited | ev.Emitted):
                    is_running = not isinstance(body, ev.Stop)
                events += 1
            if events == before and (is_running or not isinstance(item, Ending)):  # only an open run has an ending
                break
            shared += 1
        return Match(session_id, shared, events, events == len(history))

    def _create(self, stem: str, shared: Match | None) -> Match:
        # Forgetting leaves gaps among the numbers.
        numbered = (f"{stem}{number:x}" for number in itertools.count(len(self._stems[stem])))
        session_id = next(id for id in numbered if id not in self._histories)
        self._batch.create(session_id, Point(shared.session_id, shared.events) if shared else None)
        self._note(session_id, self._histories[shared.session_id][: shared.events] if shared else [])
        return Match(session_id, shared.items, shared.events, True) if shared else Match(session_id, 0, 0, True)

    def _write(self, conversation: Conversation, marks: Sequence[int], end: Match, parentage: Json) -> None:
        items = conversation.items
        writer = EventWriter(end.session_id, self._histories[end.session_id], conversation, parentage)
        for index in range(end.items, len(items)):
            writer.write(items[index], marks[index], items[index + 1] if index + 1 < len(items) else None)
        self._note(end.session_id, writer.events)
        self._batch.events += writer.events[end.events :]

    def _place_children(self, conversation: Conversation, marks: Sequence[int], session_id: str) -> None:
        if not conversation.children:
            return
        keys = {mark: item.key for mark, item in zip(marks, conversation.items, strict=True)}
        for event in self._histories[session_id]:
            if isinstance(body := event.body, ev.ToolStarted):
                for child in conversation.children.get((keys.get(event.id >> MARK_SHIFT, ""), body.slot), ()):
                    if id(child) not in self._placed:
                        self._placed.add(id(child))
                        self.place(child, {"parent_run_id": event.run_id, "parent_tool_call_id": body.tool_call_id})
