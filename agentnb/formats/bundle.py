"""Sessions apart from their log: what an export holds."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agentnb import events as ev
from agentnb.errors import LogError
from agentnb.messages import Json
from agentnb.redaction import redact
from agentnb.store import sql
from agentnb.store.relations import lineages
from agentnb.store.sessions import Point
from agentnb.store.store import Store

CHILD_RUNS = """
    SELECT parent_tool_call_id, runs.session_id, max(events.position) + 1
    FROM runs JOIN events USING (run_id) WHERE parent_tool_call_id IS NOT NULL GROUP BY ALL
"""


class Part(NamedTuple):
    """One session, or as much of it as its forks share."""

    session_id: str
    name: str | None
    fork_of: Point | None
    events: list[ev.Event]  # its own

    @property
    def first(self) -> int:
        return self.fork_of.length if self.fork_of else 0

    @property
    def length(self) -> int:
        return self.first + len(self.events)

    def until(self, length: int) -> "Part":
        """The name is the whole session's."""
        return self if length >= self.length else self._replace(name=None, events=self.events[: length - self.first])


class Pull(NamedTuple):
    """What `pull` gave, in the form in which a sandbox sends it."""

    snapshot: str
    name: str
    parts: list[bytes]


@dataclass
class Bundle:
    parts: dict[str, Part]  # a fork comes after its parent
    chosen: list[str]  # the rest are their ancestors and sub-agents
    recordings: list[Json] = field(default_factory=list)  # for each notebook, what its cells replay from
    pulls: list[Pull] = field(default_factory=list)

    def events(self) -> Iterator[ev.Event]:
        return (event for part in self.parts.values() for event in part.events)

    def history(self, session_id: str) -> list[ev.Event]:
        part = self.parts[session_id]
        spans, length = [part.events], part.first
        while part.fork_of:
            part = self.parts[part.fork_of.session_id]
            spans.append(part.events[: max(length - part.first, 0)])
            length = min(length, part.first)
        return [event for span in reversed(spans) for event in span]

    def is_sub_agent(self, session_id: str) -> bool:
        own = self.parts[session_id].events
        return bool(own and isinstance(own[0].body, ev.RunStarted) and own[0].body.parent_run_id)

    def has(self, point: Point) -> bool:
        return point.session_id in self.parts and 0 <= point.length <= self.parts[point.session_id].length


def parts_in(store: Store, session_ids: Collection[str]) -> dict[str, Part]:
    """Those of these sessions that the log has, whole, oldest first. The log must be held."""
    if not (found := lineages(store, session_ids)):
        return {}
    names = {session_id: name for name, session_id in store.sessions.names().items()}
    parts = {id: Part(id, names.get(id), spans[-2] if spans[1:] else None, []) for id, spans in found.items()}
    for event in store.own_events(list(parts)):
        if event.position < found[event.session_id][-1].length:  # on PostgreSQL, a run may be adding to it
            parts[event.session_id].events.append(event)
    for session_id, part in parts.items():
        if part.length != found[session_id][-1].length:
            raise LogError(f"{store.location} is damaged: session {session_id} lacks some of its events.")
    return parts


def gather(store: Store, session_ids: Sequence[str], more: Sequence[Point] = ()) -> Bundle:
    """These sessions and points, with what they inherit and their sub-agents, and nothing after that."""
    children: dict[str, list[Point]] = {}
    parts: dict[str, Part] = {}
    with store.db.held():
        for call_id, session_id, length in sql.select(store, CHILD_RUNS, (), {}).itertuples(index=False):
            children.setdefault(call_id, []).append(Point(session_id, int(length)))
        whole = parts_in(store, session_ids)
        wanted = [*more, *(Point(part.session_id, part.length) for part in whole.values())]
        while wanted:
            whole |= parts_in(store, {end.session_id for end in wanted if end.session_id not in whole})
            ends, wanted = wanted, []
            for session_id, length in ends:
                if session_id not in parts or parts[session_id].length < length:
                    part = parts[session_id] = whole[session_id].until(length)
                    calls = (event.body.tool_call_id for event in part.events if isinstance(event.body, ev.ToolStarted))
                    wanted += [*filter(None, [part.fork_of]), *(end for id in calls for end in children.get(id, ()))]
        ordered = [parts[session_id] for _, session_id in store.sessions.numbered() if session_id in parts]
    return Bundle({part.session_id: without_keys(part) for part in ordered}, list(session_ids))


def without_keys(part: Part) -> Part:
    """Events are struck as they are written, but this process may know keys that their writer did not."""
    text = json.dumps([ev.fields_of(event.body) for event in part.events])
    if (struck := redact(text)) != text:
        pairs = zip(part.events, json.loads(struck), strict=True)
        part = part._replace(events=[event._replace(body=ev.body_of(event.kind, fields)) for event, fields in pairs])
    return part._replace(name=part.name and redact(part.name))
