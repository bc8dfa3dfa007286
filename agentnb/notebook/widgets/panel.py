"""What all widgets share: the kernel sends HTML, and the browser answers with the name of an operation."""

import secrets
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from agentnb.api.session import Session
from agentnb.errors import AgentnbError, UsageError
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.pages import Unreadable, checked_cells, live_page
from agentnb.notebook.showing import Output, is_interactive
from agentnb.notebook.widgets.reader import Reader
from agentnb.replay.page import Cell
from agentnb.store.sessions import Point
from agentnb.views.formatting import quoted
from agentnb.views.html import bundle, render

if TYPE_CHECKING:
    from agentnb.notebook.widgets.frame import Frame

Method = TypeVar("Method", bound=Callable[..., None])


class Click(NamedTuple):
    value: str  # of the control that was used
    fields: Mapping[str, str]  # what the widget's inputs hold

    @property
    def number(self) -> int:
        try:
            return int(self.value)
        except ValueError:
            raise UsageError(f"{self.value!r:.40} is not a position.") from None


def operation(*, writes: bool = False) -> Callable[[Method], Method]:
    """Let the browser call a method. One that `writes` uses up the ticket, so a click that comes twice counts once."""

    def mark(method: Method) -> Method:
        vars(method)["writes"] = writes
        return method

    return mark


class Panel:
    """A view in two outputs: HTML that the notebook saves, and a widget that hides it while the kernel lives."""

    def __init__(self, notebook: Notebook, saved: Output | None = None) -> None:
        self.notebook = notebook
        self.message = ""  # about the latest operation
        self.commands: list[str] = []  # that would do the same in a cell
        self.frame: Frame | None = None
        self.reader = Reader()
        self._saved = saved or Output()
        self._ticket = secrets.token_hex(8)
        self._used: set[str] = set()
        self._refused = self._can_insert = self._is_broken = False
        self._drawn = ""
        self._lock = threading.Lock()

    def html(self, interactive: bool) -> str:
        raise NotImplementedError

    def plain(self) -> str:
        raise NotImplementedError

    def show(self) -> None:
        self.save()
        if is_interactive(self.notebook):
            self.open()

    def save(self) -> None:
        classes = f"anb-saved {self._saved.css_class}" if is_interactive(self.notebook) else ""
        self._saved.show(bundle(self.plain(), self.html(interactive=False), classes))

    def open(self) -> None:
        from agentnb.notebook.widgets.frame import Frame  # slow to load, so only once the saved view is on its way

        self.frame = Frame(html=self._draw(), ticket=self._ticket, saved_class=self._saved.css_class)
        self.frame.on_msg(lambda _frame, message, _buffers: self.receive(message))
        self.notebook.keep_widget(self.frame)
        self.frame.show()

    def is_current(self) -> bool:
        """Whether the view is up to date. One that follows its session asks every few seconds."""
        return True

    def take_fields(self, click: Click) -> None:
        """Take in what has been typed, which comes with every message."""

    @operation()
    def turn_page(self, click: Click) -> None:
        name, _, start = click.value.rpartition(":")
        self.reader.turn(name, Click(start, {}).number)

    @operation()
    def read_on(self, click: Click) -> None:
        key, _, length = click.value.rpartition(":")
        self.reader.read_on(key, Click(length, {}).number)

    @operation()
    def show_as(self, click: Click) -> None:
        self.reader.is_json = click.value == "JSON"

    def refresh(self) -> None:
        """Draw it again if a cell has put it out of date."""
        with self._lock:
            if self.frame and self._catch_up():
                self._redraw()

    def session_as_seen(self, name: str, seen: Point) -> Session:
        """Return the session, unless it has changed.

        A click may arrive when its positions have come to mean other things.
        """
        session = self.notebook.session_called(name)
        if session._head != seen:
            raise UsageError(f"{name} has changed since this was drawn, so nothing was done. Look again.")
        return session

    def command(self, name: str, verb: str, words: str) -> str:
        """Return the cell that does this to the session `name`, at the end of the page."""
        page = self.notebook.cell.below()
        option = "" if name == page.name_of(None) else f"-s {quoted(name)} "
        magic = "%%agent" if "\n" in words else "%agent"
        return f"{magic} {verb} {option}{words}"

    def propose(self, commands: list[str]) -> None:
        """Turn a click into cells, or show them, since whatever changes the conversation stands on the page."""
        assert self.frame
        self.notebook.panels.add(self)
        self.commands, cells = commands, "a cell" if len(commands) == 1 else "cells"
        if self._can_insert:
            self.message = f"Added to the notebook, as {cells}:"
            cell = self.notebook.cell
            last = next(filter(cell.above.is_agent_cell, reversed(cell.page.cells)), None)
            self.frame.send({"sources": commands, "after": last.id if last else None})
        else:
            self.message = f"To do that, run this in {cells} below the last agent cell:"

    def receive(self, message: Any) -> None:
        """Act on a message from the browser, and answer it whatever happens."""
        assert self.frame
        try:
            with self._lock:
                if message["operation"] == "resend":  # the browser lacks an answer, and perhaps a drawing
                    self.take_fields(click_in(message))
                    self._redraw()
                    self.frame.send_state(["html", "ticket"])
                elif message["operation"] != "poll":
                    self._perform(message)
                    self._redraw()
                elif self._catch_up() or self._is_broken:
                    self._redraw()
        except Exception as error:  # the log cannot be read, or the session was forgotten
            self._is_broken = True
            told = render("message", message=explained(error), commands=[], refused=True)
            self.frame.html = f"{self._drawn}{told}<span data-follows hidden></span>"
        finally:
            self.frame.send({"answered": message.get("id")})

    def _catch_up(self) -> bool:
        """Follow the session, and tell whether that changed anything."""
        if self.is_current():
            return False
        self._ticket = secrets.token_hex(8)  # a click that is already on its way was meant for what was there before
        return True

    def _perform(self, message: Any) -> None:
        method: Any = getattr(self, str(message["operation"]), None)
        writes = getattr(method, "writes", None)
        if writes is None or (writes and str(message.get("ticket")) in self._used):
            return
        if writes or message.get("ticket") == self._ticket:  # or else it was sent before the last outcome showed
            self.message, self.commands, self._refused = "", [], False
        try:
            self.take_fields(click := click_in(message))
            if writes:
                self._use_up(str(message.get("ticket")))
                self._take_page(message.get("page"))
            method(click)
        except KeyboardInterrupt:  # the view says where the run stands
            pass
        except Exception as error:  # no cell is running, so nothing else would show it
            self.message, self.commands, self._refused = explained(error), [], True
            if writes:
                self._catch_up()  # so that there is something new to look at
        if writes:
            self.save()

    def _take_page(self, sent: Any) -> None:
        """Take the page that our front-end extension sends with a click that it can turn into a cell."""
        self._can_insert = False
        with suppress(Unreadable):
            if isinstance(sent, dict) and "cells" in sent:
                cells = checked_cells(sent)
                self.notebook.see_page(
                    live_page(cells, next((c for c in cells if c.id == sent.get("cell")), Cell(None, "")))
                )
                self._can_insert = True

    def _use_up(self, ticket: str) -> None:
        if ticket != self._ticket:
            raise UsageError("The session changed just before that click, so nothing was done. Look again.")
        self._used.add(ticket)
        self._ticket = secrets.token_hex(8)

    def _redraw(self) -> None:
        assert self.frame
        told = render("message", message=self.message, commands=self.commands, refused=self._refused)
        with self.frame.hold_sync():
            self.frame.html, self.frame.ticket = self._draw() + told, self._ticket

    def _draw(self) -> str:
        self.reader.begin_drawing()
        self._drawn, self._is_broken = self.html(interactive=True), False
        return self._drawn


def click_in(message: Any) -> Click:
    return Click(str(message.get("value", "")), {name: str(text) for name, text in message.get("fields", {}).items()})


def explained(error: Exception) -> str:
    return str(error) if isinstance(error, AgentnbError) else f"{type(error).__name__}: {error}"
