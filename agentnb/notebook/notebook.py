"""What the magics of one kernel share: the log, the page and the conversation on it."""

import os
import threading
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakSet

from agentnb.api.log import DEFAULT_PATH, Log
from agentnb.api.session import Session, SessionAsOf
from agentnb.errors import AgentnbError
from agentnb.notebook.executions import Execution
from agentnb.notebook.pages import Pages, cells_saved_at
from agentnb.notebook.settings import Settings
from agentnb.replay import identity
from agentnb.replay.commands import Command
from agentnb.replay.conversation import Conversation
from agentnb.replay.memo import memo_of
from agentnb.replay.page import NO_PAGE, WRITING, Cell, Page
from agentnb.replay.reading import RUNNER
from agentnb.replay.records import Call
from agentnb.replay.running_cell import Played, RunningCell
from agentnb.store.sessions import check_name
from agentnb.store.store import Store


class Refreshable(Protocol):
    def refresh(self) -> None: ...


@dataclass
class Magic:
    """The magic that a thread is running."""

    variables: Mapping[str, Any]  # inside a function, its locals too
    verb: str = ""
    line: str = ""
    aside: RunningCell | None = None  # if it stands on no page


running_magic: ContextVar[Magic | None] = ContextVar("running_magic", default=None)


class Notebook:
    def __init__(self, settings: Settings) -> None:
        assert settings.shell
        self.settings = settings
        self.shell = settings.shell
        self.executions = settings.executions
        self.pages = Pages(self.executions)
        self.panels: WeakSet[Refreshable] = WeakSet()  # those that a cell may put out of date
        # Each cell's latest execution and its widgets. ipywidgets keeps one, and all that it has read, until closed.
        self._widgets: dict[str, tuple[int, list[Any]]] = {}
        self.recordings: set[Path] = set()  # that this kernel has replayed
        self._conversation: Conversation | None = None
        self._name = settings.location.name
        self._turned_to: Execution | None = None
        self._notices: list[str] = []
        self._lock = threading.Lock()
        self._noted = 0  # how many executions the pages have taken in
        self._idle: list[Cell] = []  # those that ran no magic, until the conversation has heard of them

    @cached_property
    def folder(self) -> Path:
        return self.settings.location.current_folder()

    @cached_property
    def log(self) -> Log:
        given = self.settings.log
        if isinstance(given, Log):
            return given
        return Log(given if "://" in str(given) else self.folder / os.path.expanduser(given or DEFAULT_PATH))

    @property
    def store(self) -> Store:
        return self.log._store

    @property
    def is_under_a_runner(self) -> bool:
        return any(execution.is_from_runner for execution in self.executions.all[-1:])

    def change_log(self) -> None:
        vars(self).pop("log", None)
        self._conversation = None

    @property
    def magic(self) -> Magic:
        return running_magic.get() or Magic(self.shell.user_ns)

    @property
    def variables(self) -> Mapping[str, Any]:
        return self.magic.variables

    # The page

    @property
    def cell(self) -> RunningCell:
        """The cell that is running. A widget's click finds the one that ran last."""
        return self.magic.aside or self._current().cell

    def _current(self) -> Conversation:
        running = self.executions.running
        if not self._conversation or (running and running is not self._turned_to):
            self._turn_to(running)
        assert self._conversation
        return self._conversation

    @contextmanager
    def running(self, local_variables: dict[str, Any], verb: str, line: str) -> Iterator[None]:
        """Mark a magic as running, for the block. One that a thread or a callback runs stands on no page."""
        if self._conversation and self._conversation.is_lost():
            self._conversation = None
        if self._conversation:
            self._conversation.cell.above.configured = self._configured
        with self._lock:
            aside = None if self.executions.running else self._current().aside(self._configured)
        token = running_magic.set(Magic(ChainMap(local_variables, self.shell.user_ns), verb, line, aside))
        try:
            yield
        finally:
            running_magic.reset(token)

    def keep_widget(self, widget: Any) -> None:
        """Keep a widget of the running cell's, and close those that the cell showed when it last ran."""
        if (running := self.executions.running) and running.id:
            execution = self.shell.execution_count
            earlier, widgets = self._widgets.get(running.id, (execution, []))
            while widgets and earlier != execution:
                widgets.pop().close()
            self._widgets[running.id] = (execution, [*widgets, widget])

    def see_page(self, page: Page) -> None:
        """Take the page that came with a click."""
        self._current().turn_to(page, self._configured)
        self.cell.look()

    def _turn_to(self, running: Execution | None) -> None:
        if (name := self.pages.name_given(running) or self._name) != self._name:
            self._name, self._conversation = name, None
        path = self.folder / self._name if self._name else None
        self._catch_up()
        # An unsaved cell that writes is tried at the top, where it may replay. Any other is taken to be the last.
        reads_on = self.magic.verb in ("use", "new") or self.magic.verb not in WRITING.split("|")
        page = self.pages.page_of(running, path, self.settings.location.is_console, reads_on) if running else NO_PAGE
        if not self._conversation:
            self._conversation = self._identify(path, page, running)
        self._tell_of_idle_cells()
        self._conversation.turn_to(page, self._configured)
        self._turned_to = running

    def _identify(self, path: Path | None, page: Page, running: Execution | None) -> Conversation:
        memo = memo_of(self.store)
        if running and running.is_from_runner:
            return Conversation(self.store, identity.anonymous(memo, RUNNER), identity.named_by_parent(memo))
        if not path:
            return Conversation(self.store, identity.anonymous(memo, identity.NAMELESS), [])
        ran = (Cell(execution.id, execution.source) for execution in self.executions.all if execution.id)
        cells = [*ran, *(page.cells if page.origin == "live" else cells_saved_at(path))]
        notebook_id, notices = identity.identify(memo, path, cells, cells_saved_at)
        self._notices = notices
        return Conversation(self.store, notebook_id, [])

    @property
    def _configured(self) -> str | None:
        chosen = self.settings.session or os.environ.get("AGENTNB_SESSION")
        return check_name(chosen) if chosen else None

    def _catch_up(self) -> None:
        """Take in the executions that have ended."""
        ended = self.executions.all[self._noted : -1 if self.executions.is_open else None]
        self._noted += len(ended)
        for execution in ended:
            cell = self._conversation.cell if self._conversation and execution is self._turned_to else None
            is_answered = bool(cell and cell.has_answered)
            # A cell that stopped for want of a place must not give itself one.
            page = cell.page if cell and (is_answered or not cell.page.is_guessed) else None
            self.pages.note(execution, page, is_answered)
            if execution.succeeded and not execution.magics and not execution.is_from_runner:
                self._idle.append(Cell(execution.id, execution.source))

    def _tell_of_idle_cells(self) -> None:
        while self._conversation and self._idle:
            self._conversation.note_idle(self._idle.pop(0))

    def end_cell(self, execution: Execution) -> list[str]:
        """Finish with a cell that has ended, and return what there is still to say."""
        with suppress(AgentnbError):  # the next magic meets the same fault, and reports it
            if (
                self._conversation
                and execution is self._turned_to
                and (self._conversation.cell.has_answered or (execution.succeeded and execution.magics))
            ):
                self._conversation.cell.end()
            self._catch_up()
            self._tell_of_idle_cells()
            for panel in list(self.panels):
                panel.refresh()
        return self.take_notices()

    def take_notices(self) -> list[str]:
        """Return what the next view should say first."""
        cell = self.magic.aside or (self._conversation.cell if self._conversation else None)
        said, self._notices = self._notices, []
        return [*said, *(cell.take_notices() if cell else ())]

    # Sessions

    @property
    def name(self) -> str:
        """The session that the running cell is in."""
        return self.cell.name_of(None)

    @property
    def session(self) -> Session:
        """The running cell's session, to look at."""
        return self.session_called(self.name)

    def session_called(self, name: str) -> Session:
        """Return a session as it is now, or as the page leaves it if its name does not follow the page."""
        if end := self.cell.end_of(name):
            return SessionAsOf(self.store.location, name, end)
        name = self.cell.name_of(name)
        return self.log.session(name) if name == self.name else self.log[name]

    def call(self, session: str | None = None, **more: Any) -> Call:
        """Return the running magic, which writes."""
        if running := self.executions.running:
            running.magics += 1
        return Call("work", session and check_name(session), self._configured)._replace(**more)

    def play(
        self, command: Command, given: Mapping[str, Any], on_work: Callable[[], None] = lambda: None, **more: Any
    ) -> Played:
        """Replay a command with the options that it was `given`, or else call `on_work` and do it."""
        call = self.call(given.get("session"), anyway=given.get("anyway", False), **more)
        if call.session and command.kind != "prompt":  # only a prompt makes a session
            self.session_called(call.session)
        line = self.magic.line.removesuffix(command.text).strip() if command.kind == "prompt" else self.magic.line
        return self.cell.play(command, call, line, on_work)
