"""Sessions apart from their log: what an export holds."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agentnb import events as ev
from agentnb.context.long_outputs import self_contained
from agentnb.errors import LogError
from agentnb.messages import Json
from agentnb.sandbox.protocol import Pull
from agentnb.state.jobs import Experiment, JobSessions
from agentnb.store.relations import lineages, sub_agent_ends
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.blobs import Blobs
from agentnb.support.redaction import redact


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
        """Cut it to a length. It then has no name, since that is the whole session's."""
        return self if length >= self.length else self._replace(name=None, events=self.events[: length - self.first])


class Carried(NamedTuple):
    """What an export holds besides its events."""

    cells: int = 0
    shared: Sequence[str] = ()  # the variables and files of which it has copies
    snapshots: int = 0
    pulls: Sequence[str] = ()
    data_bytes: int = 0
    left_out: Sequence[str] = ()


@dataclass
class Bundle:
    parts: dict[str, Part]  # a fork comes after its parent
    chosen: list[str]  # the rest are their ancestors and sub-agents
    recordings: list[Json] = field(default_factory=list)  # for each notebook, what its cells replay from
    pulls: list[Pull] = field(default_factory=list)
    jobs: Sequence[JobSessions] = ()  # the log's, whether or not their sessions are here
    experiments: Sequence[Experiment] = ()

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
    """Read those of these sessions that the log has, whole, oldest first. The log must be held."""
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
    """Collect these sessions and points, with what they inherit and the runs that they started, and no more."""
    parts: dict[str, Part] = {}
    with store.exclusive():
        children, sessions = sub_agent_ends(store), {id: None for _, id in store.sessions.numbered()}

        def started_by(body: ev.Body) -> list[Point]:
            if isinstance(body, ev.ContextEdited) and body.summary_session_id in sessions:
                return [store.sessions.head(str(body.summary_session_id))]
            return children.get(body.tool_call_id, []) if isinstance(body, ev.ToolStarted) else []

        whole = parts_in(store, session_ids)
        wanted = [*more, *(Point(part.session_id, part.length) for part in whole.values())]
        while wanted:
            whole |= parts_in(store, {end.session_id for end in wanted if end.session_id not in whole})
            ends, wanted = wanted, []
            for session_id, length in ends:
                if session_id not in parts or parts[session_id].length < length:
                    part = parts[session_id] = whole[session_id].until(length)
                    wanted += [*filter(None, [part.fork_of]), *(end for e in part.events for end in started_by(e.body))]
        ordered = [with_whole_outputs(parts[session_id], store.blobs) for session_id in sessions if session_id in parts]
    return Bundle({part.session_id: without_keys(part) for part in ordered}, list(session_ids))


def with_whole_outputs(part: Part, blobs: Blobs) -> Part:
    return part._replace(events=[self_contained(event, blobs) for event in part.events])


def without_keys(part: Part) -> Part:
    """Strike keys again, since this process may know some that the events' writer did not."""
    text = json.dumps([event.stored_payload for event in part.events])
    if (struck := redact(text)) != text:
        pairs = zip(part.events, json.loads(struck), strict=True)
        part = part._replace(
            events=[ev.Event(*event[:6], *ev.parse_payload(event.kind, fields)) for event, fields in pairs]
        )
    return part._replace(name=part.name and redact(part.name))
