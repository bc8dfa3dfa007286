"""A notebook run from top to bottom by a program, which sends no cell ids."""

from dataclasses import replace

from agentnb.api.commands import Command, label_of
from agentnb.api.lines.line import Line, Played, all_lines
from agentnb.api.lines.record import NOWHERE, Entry
from agentnb.api.session import Session
from agentnb.errors import SessionBusy
from agentnb.store.sessions import Point, new_id
from agentnb.store.store import Store


class SessionAsOf(Session):
    def __init__(self, store: Store, name: str, end: Point) -> None:
        super().__init__(store.location, name=name, session_id=end.session_id)
        self._end = end

    @property
    def _head(self) -> Point:
        return self._end


class BatchLine(Line):
    """Replays recorded lines by order and fingerprint. From the first miss it is a line of its own.

    It moves no name that another line has used. One that it is the first to use, it treats as any notebook would.
    """

    def __init__(self, store: Store, home: str, only_home: bool) -> None:
        super().__init__(store, new_id("batch"))
        self.refresh()
        self._home = home
        self.heads: dict[str, Point] = {}
        lines = sorted(all_lines(store), key=lambda line: line.about.get("home") != home)
        self._recorded = [
            line for line in lines if "home" in line.about and (line.about["home"] == home or not only_home)
        ]
        self._candidates = [(line, list(line.entries.values())) for line in self._recorded]
        self._replayed: list[Entry] = []
        self._own: set[str] = set()
        self._own_names: dict[str, str] = {}
        self._played: set[str] = set()  # the fingerprints of its commands so far

    @property
    def home(self) -> str:
        return self._home

    def switch(self, cell: str, name: str) -> None:
        self.switches[cell] = name

    def shared_before(self, cell: str, prompt: str) -> list[str]:
        label = label_of(prompt)
        return [name for _, rest in self._candidates for entry in rest if entry.label == label for name in entry.shared]

    def start_of(self, cell: str, name: str) -> Point | None:
        return super().start_of(cell, name) if self._owns(name) else self.heads.get(name)

    def name_given_by(self, cell: str, command: Command) -> str | None:
        return next(
            (e.name for _, rest in self._candidates for e in rest if e.fingerprint == command.fingerprint), None
        )

    def may_make(self, name: str, cell: str) -> bool:
        return super().may_make(name, cell) if self._owns(name) else name not in self.heads

    def has_approved(self, cell: str | None, command: Command, start: Point) -> bool:
        return any(line.has_approved(None, command, start) for line in self._recorded)

    def own_name(self, name: str) -> str:
        """A batch is not told its notebook's name. A recording that names its own session, and has our cells, tells."""
        if name not in self._own_names:
            is_home = any(line.home == name and self._is_ours(line) for line in self._recorded)
            self._own_names[name] = self.home if is_home else name
        return self._own_names[name]

    def _is_ours(self, line: Line) -> bool:
        entries = line.entries.values()
        names_itself = line.home in line.switches.values() or any((e.name, e.via) == (line.home, "") for e in entries)
        return names_itself and any(entry.fingerprint in self._played for entry in entries)

    def view_of(self, name: str) -> Session:
        """The session as far as this batch has got, which may be less than was recorded."""
        return SessionAsOf(self.store, name, self.heads[name])

    def play(
        self, cell: str, name: str, command: Command, source: str | None, via: str | None = None, advance: bool = False
    ) -> Played:
        self._played.add(command.fingerprint or "")
        if played := self._replay(cell, name, command, source):
            return played
        self._take_if_unused(name)
        if self._owns(name):
            return super().play(cell, name, command, source)
        try:
            played = super().play(cell, name, command, source)
        except SessionBusy:  # another batch took the session in the meantime
            self._own.clear()
            played = super().play(cell, name, command, source)
        self.heads[name] = played.entry.end
        return played

    def _owns(self, name: str) -> bool:
        return name in self.about.get("names", ())

    def _take_if_unused(self, name: str) -> None:
        if name not in self.heads and not self._owns(name):
            with self.store.db.held():
                if not any(name in line.names for line in all_lines(self.store)):
                    self.record(about={"names": [*self.about.get("names", ()), name]})

    def _replay(self, cell: str, name: str, command: Command, source: str | None) -> Played | None:
        """Follows every recorded line that agrees with the batch so far."""
        matches, still_agree = [], []
        for line, rest in self._candidates:
            if (entry := self._next_in(line, rest, name, command)) and (match := line.match(entry, command)):
                matches.append(match)
                later = rest[rest.index(entry) + 1 :]
                still_agree.append((line, [other for other in rest if other.name != entry.name or other in later]))
        match = min(matches, key=lambda match: match.resumes, default=None)
        if match:
            match = match._replace(entry=replace(match.entry, cell=cell, name=name, source=source, via=None))
            self._replayed.append(match.entry)
            self.heads[name] = match.entry.end
            if not match.resumes:
                self._candidates = [pair for pair, other in zip(still_agree, matches, strict=True) if not other.resumes]
                return match.replay()
        self._candidates = []
        if not self.about:
            self.record(about={"home": self.home, "batch": True}, put=[vars(entry) for entry in self._replayed])
        return None

    def _next_in(self, line: Line, rest: list[Entry], name: str, command: Command) -> Entry | None:
        """The session's next entry, if it is this command and builds on nothing that the batch has skipped."""
        theirs = line.home if name == self.home else name
        for index, entry in enumerate(rest):
            if entry.name == theirs and entry.fingerprint == command.fingerprint:
                skipped = [other for other in rest[:index] if other.name in (entry.name, entry.source)]
                # One cell may have been edited to approve call after call.
                same_cell = all(other.cell.partition("/")[0] == entry.cell.partition("/")[0] for other in skipped)
                return entry if same_cell else None
        return None

    def head(self, name: str) -> Point:
        if self._owns(name):
            return super().head(name)
        if name not in self.heads:
            recorded = (e for line in self._recorded for e in line.entries.values() if e.name == name == e.source)
            self.heads[name] = next((entry.start for entry in recorded), None) or super().head(name)
        return self.store.sessions.canonical(self.heads[name])

    def stand_at(self, name: str, point: Point) -> str:
        if self._owns(name):
            return super().stand_at(name, point)
        sessions = self.store.sessions
        named = sessions.named(name)
        people_use_it = any(
            entry.name == name
            for line in self._recorded
            if not line.about.get("batch")
            for entry in line.entries.values()
        )
        for session_id in [*self._own, *([named] if named and not people_use_it else [])]:
            at_point = point != NOWHERE and sessions.canonical(sessions.head(session_id)) == sessions.canonical(point)
            is_free = not self.store.claims.is_live(session_id) and sessions.name_of(session_id) in (name, None)
            if (
                at_point
                and is_free
                and all(head.session_id != session_id for n, head in self.heads.items() if n != name)
            ):
                break
        else:
            session_id = sessions.create(None if point == NOWHERE else point)
            self._own.add(session_id)
            if not named:
                sessions.move_name(name, session_id)
        self.heads[name] = Point(session_id, point.length)
        return session_id
