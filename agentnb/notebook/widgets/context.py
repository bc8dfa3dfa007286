"""`%agent context`: choose what the model sees, and watch the request change."""

from agentnb import events as ev
from agentnb.context import edits
from agentnb.context.preview import Preview
from agentnb.errors import UsageError
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.widgets.draft import Choices, Draft, LatestChoices
from agentnb.notebook.widgets.history import History
from agentnb.notebook.widgets.panel import Click, Panel, operation
from agentnb.state.trace import Trace
from agentnb.store.sessions import Point
from agentnb.support.cycle_collector import collector_slowed, treat_all_as_old
from agentnb.views import context as view
from agentnb.views.formatting import cost_of_edits
from agentnb.views.html import render
from agentnb.views.report import Report
from agentnb.views.request import RequestView
from agentnb.views.text import Space

PAGE = 100  # items
LONGEST_EDITABLE = 100_000
RUNNING = "A run is at work in this session. What it adds will show when it stops."


class ContextEditor(Panel):
    def __init__(self, notebook: Notebook, name: str) -> None:
        super().__init__(notebook)
        self._name = name
        self._history = History(notebook.store)
        self._latest = notebook.store.derived(LatestChoices).by_name
        self._is_live = self.shows_request = False
        self.tool = ""  # whose results alone are listed
        self.editing: int | None = None
        self._read(self._latest.get(name) or Choices())

    # What is shown

    def html(self, interactive: bool) -> str:
        if interactive:
            listed = self._listed()
            page = self.reader.page("items", len(listed), PAGE)
            preview = self.draft.request.preview(listed[page.start : page.stop])
        else:
            page, preview = None, self._in_force
        return render(
            "context",
            title=self._name,
            labels=self._labels,
            preview=preview,
            page=page,
            holds=view.holds(preview),
            cost=cost_of_edits(preview),
            caveats=[*self._caveats, RUNNING] if interactive and self._is_live else self._caveats,
            kinds=view.by_kind(preview),
            tools=view.by_tool(preview),
            space=Space(image_bytes=8_000_000),
            panel=interactive and self,
        )

    def plain(self) -> str:
        return view.plain_context(self._in_force)

    def request(self) -> RequestView:
        request = self.draft.request
        return RequestView(request.setup["system"], request.setup["tools"], request.messages)

    def field_of(self, position: int) -> str:
        """Name an item's text box. Its position would mean another item after a rewind."""
        return f"text-{position}-{self.draft.request.items[position][1].event.id}"

    @property
    def undoable(self) -> ev.Event | None:
        """The edit that Undo takes back."""
        own = (edit for edit in reversed(self._in_force.edits) if edit.payload["operation"] not in edits.NOT_THE_USERS)
        return None if self.draft.changes else next(own, None)

    def is_current(self) -> bool:
        head = self._head_now()
        was_live, self._is_live = self._is_live, self.notebook.store.claims.is_live(head.session_id)
        if head == self._head or self._is_live:  # it waits for the run to stop, as Apply must
            return was_live == self._is_live
        self._read(self.draft.choices)
        self.save()
        return False

    # Operations

    @operation()
    def keep(self, click: Click) -> None:
        self._choose("restore", click)

    @operation()
    def leave(self, click: Click) -> None:
        self._choose("drop", click)

    @operation()
    def pin(self, click: Click) -> None:
        self._choose("pin", click)

    @operation()
    def unpin(self, click: Click) -> None:
        self._choose("unpin", click)

    @operation()
    def open_editor(self, click: Click) -> None:
        if click.number not in self.draft.request.items:
            raise UsageError(f"The model sees nothing at position {click.number}.")
        if len(self.draft.text_at(click.number)) > LONGEST_EDITABLE:
            raise UsageError(f"That is too long to edit here. Replace it with: %agent edit {click.number} TEXT")
        self.editing = click.number

    @operation()
    def close_editor(self, click: Click) -> None:
        self.editing = None

    @operation()
    def type(self, click: Click) -> None:
        """Do no more than any message does: `take_fields` has the text."""

    @operation()
    def revert(self, click: Click) -> None:
        if click.number in self.draft.request.items:
            self.draft.type(click.number, None)
        self.editing = None

    @operation()
    def list_tool(self, click: Click) -> None:
        self.tool = click.value
        self.reader.turn("items", None)

    @operation()
    def toggle_request(self, click: Click) -> None:
        self.shows_request = not self.shows_request

    @operation()
    def reset(self, click: Click) -> None:
        self.editing = None
        self.draft.adopt(Choices())

    @operation(writes=True)
    def apply(self, click: Click) -> None:
        self.session_as_seen(self._name, self._head)
        if not self.draft.changes:
            raise UsageError("There is nothing to apply.")
        self.editing = None
        self.propose([self.command(self._name, body.operation, words) for words, body in self.draft.changes])

    @operation(writes=True)
    def undo(self, click: Click) -> None:
        self.session_as_seen(self._name, self._head)
        self.propose([self.command(self._name, "undo", str(click.number))])

    def take_fields(self, click: Click) -> None:
        self._latest[self._name] = self.draft.choices  # this is now the editor that was last used
        for name, text in click.fields.items():
            position = int(name.split("-")[1]) if name.startswith("text-") else -1
            is_there = position in self.draft.request.items and name == self.field_of(position)
            if is_there and text != self.draft.text_at(position):
                self.draft.type(position, text)

    def _choose(self, choice: edits.Selecting, click: Click) -> None:
        """Tick, untick or pin one item, those from one position to another, or with ":" all that are listed."""
        first, colon, last = click.value.partition(":")
        low, high = Click(first or "0", {}).number, Click((last or "-1") if colon else first, {}).number
        listed = self._listed() if colon else [low]
        self.draft.choose(choice, (at for at in listed if low <= at and (at <= high or high < 0)))

    def _listed(self) -> list[int]:
        request = self.draft.request
        if not self.tool:
            return request.positions()
        return sorted(
            at for at, (_, item) in request.items.items() if getattr(item.event.body, "name", "") == self.tool
        )

    def _head_now(self) -> Point:
        return self.notebook.session_called(self._name)._head

    @collector_slowed()
    def _read(self, choices: Choices) -> None:
        self._head = self._head_now()
        events = self._history.until(self._head)
        started = next((event for event in reversed(events) if event.kind == "run_started"), None)
        trace = Trace.of([started] if started else [])
        self._labels = Report(trace).labels
        self.draft = Draft(events)
        self._caveats = view.caveats(self.draft.request.transcript)
        self._in_force: Preview = self.draft.request.preview(self.draft.request.positions()[-PAGE:])
        self.draft.adopt(choices)
        if self._latest.get(self._name, choices) is choices:
            self._latest[self._name] = self.draft.choices
        self.editing = self.editing if self.editing in self.draft.request.items else None
        treat_all_as_old()  # or the first ticks would wait while the collector walks a long history
