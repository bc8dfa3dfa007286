"""`%agent timeline`: a waterfall to scrub through, search, rewind and fork."""

import itertools

from agentnb.errors import UsageError
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.widgets.inspector import Inspector
from agentnb.notebook.widgets.matches import Matches
from agentnb.notebook.widgets.panel import Click, Panel, operation
from agentnb.state.loading import load_children
from agentnb.state.trace import Trace, traces_of
from agentnb.store.sessions import Point, check_name
from agentnb.views.formatting import quoted
from agentnb.views.html import render
from agentnb.views.lines import Line, Part, extent, line_of
from agentnb.views.report import Report
from agentnb.views.request import RequestView
from agentnb.views.search import FILTERS, Match, Nested, Search, nested_runs, snippet
from agentnb.views.session import plain_timeline
from agentnb.views.text import Space
from agentnb.views.window import Window

PAGE = 120  # events
EVERYTHING = ("", "Everything")


class Timeline(Panel):
    TABS = ("Details", "Request", "Context", "Variables")
    FILTERS = tuple(FILTERS)

    def __init__(self, notebook: Notebook, name: str) -> None:
        super().__init__(notebook)
        self.tab = self.TABS[0]
        self.wanted = EVERYTHING  # the words, and the filter
        self.matches: Matches | None = None
        self.cleared = 0  # how often the search's inputs have had to be emptied
        self.inside: Nested | None = None  # the nested run that the selection is in
        self.fork_name = ""  # as typed
        self._name = name
        self._inspector = Inspector(notebook.store)
        self._fork: str | None = None  # that a click has asked for, to follow once its cell has run
        self._own = self._window = Window.last(notebook.store, self._head(), PAGE)
        self.at = self._window.head.length - 1

    # What is shown

    def html(self, interactive: bool) -> str:
        space = Space(characters=200_000, image_bytes=8_000_000, table_rows=100)
        window = self._window if interactive else self._own
        return render("timeline", title=self._name, window=window, space=space, panel=interactive and self)

    def plain(self) -> str:
        return plain_timeline(self._name, self._own)

    @property
    def selected(self) -> Line | None:
        begun = [line for line in self._window.lines if line.position <= self.at]
        return next((line for line in begun if line.end == self.at), begun[-1] if begun else None)

    def found(self) -> list[tuple[Line, Nested | None, tuple[str, str, str] | None]]:
        """List the page of matches, each with the text around its words."""
        assert self.matches
        words = self.matches.words
        return [(line_of(match.row), match.nested, snippet(match.row, words)) for match in self.matches.listed]

    @property
    def slider(self) -> tuple[int, int]:
        """Its position and its length. Over matches, it is the session's own, wherever the selection is."""
        if self.matches and self.inside:
            return self.inside.under, self._own.head.length
        return self.at, self._window.head.length

    def can_move(self, direction: int) -> bool:
        return (self._match_beside(direction) if self.matches else self._neighbour(direction)) is not None

    def parts(self) -> list[Part]:
        if self.tab == "Variables":
            return self._inspector.variables(self._point)
        return self.selected.parts if self.selected else []

    def request(self) -> RequestView | str:
        if self.tab == "Context":
            return self._inspector.context(self._point)
        end = max(self.at, self.selected.end if self.selected and self.selected.kind == "step" else 0)
        return self._inspector.request(Point(self._window.head.session_id, end + 1))

    def children(self) -> list[Report]:
        """Return the runs that the selected call started, or the one that wrote the selected summary."""
        store, line = self.notebook.store, self.selected
        events = [event for event in self._window.events if line and event.position == line.position]
        if events and (session_id := getattr(events[0].body, "summary_session_id", None)):
            return [*map(Report, traces_of(store.own_events([session_id])))]
        load_children(store, [call := Trace.of(events)], with_summaries=False)
        return [*map(Report, call.children)]

    def is_current(self) -> bool:
        if self._fork and self._fork in self.notebook.log:
            self._name, self._fork = self._fork, None
        store, head, seen = self.notebook.store, self._head(), self._own
        is_same = (head, store.claims.is_live(head.session_id)) == (seen.head, seen.live)
        if is_same and not seen.live:  # while it is live, its nested runs may grow though it does not
            return True
        inside, at = self.inside, self.at
        if head.session_id != seen.head.session_id and inside:
            at, inside = inside.under, None
        self._own = Window.last(store, head, PAGE)
        follows = at >= self._window.head.length - 1 and not self.matches
        self.inside = inside
        viewed = store.sessions.head(inside.session_id) if inside else head
        if follows or viewed.session_id != self._window.head.session_id:
            self._open(inside, None if follows else at)
        else:  # the rows stay where they are, under the pointer
            self._window = Window.read(store, viewed, self._window.start, PAGE)
        self._find(selects=False)
        if not is_same:
            self.save()
        return False

    def take_fields(self, click: Click) -> None:
        self.fork_name = click.fields.get("fork", self.fork_name)

    # Operations

    @operation()
    def select(self, click: Click) -> None:
        """Choose a row: by its position, with its session before that if it is in a nested run."""
        session_id, _, position = click.value.rpartition(":")
        self._select(self._nested(session_id) if session_id else None, Click(position, {}).number)

    @operation()
    def seek(self, click: Click) -> None:
        if self.matches:
            self._select_match(self.matches.list_from(self.matches.search.number_at(click.number)))
        else:
            self._go_to(click.number)

    @operation()
    def list_from(self, click: Click) -> None:
        self._select_match(self.matches.list_from(click.number) if self.matches else None)

    @operation()
    def previous(self, click: Click) -> None:
        self._move(-1)

    @operation()
    def next(self, click: Click) -> None:
        self._move(1)

    @operation()
    def turn_to(self, click: Click) -> None:
        self.tab = click.value if click.value in self.TABS else self.tab
        self.reader.forget()

    @operation()
    def search(self, click: Click) -> None:
        only = click.fields.get("only", "")
        wanted = (click.fields.get("search", "").strip(), only if only in FILTERS else "Everything")
        if wanted != self.wanted:
            self.wanted = wanted
            self._find(selects=True)

    @operation()
    def clear_search(self, click: Click) -> None:
        self.wanted, self.matches, self.cleared = EVERYTHING, None, self.cleared + 1

    @operation()
    def enter(self, click: Click) -> None:
        """Show a nested run in the session's place, or with no value the session again."""
        inside, under = self._nested(click.value) if click.value else None, self.inside and self.inside.under
        self.clear_search(click)
        self._select(inside, 0 if inside else self.at if under is None else under)

    @operation(writes=True)
    def rewind(self, click: Click) -> None:
        self.session_as_seen(self._name, self._own.head)
        self.propose([self.command(self._name, "rewind", str(click.number))])

    @operation(writes=True)
    def fork(self, click: Click) -> None:
        self.session_as_seen(self._name, self._own.head)
        taken = self.notebook.store.sessions.names()
        spare = (name for n in itertools.count(2) if (name := f"{self._name}-{n}") not in taken)
        if (name := check_name(click.fields.get("fork", "").strip() or next(spare))) in taken:
            raise UsageError(f"There is already a session called {name}. Choose another name.")
        self._fork = name
        self.propose([self.command(self._name, "fork", f"{quoted(name)} --at {click.number}")])

    # The selection

    @property
    def _point(self) -> Point:
        return Point(self._window.head.session_id, self.at + 1)

    def _head(self) -> Point:
        return self.notebook.session_called(self._name)._head

    def _nested(self, session_id: str) -> Nested:
        if self.inside and self.inside.session_id == session_id:
            return self.inside
        runs = self.matches.search.nested if self.matches else nested_runs(self.notebook.store, self._own.head)
        if not (found := next((run for run in runs.values() if run.session_id == session_id), None)):
            raise UsageError(f"That run is no longer part of {self._name}.")
        return found

    def _open(self, inside: Nested | None, position: int | None) -> None:
        """Read the session, or a nested run, around a position or else at its end."""
        store, self.inside = self.notebook.store, inside
        self._window = Window.last(store, store.sessions.head(inside.session_id), PAGE) if inside else self._own
        self._go_to(self._window.head.length if position is None else position)

    def _select(self, inside: Nested | None, position: int) -> None:
        if inside != self.inside:
            self._open(inside, position)
        self._go_to(position)
        self._go_to(self.selected.end if self.selected else None)

    def _select_match(self, match: Match | None) -> None:
        if match:
            self._select(match.nested, extent(match.row)[0])

    def _go_to(self, position: int | None) -> None:
        seen, before = self._window, self.at
        self.at = min(max(self.at if position is None else position, 0), seen.head.length - 1)
        if not seen.start <= self.at < seen.stop and seen.head.length:
            start = max(min(self.at - PAGE // 2, seen.head.length - PAGE), 0)
            self._window = Window.read(self.notebook.store, seen.head, start, PAGE)
        if self.at != before:
            self.reader.forget()

    def _move(self, direction: int) -> None:
        if not self.matches:
            self._go_to(self._neighbour(direction))
        elif match := self._match_beside(direction):
            self._select_match(self.matches.list_from(match.number))

    def _neighbour(self, direction: int) -> int | None:
        """Return where the line that is next in that direction ends. It may lie beyond what has been read."""
        window = self._window
        ends = [line.end for line in window.lines]
        ends += [end for end in (window.start - 1, window.stop) if 0 <= end < window.head.length]
        ahead = [end for end in ends if (end - self.at) * direction > 0]
        return (min if direction > 0 else max)(ahead, default=None)

    def _match_beside(self, direction: int) -> Match | None:
        assert self.matches
        here = self.inside, self.selected and self.selected.position
        match = next((match for match in self.matches.listed if (match.nested, extent(match.row)[0]) == here), None)
        return self.matches.beside(match, direction) if match else next(iter(self.matches.listed), None)

    def _find(self, selects: bool) -> None:
        """Search afresh. Either select the first match, or stay on the page that was listed."""
        listed = self.matches.listed if self.matches else []
        if self.wanted == EVERYTHING:
            self.matches = None
            return
        self.matches = Matches(Search(self.notebook.store, self._own.head, *self.wanted), self.wanted[0])
        first = self.matches.list_from(listed[0].number if listed and not selects else 0)
        if selects:
            self._select_match(first)
