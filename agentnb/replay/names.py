"""Keeps the names of sessions where the page ends, and gives each call a session to write to."""

import itertools
from contextlib import suppress

from agentnb.errors import SessionBusy, UsageError
from agentnb.messages import Json
from agentnb.replay.memo import Memo, Notebook
from agentnb.replay.page import Cell
from agentnb.replay.reading import RUNNER, UNNAMED, PageReader, SessionState
from agentnb.replay.records import AutoName, Base, Call, Entry, MemoRecord, Tip
from agentnb.store.sessions import LEFT_BEHIND, Point, Sessions
from agentnb.store.store import Store

FOREIGN_LEFT_OUT = "What was added to {} from no page, such as by Python, is left out. %agent tree lists it."


class SessionNames:
    """Moves the session names of one notebook.

    A runner moves only names that no notebook has used, and a lesson none. They work in unnamed forks instead.
    """

    def __init__(self, memo: Memo, notebook_id: str) -> None:
        self._memo, self._id = memo, notebook_id
        self._store, self._sessions = memo.store, memo.store.sessions
        self._adopted: set[str] = set()  # the unused names that a runner has made its own
        self._forks: dict[str, str] = {}  # the unnamed one that stands for each name

    @property
    def _notebook(self) -> Notebook:
        return self._memo.notebooks[self._id]

    def follows_page(self, name: str, reader: PageReader) -> bool:
        """Whether the name follows this page."""
        is_ours = name in self._adopted if self._id == RUNNER else not self._sessions.exists(name)
        return is_ours and not reader.recording and not name.startswith(UNNAMED)

    def base_of(self, name: str, reader: PageReader) -> Point:
        """Find where a session's first cell starts: at the end that it had when the notebook first used it."""
        users = [n for n in reader.others if name in n.bases]
        if self._id != RUNNER and not reader.recording:
            users = [self._notebook] if name in self._notebook.bases else []
        elif name == self._notebook.home and users and not reader.configured and not reader.recording:
            return self._notebook.label(name)
        elif not reader.recording:  # another notebook's own session is there to be continued
            users = [n for n in users if name == reader.configured or (name in n.tips and name not in n.homes)]
        end = users[0].bases[name] if users else end_of(self._sessions, name)
        return end if end and (users or end.length) else self._notebook.label(name)

    def has_foreign_turns(self, name: str) -> bool:
        """Whether the session has changed since this notebook left it."""
        end, left = end_of(self._sessions, name), self._left_at(name)
        return bool(end and left and not is_same(end, left) and (self._id != RUNNER or name in self._adopted))

    def foreign_end(self, name: str, start: Point) -> Point | None:
        """Return the session's end, if this notebook left it at `start` and it has changed since."""
        is_there = self.has_foreign_turns(name) and is_same(self._left_at(name) or start, start)
        return end_of(self._sessions, name) if is_there else None

    def _left_at(self, name: str) -> Point | None:
        """Return where this notebook left the session."""
        tip = self._memo.entries.get(self._notebook.tips.get(name, ""))
        return tip.end if tip else self._notebook.bases.get(name)

    def session_at(self, name: str, point: Point, reader: PageReader) -> str:
        """Return a session that ends at `point`, to work in under this name."""
        self._adopt_if_unused(name, reader)
        if self.follows_page(name, reader):
            return move_name_to(self._store, name, point)
        is_off_limits = self._id == RUNNER and self._sessions.name_of(name)  # a session's id, where that has a name
        for session_id in filter(None, [self._forks.get(name), None if is_off_limits else name]):
            if self._sessions.exists(session_id) and is_same(end_of(self._sessions, session_id) or point, point):
                return session_id
        self._forks[name] = self._sessions.create(point if point.length else None)
        return self._forks[name]

    def open(self, name: str, reader: PageReader) -> None:
        """Make the session of a `new`, so that it is listed before anything has run in it."""
        self._adopt_if_unused(name, reader)
        if self.follows_page(name, reader):
            self._sessions.open(name)

    def _adopt_if_unused(self, name: str, reader: PageReader) -> None:
        if self._id == RUNNER and not reader.recording and not self._sessions.exists(name):
            is_used = any(name in n.bases or name in n.tips for n in self._memo.notebooks.values())
            self._adopted |= set() if is_used else {name}

    def records_of(self, entry: Entry, source: str, reader: PageReader, on_a_page: bool = True) -> list[MemoRecord]:
        """List what to record with an entry that is about to work: where its name points, and any new base."""
        is_tip = on_a_page and self.follows_page(entry.session, reader)
        records: list[MemoRecord] = [Tip(self._id, entry.session, entry.id, entry.session_id)] if is_tip else []
        known = self._notebook.bases.get(source)
        is_new = not known or (self._id == RUNNER and known != entry.start)
        if is_new and not reader.state_of(source).entry and not reader.recording:
            records.append(self._base_record(source, entry.start, reader, entry.session_id))
        return records

    def _base_record(self, name: str, base: Point, reader: PageReader, session_id: str) -> Base:
        return Base(self._id, name, base, name in (self._notebook.home, reader.configured), session_id)

    def move_to_tips(self, reader: PageReader, is_whole: bool, followed: dict[str, Entry]) -> list[str]:
        """Point each name at its last answer that is up to date, unless it has `followed` that. Returns what to say."""
        said = []
        for (recording, name), state in reader.states.items():
            if recording or not state.tip or followed.get(name) is state.tip:
                continue
            if not self.follows_page(name, reader.outside_lesson()):
                continue
            followed[name] = state.tip
            if state.base and name not in self._notebook.bases:
                self._memo.add(self._base_record(name, state.base, reader, state.tip.session_id))
            end = end_of(self._sessions, name)
            # On a page that is not whole, what lies further on may be the cells below.
            is_ahead = end and end != state.tip.end and not is_whole and is_prefix(self._sessions, state.tip.end, end)
            if not is_ahead and (self._notebook.tips.get(name) != state.tip.id or not end):
                is_foreign = name in self._notebook.tips and self.has_foreign_turns(name) and end != state.tip.end
                with suppress(SessionBusy), self._store.transaction():  # then it follows at a later cell
                    move_name_to(self._store, name, state.tip.end)
                    self._memo.add(Tip(self._id, name, state.tip.id, state.tip.session_id))
                    said += [FOREIGN_LEFT_OUT.format(name)] if is_foreign else []
        return said

    def check_new_name(self, call: Call, reader: PageReader, on_a_page: bool) -> Call:
        """Check the name that `new` or `fork` gives, or find one. Returns the call as it is to be recorded."""
        if call.verb not in ("new", "fork"):
            return call
        if not call.target and (not on_a_page or reader.unnamed >= len(reader.notebook.auto_names)):
            taken = {*self._sessions.names(), *(name for n in self._memo.notebooks.values() for name in n.auto_names)}
            auto_name = next(name for n in itertools.count(2) if (name := f"{self._notebook.home}-{n}") not in taken)
            if on_a_page:
                self._memo.add(AutoName(self._id, auto_name))
            call = call if on_a_page else call._replace(target=auto_name)
        elif call.verb == "fork" and call.target == reader.session_of(call):
            raise UsageError(f"This is the session {call.target}. Give the fork another name.")
        elif call.target:
            state = reader.state_of(call.target)
            is_above = on_a_page and (state.entry or state.is_new)
            is_local = self._id != RUNNER and not reader.recording
            exists = is_local and self._sessions.named(call.target) and not (on_a_page and self._made(call, reader))
            if is_above or exists:
                way_on = f"Choose another name, or: %agent use {call.target}"
                raise UsageError(f"There is already a session called {call.target}. {way_on}")
        return call

    def _made(self, call: Call, reader: PageReader) -> bool:
        """Whether a `new` or `fork` of this notebook's, under any front end, made the name."""
        ours = {self._id, *self._notebook.lineage, *(notebook.id for notebook in reader.others)}
        calls = (other for answer in self._memo.answers.values() if answer.notebook in ours for other in answer.calls)
        return any(other.verb in ("new", "fork") and other.target == call.target for other in calls)

    def learned_from(self, cell: Cell, above: PageReader) -> Json:
        """Find what a runner's cells call their sessions, from a notebook with this cell or the same first one."""
        memo, base = self._memo, above.states.get((None, self._notebook.home), SessionState(())).base
        by_source = (memo.notebooks.get(a.notebook) for a in memo.answers_to_source(cell.text.digest))
        by_base = (n for n in above.others if base and base in map(n.bases.get, n.homes))
        for notebook in itertools.chain(by_base, by_source):
            if notebook and notebook.id != RUNNER:
                homes = notebook.homes if cell.text.sessions else ()
                aliases = [home for home in homes if uses_own_name(memo, notebook, home)]
                learned = {"auto_names": notebook.auto_names, "aliases": aliases}
                return {field: names for field, names in learned.items() if names}
        return {}


def uses_own_name(memo: Memo, notebook: Notebook, home: str) -> bool:
    """Whether a notebook's cells call its own session by name."""
    return any(home in (call.session, call.target) for call in memo.calls_of(notebook))


def end_of(sessions: Sessions, name: str) -> Point | None:
    """Return where the session with this name or id ends, if there is one."""
    session_id = sessions.named(name) or (name if sessions.exists(name) else None)
    return sessions.canonical(sessions.head(session_id)) if session_id else None


def is_prefix(sessions: Sessions, earlier: Point, later: Point) -> bool:
    """Whether the events before `later` begin with all those before `earlier`. Both are canonical."""
    if not earlier.length or earlier.length > later.length:
        return not earlier.length
    return sessions.canonical(Point(later.session_id, earlier.length)) == earlier


def is_same(one: Point, other: Point) -> bool:
    return one == other or one.length == other.length == 0


def move_name_to(store: Store, name: str, point: Point) -> str:
    """Point a name at a session that ends at `point`, and return its id. A branch that it left is used again."""
    sessions = store.sessions
    point = sessions.canonical(point) if point.length else point
    current, end = sessions.named(name), end_of(sessions, name)
    if current:
        store.claims.require_idle(current)
    if current and end and is_same(end, point):
        return current
    former = point.length and point == sessions.head(point.session_id) and sessions.name_of(point.session_id)
    if former and LEFT_BEHIND.fullmatch(former) and former.rpartition("~")[0] == name:
        session_id = point.session_id
    elif current and end and is_prefix(sessions, point, end):
        session_id = sessions.create(Point(current, point.length))
    else:
        session_id = sessions.create(point if point.length else None)
    sessions.move_name(name, session_id)
    return session_id
