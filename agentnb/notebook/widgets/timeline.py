"""`%agent timeline`: a waterfall to scrub through, search, rewind and fork."""

import itertools
from bisect import bisect_left
from dataclasses import replace

from agentnb.errors import UsageError
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.widgets import inspector
from agentnb.notebook.widgets.history import History
from agentnb.notebook.widgets.panel import Click, Panel, operation
from agentnb.state.loading import load_children
from agentnb.state.trace import Row, Trace
from agentnb.store.sessions import Point, check_name
from agentnb.support.cycle_collector import collector_slowed
from agentnb.views.formatting import quoted
from agentnb.views.html import render
from agentnb.views.lines import Line, Part, extent, line_of
from agentnb.views.report import Report
from agentnb.views.search import FILTERS, Index
from agentnb.views.session import plain_timeline
from agentnb.views.text import Space
from agentnb.views.window import Window

PAGE = 120  # events
MOST_MATCHES = 60


class Timeline(Panel):
    TABS = ("Details", "Request", "Context", "Variables")
    FILTERS = tuple(FILTERS)

    def __init__(self, notebook: Notebook, name: str) -> None:
        super().__init__(notebook)
        self.tab = self.TABS[0]
        self.matches: list[Row] = []
        self._found: list[tuple[int, int]] = []  # their extents
        self._wanted = ("", "Everything")
        self._history = History(notebook.store)
        self._indexed: tuple[Point, bool] | None = None
        self._index = Index([])
        self._fork: str | None = None  # that a click has asked for, to follow once its cell has run
        self._look_at(name)

    # What is shown

    def html(self, interactive: bool) -> str:
        window = self._window
        if interactive and self.is_filtered:
            chosen = bisect_left(self._found[:-1], (self.selected.position if self.selected else 0,))
            first = chosen - chosen % MOST_MATCHES
            events = self._history.until(window.head)
            lines = [*map(line_of, self.matches[first : first + MOST_MATCHES])]
            events = events[lines[0].position : lines[-1].position + 1] if lines else []
            window = replace(window, lines=lines, events=events)
        space = Space(characters=40_000, characters_each=20_000, image_bytes=1_000_000)
        return render("timeline", title=self._name, window=window, space=space, panel=interactive and self)

    def plain(self) -> str:
        return plain_timeline(self._name, self._window)

    @property
    def is_filtered(self) -> bool:
        return self._wanted != ("", "Everything")

    @property
    def selected(self) -> Line | None:
        begun = [line for line in self._window.lines if line.position <= self.at]
        return next((line for line in begun if line.end == self.at), begun[-1] if begun else None)

    @property
    def has_previous(self) -> bool:
        return self._neighbour(-1) is not None

    @property
    def has_next(self) -> bool:
        return self._neighbour(1) is not None

    @collector_slowed()
    def parts(self) -> list[Part]:
        if self.tab == "Details":
            return self.selected.parts if self.selected else []
        events = self._history.until(Point(self._window.head.session_id, self.at + 1))
        if self.tab == "Variables":
            return inspector.variables_at(events, self.notebook.store)
        return inspector.request_at(events) if self.tab == "Request" else inspector.context_at(events)

    def children(self) -> list[Report]:
        """Return the runs that the selected call started."""
        if not (line := self.selected) or line.kind != "call":
            return []
        call = Trace.of(event for event in self._window.events if event.position == line.position)
        load_children(self.notebook.store, [call], with_summaries=False)
        return [Report(child) for child in call.children[:20]]

    def is_current(self) -> bool:
        if self._fork and self._fork in self.notebook.log:
            self._name, self._fork = self._fork, None
        head, seen = self._head(), self._window
        if (head, self.notebook.store.claims.is_live(head.session_id)) == (seen.head, seen.live):
            return True
        self._go_to(head.length - 1 if self.at >= seen.head.length - 1 else self.at, head)
        self._find()
        self.save()
        return False

    # Operations

    @operation()
    def select(self, click: Click) -> None:
        self._go_to(dict(self._listed()).get(click.number, click.number))

    @operation()
    def seek(self, click: Click) -> None:
        self._go_to(click.number)

    @operation()
    def previous(self, click: Click) -> None:
        self._go_to(self._neighbour(-1))

    @operation()
    def next(self, click: Click) -> None:
        self._go_to(self._neighbour(1))

    @operation()
    def turn_to(self, click: Click) -> None:
        self.tab = click.value if click.value in self.TABS else self.tab

    @operation()
    def search(self, click: Click) -> None:
        only = click.fields.get("only", "")
        self._wanted = (click.fields.get("search", "").strip(), only if only in FILTERS else "Everything")
        self._find()
        if self.matches:
            self._go_to(self._found[0][1])

    @operation(writes=True)
    def rewind(self, click: Click) -> None:
        self.session_as_seen(self._name, self._window.head)
        self.propose([self.command(self._name, "rewind", str(click.number))])

    @operation(writes=True)
    def fork(self, click: Click) -> None:
        self.session_as_seen(self._name, self._window.head)
        taken = self.notebook.store.sessions.names()
        spare = (name for n in itertools.count(2) if (name := f"{self._name}-{n}") not in taken)
        if (name := check_name(click.fields.get("fork", "").strip() or next(spare))) in taken:
            raise UsageError(f"There is already a session called {name}. Choose another name.")
        self._fork = name
        self.propose([self.command(self._name, "fork", f"{quoted(name)} --at {click.number}")])

    def _head(self) -> Point:
        return self.notebook.session_called(self._name)._head

    def _look_at(self, name: str) -> None:
        self._name = name
        self._window = Window.last(self.notebook.store, self._head(), PAGE)
        self.at = self._window.head.length - 1
        self._find()

    def _go_to(self, position: int | None, head: Point | None = None) -> None:
        seen = self._window
        length = (head or seen.head).length
        self.at = min(max(self.at if position is None else position, 0), length - 1)
        if head or not seen.start <= self.at < seen.stop:
            start = max(min(self.at - PAGE // 2, length - PAGE), 0)
            self._window = Window.read(self.notebook.store, head or seen.head, start, PAGE)

    def _listed(self) -> list[tuple[int, int]]:
        """Return where each row of the list starts and ends."""
        return self._found if self.is_filtered else [(line.position, line.end) for line in self._window.lines]

    def _neighbour(self, direction: int) -> int | None:
        """Return where the line that is next in that direction ends. It may lie beyond what has been read."""
        window = self._window
        ends = [end for _, end in self._listed()]
        if not self.is_filtered:
            ends += [end for end in (window.start - 1, window.stop) if 0 <= end < window.head.length]
        ahead = [end for end in ends if (end - self.at) * direction > 0]
        return (min if direction > 0 else max)(ahead, default=None)

    def _find(self) -> None:
        head, is_live = self._window.head, self._window.live
        if self.is_filtered and self._indexed != (head, is_live):
            self._indexed, self._index = (head, is_live), Index(self._history.until(head), is_live)
        self.matches = self._index.find(*self._wanted) if self.is_filtered else []
        self._found = list(map(extent, self.matches))
