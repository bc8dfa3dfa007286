"""Turns a block's exchanges into sessions: one for each conversation, forked where the log has gone another way."""

import itertools
import secrets
from dataclasses import dataclass

from agentnb import events as ev
from agentnb.errors import FailureKind, ModelError, UsageError
from agentnb.formats.event_writer import EventWriter, elapsed_ms
from agentnb.formats.readers.builder import Builder
from agentnb.formats.readers.conversation import Asked, Conversation, Ending, Failure, Item, Notes, Reply, Status
from agentnb.formats.readers.exchanges import Link, Place, Threads, add_new, as_sent
from agentnb.formats.readers.json_files import without_keys
from agentnb.recording import replies
from agentnb.recording.exchange import Exchange
from agentnb.recording.memo import Memo, Remembered, pack
from agentnb.recording.requests import Request, Requests
from agentnb.store.sessions import NewSession, Point, new_id
from agentnb.store.store import Store
from agentnb.support.redaction import redact

PREFIXES = {"messages": "", "responses": "openai:", "chat": "openai-chat:"}  # of our names for each API's models
MARK_BITS = 47
CUT_OFF = "The stream ended before the reply did."


@dataclass(eq=False)
class Line:
    """One of the block's conversations."""

    name: str
    replayed_at: float | None = None
    writer: EventWriter | None = None  # None while it replays
    failure: Failure | None = None  # of its last request


class Conversations:
    """Call `take`, `finish` and `write` within one transaction, and `written` after it. Until then nothing is lost."""

    def __init__(self, store: Store, name: str, memo: Memo) -> None:
        self.notes = Notes()
        self.lines: dict[Point, Line] = {}  # by their ends
        self.forked_at: dict[str, int] = {}  # where each conversation left the recording that it replayed
        self._store, self._name, self._memo = store, name, memo
        self._requests = Requests(self.notes)
        self._threads: Threads[Point] = Threads(self.lines.__contains__)
        self._writers: dict[str, EventWriter] = {}
        self._lengths: dict[str, int] = {}  # of those writers' sessions, as the log has them
        self._names: set[str] = set()
        self._numbered = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        self._earlier = {known.end: known.name for known in memo.earlier}
        self._earlier_sessions = {end.session_id for end in self._earlier}
        self._new_sessions: list[NewSession] = []
        self._new_records: list[Remembered] = []
        self._moves: dict[str, str] = {}
        self._changed: dict[str, EventWriter] = {}
        self._holders = store.sessions.names()
        for known in memo.earlier:
            if known.mark is not None:
                self._threads.know(known.mark, Place(known.end, known.is_plain), known.ids)
        if not self._may_take(name):
            raise UsageError(f"The session {name} was not recorded, and would lose its name. Record under another.")

    def take(self, exchange: Exchange) -> None:
        request, body = self._requests.read(exchange), replies.body_of(exchange)
        first_chunk = exchange.first_chunk if exchange.is_stream else None
        timing = elapsed_ms(exchange.began, first_chunk)
        asked = Asked(exchange.began, request.setup, request.model, request.max_tokens, timing)
        try:
            given = replies.whole_response(exchange, body)
        except replies.CutOff:
            kind: FailureKind = "interrupted" if exchange.is_abandoned else "model"
            self._fail(exchange, request, Failure("", exchange.ended, exchange.error or CUT_OFF, asked, True, kind))
            return
        except ModelError as error:
            self._fail(exchange, request, Failure("", exchange.ended, str(error), asked, True))
            return
        response = replies.without_any_key(given)
        reply = replies.reply_in(exchange.api, response, request.model, self.notes)
        goes_on = reply.stop_reason == "pause_turn"
        reply = reply._replace(time=exchange.ended, model=request.model or reply.model, asked=asked, goes_on=goes_on)
        ids = tuple(filter(None, (response.get("id"), request.conversation))) if exchange.api == "responses" else ()
        link = self._threads.link(request.history, request.after)
        if known := exchange.replayed:
            self.lines[known.end] = Line(self._line_from(link, known.name).name, exchange.ended)
            self._threads.note(request.history, link._replace(identities=()), reply, known.end, ids)
            return
        line, end = self._add(exchange, request, link, reply)
        self._threads.note(request.history, link, reply, end, ids)
        is_clean = response is given and without_keys(body) == body  # a key could be read back from the bytes
        head = (exchange.digest, end.session_id, end.length, line.name, self._memo.count(exchange.digest))
        place = (request.history.mark_with(reply), not link.sent, ids)
        self._new_records.append(Remembered(*head, *place, exchange.content_type, pack(body) if is_clean else ""))

    def finish(self) -> None:
        """End the runs whose last request failed, and point each name at the conversation that replayed under it."""
        for end, line in self.lines.items():
            if line.writer and line.failure and self._is_free(end):
                status: Status = "interrupt" if line.failure.kind == "interrupted" else "failed"
                self._write(line.writer, [Ending("", line.failure.time, status, line.failure.error)])
            elif not line.writer and not self._holds(self._store.sessions.named(line.name), end):
                self._moves[line.name] = end.session_id

    def write(self) -> list[ev.Event]:
        store = self._store
        events = [event for id, writer in self._changed.items() for event in writer.events[self._lengths[id] :]]
        if self._new_sessions:
            store.sessions.create_many(self._new_sessions)
        if events:
            store.append_many(events)
        store.records.add(*self._new_records, key=self._name)
        for name, session_id in self._moves.items():
            store.sessions.move_name(name, session_id)
        return events

    def written(self) -> None:
        self._lengths |= {session_id: len(writer.events) for session_id, writer in self._changed.items()}
        self._new_sessions, self._new_records, self._moves, self._changed = [], [], {}, {}

    def _fail(self, exchange: Exchange, request: Request, failure: Failure) -> None:
        link = self._threads.link(request.history, request.after)
        line, end = self._add(exchange, request, link, failure._replace(error=redact(failure.error)))
        self._threads.note_failure(request.history, link, end, request.after)
        self._new_records.append(Remembered(exchange.digest, *end, line.name))

    def _add(
        self, exchange: Exchange, request: Request, link: Link[Point], step: Reply | Failure
    ) -> tuple[Line, Point]:
        """Write what a request brought, and its step."""
        start = link.place.at if link.place else None
        line = self._line_from(link, self._earlier.get(start) if start else None)
        if not (start and line.writer and self._is_free(start)):
            line.writer = self._writer_from(start, line.name)
            line.writer.time = line.replayed_at or exchange.began
        writer, builder = line.writer, Builder(self.notes)
        writer.about_runs = {"agent": agent_for(f"{PREFIXES[exchange.api]}{request.model}")}
        builder.extend(filter(None, [open_reply := writer.open_reply]))
        add_new(builder, link.new, exchange.began)
        items = builder.items()[1 if open_reply else 0 :]
        # Replies that the request only quotes, such as examples, are a beginning that later conversations can share.
        quoted = max((at + 1 for at, item in enumerate(items) if isinstance(item, Reply)), default=0)
        if quoted and not link.sent and not request.after:
            known = max(at + 1 for at, piece in enumerate(request.history.pieces) if isinstance(piece, Reply))
            setup = Asked(setup=request.setup)
            quotes = [item._replace(asked=setup) if isinstance(item, Reply) else item for item in items[:quoted]]
            self._threads.know(request.history.marks[known], Place(self._write(writer, quotes)))
            items = items[quoted:]
        sent = link.sent if not quoted or not link.sent else as_sent(request.history, ())[0]
        end = self._write(writer, [*items, step._replace(asked=step.asked._replace(sent=sent))])
        self.lines[end], line.failure = line, step if isinstance(step, Failure) else None
        return line, end

    def _write(self, writer: EventWriter, items: list[Item]) -> Point:
        for item in items:
            writer.write(item, secrets.randbits(MARK_BITS), None)
        self._changed[writer.session_id] = writer
        return Point(writer.session_id, len(writer.events))

    def _line_from(self, link: Link[Point], earlier_name: str | None) -> Line:
        """Take the conversation that ends where a request goes on, or else begin one."""
        if link.place and link.place.at in self.lines:
            return self.lines.pop(link.place.at)
        names = itertools.chain(filter(None, [earlier_name]), self._numbered)
        name = next(name for name in names if name not in self._names and self._may_take(name))
        self._names.add(name)
        return Line(name)

    def _may_take(self, name: str) -> bool:
        """Whether a name is unused, or an earlier block's."""
        if name not in self._holders or not (head := self._store.sessions.head(self._holders[name])).length:
            return True
        return any(span.session_id in self._earlier_sessions for span in self._store.sessions.spans(head))

    def _holds(self, session_id: str | None, point: Point) -> bool:
        """Whether a session's history begins with a point, as it does when the user has gone on from there."""
        sessions = self._store.sessions
        if not session_id or sessions.length(session_id) < point.length:
            return False
        return sessions.canonical(Point(session_id, point.length)) == point

    def _is_free(self, point: Point) -> bool:
        """Whether events can be added at a point: it is its session's end, and nobody else has written there."""
        session_id, store = point.session_id, self._store
        if writer := self._writers.get(session_id):
            if session_id in self._changed:  # it was checked earlier in this transaction
                return len(writer.events) == point.length
            if len(writer.events) != point.length:
                return False
        return store.sessions.length(session_id) == point.length and not store.claims.is_live(session_id)

    def _writer_from(self, start: Point | None, name: str) -> EventWriter:
        history: list[ev.Event] = []
        if start:
            earlier = self._writers.get(start.session_id)
            history = earlier.events[: start.length] if earlier else self._store.read(start)
        holder = self._holders.get(name)
        if start and start.session_id not in self._writers and self._is_free(start):
            session_id = self._moves[name] = start.session_id
        elif not start and holder and holder not in self._writers and self._is_free(Point(holder, 0)):
            session_id = holder  # which was opened for the block
        else:
            session_id = new_id("ses")
            is_named = name in self._holders or name in self._moves or bool(start)
            while history and history[-1].kind == "tool_started":  # the fork made those calls itself
                history.pop()
            fork_of = start and start._replace(length=len(history))
            self._new_sessions.append(NewSession(session_id, None if is_named else name, fork_of))
            self._moves |= {name: session_id} if is_named else {}
            self.forked_at |= {name: len(history)} if start in self._earlier else {}
        self._lengths[session_id] = len(history)
        self._writers[session_id] = EventWriter(session_id, history, Conversation([], ""), {})
        return self._writers[session_id]


def agent_for(model: str) -> ev.AgentSettings:
    """Describe an agent that can go on with a recorded run: its model, with no tools and no sandbox of ours."""
    limits: ev.AgentSettings = {"max_steps": 50, "budget": 5.0, "approve": False, "origin": None}
    return {
        "name": "recorded",
        "models": [model],
        "system": None,
        "tools": [],
        "sandbox": False,
        "plain": True,
    } | limits
