"""Finds how much of a conversation the log already has, and adds the rest.

Each item has a mark, a hash of all up to it, which its events carry in their ids. A session's id starts with a hash
of its conversation's family, so that the few sessions that can share its beginning are found without a search.
"""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agentnb import events as ev
from agentnb.formats.batch import Batch
from agentnb.formats.conversation import Conversation, Item
from agentnb.formats.scribe import MARK_SHIFT, Scribe
from agentnb.messages import Json
from agentnb.store.sessions import Point
from agentnb.store.store import Store

FAMILY_CHARS = len("ses_") + 12


def hex_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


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


class Placement:
    def __init__(self, store: Store, batch: Batch) -> None:
        self._store, self._batch = store, batch
        self._families: dict[str, list[str]] = {}
        for _, session_id in store.sessions.numbered():
            self._families.setdefault(session_id[:FAMILY_CHARS], []).append(session_id)
        self._histories: dict[str, list[ev.Event]] = {}
        self._placed: set[int] = set()

    def place(self, conversation: Conversation, parentage: Json | None = None) -> str:
        """The id of the session that holds it."""
        family, marks = f"ses_{hex_digest(conversation.family)[:12]}", marks_of(conversation.items)
        stem = family + hex_digest(conversation.owner)[:4]
        matches = [self._match(member, marks) for member in self._families.get(family, ())]
        own = [match for match in matches if match.session_id.startswith(stem)]
        fitting = [match for match in own if match.is_whole or match.items == len(marks)]
        best = max(matches, key=lambda match: (match.items, match in fitting), default=None)
        if not conversation.branches:
            best = max(fitting, key=lambda match: match.items, default=None)
        is_new = best not in fitting
        if not best or is_new:
            best = self._create(f"{stem}{len(own):x}", best if best and best.items else None)
        if is_new or best.items < len(marks):
            self._write(conversation, marks, best, parentage or {})
            if conversation.name:
                self._batch.name(
                    best.session_id, conversation.name, takes_from=stem if conversation.branches else best.session_id
                )
        self._place_children(conversation, marks, best.session_id)
        return best.session_id

    def _history(self, session_id: str) -> list[ev.Event]:
        if session_id not in self._histories:
            self._histories[session_id] = self._store.history(session_id)
        return self._histories[session_id]

    def _match(self, session_id: str, marks: Sequence[int]) -> Match:
        history, items, events = self._history(session_id), 0, 0
        written = itertools.groupby(history, lambda event: event.id >> MARK_SHIFT)
        for mark, (theirs, group) in zip(marks, written, strict=False):
            if mark != theirs:
                break
            items, events = items + 1, events + len(list(group))
        return Match(session_id, items, events, events == len(history))

    def _create(self, session_id: str, shared: Match | None) -> Match:
        self._batch.create(session_id, Point(shared.session_id, shared.events) if shared else None)
        self._families.setdefault(session_id[:FAMILY_CHARS], []).append(session_id)
        self._histories[session_id] = self._history(shared.session_id)[: shared.events] if shared else []
        return Match(session_id, shared.items, shared.events, True) if shared else Match(session_id, 0, 0, True)

    def _write(self, conversation: Conversation, marks: Sequence[int], end: Match, parentage: Json) -> None:
        scribe, items = (
            Scribe(end.session_id, self._history(end.session_id), conversation, parentage),
            conversation.items,
        )
        for index in range(end.items, len(items)):
            scribe.write(items[index], marks[index], items[index + 1] if index + 1 < len(items) else None)
        self._histories[end.session_id] = scribe.events
        self._batch.events += scribe.events[end.events :]

    def _place_children(self, conversation: Conversation, marks: Sequence[int], session_id: str) -> None:
        if not conversation.children:
            return
        keys = {mark: item.key for mark, item in zip(marks, conversation.items, strict=True)}
        for event in self._history(session_id):
            if isinstance(body := event.body, ev.ToolStarted):
                for child in conversation.children.get((keys.get(event.id >> MARK_SHIFT, ""), body.slot), ()):
                    if id(child) not in self._placed:
                        self._placed.add(id(child))
                        self.place(child, {"parent_run_id": event.run_id, "parent_tool_call_id": body.tool_call_id})
