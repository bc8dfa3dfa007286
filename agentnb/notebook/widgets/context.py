"""`%agent context`: choose what the model sees, and watch the request change."""

from agentnb import events as ev
from agentnb.context import edits
from agentnb.context.plain_text import text_of_event
from agentnb.context.preview import Row, preview
from agentnb.context.transcript import Transcript
from agentnb.context.turns import Item
from agentnb.errors import UsageError
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.widgets.draft import Draft
from agentnb.notebook.widgets.history import History
from agentnb.notebook.widgets.panel import Click, Panel, operation
from agentnb.state.trace import Trace
from agentnb.support.cycle_collector import collector_slowed
from agentnb.views.context import holds, message_parts, plain_context, shares_of_tokens
from agentnb.views.formatting import cost_of_edits
from agentnb.views.html import render
from agentnb.views.lines import Part
from agentnb.views.report import Report
from agentnb.views.text import Space

PAGE = 100  # items
LONGEST_EDITABLE = 100_000


class ContextEditor(Panel):
    def __init__(self, notebook: Notebook, name: str) -> None:
        super().__init__(notebook)
        self._name = name
        self._history = History(notebook.store)
        self._page = 0  # counted from the end
        self.shows_request = False
        self._start_afresh()

    def html(self, interactive: bool) -> str:
        rows = self._rows()
        return render(
            "context",
            title=self._name,
            labels=self._labels,
            holds=holds(self._preview),
            cost=cost_of_edits(self._preview),
            shares=shares_of_tokens(self._preview),
            rows=rows,
            hidden=len(self._preview.rows) - len(rows),
            space=Space(characters=20_000, characters_each=1500),
            panel=interactive and self,
        )

    def plain(self) -> str:
        return plain_context(self._preview, self._rows())

    @collector_slowed()
    def request(self) -> list[Part]:
        return message_parts(Transcript.of(self.draft.events()).layout().messages())

    def text_at(self, position: int) -> str:
        item = self.draft.items[position]
        body = item.event.body
        original = body.prompt if isinstance(body, ev.RunStarted) else (text_of_event(item.event) or ("", ""))[1]
        return self.draft.texts.get(position) or item.edited_text or original

    @property
    def can_undo(self) -> bool:
        return not self.draft.changes and any(edit.payload["operation"] != "trim" for edit in self._preview.edits)

    @operation()
    def keep(self, click: Click) -> None:
        self._tick(click.value, True)

    @operation()
    def leave(self, click: Click) -> None:
        self._tick(click.value, False)

    @operation()
    def pin(self, click: Click) -> None:
        if self._item(click).pinned:
            raise UsageError(f"Position {click.number} is pinned already. Untick it, or undo the pin.")
        self.draft.pins ^= {click.number}
        self.draft.wanted.pop(click.number, None)
        self._revise()

    @operation()
    def open_editor(self, click: Click) -> None:
        if len(self.text_at(self._item(click).position)) > LONGEST_EDITABLE:
            raise UsageError(f"That is too long to edit here. Replace it with: %agent edit {click.number} TEXT")
        self.editing: int | None = click.number

    @operation()
    def close_editor(self, click: Click) -> None:
        if click.value and self.editing is not None:
            text = click.fields.get(f"text-{self.editing}", "").strip()
            edits.rewrite(self.draft.events(), self.editing, text)  # refuses what the command would refuse
            if text != self.text_at(self.editing).strip():
                self.draft.texts[self.editing] = text
                self._revise()
        self.editing = None

    @operation()
    def turn_page(self, click: Click) -> None:
        self._page = max(min(self._page + click.number, (len(self._preview.rows) - 1) // PAGE), 0)

    @operation()
    def toggle_request(self, click: Click) -> None:
        self.shows_request = not self.shows_request

    @operation()
    def reset(self, click: Click) -> None:
        self._start_afresh()

    @operation(writes=True)
    def apply(self, click: Click) -> None:
        self._check_unchanged()
        self.propose([self.command(self._name, body.operation, words) for words, body in self.draft.changes])

    @operation(writes=True)
    def undo(self, click: Click) -> None:
        self._check_unchanged()
        self.propose([self.command(self._name, "undo", str(edits.undo(self.draft.events(), None).target))])

    def is_current(self) -> bool:
        """Whether the view is up to date. It starts afresh once a cell has done what it proposed."""
        if not self.commands or self.notebook.session_called(self._name)._head == self._head:
            return True
        self._start_afresh()
        self.save()
        return False

    def _check_unchanged(self) -> None:
        try:
            self.session_as_seen(self._name, self._head)
        except UsageError:
            self._start_afresh()
            raise

    def _item(self, click: Click) -> Item:
        if click.number not in self.draft.items:
            raise UsageError(f"The model sees nothing at position {click.number}.")
        return self.draft.items[click.number]

    def _tick(self, span: str, wanted: bool) -> None:
        """Tick or untick items. `span` is a position, or the first and the last of a drag."""
        ends = [Click(end, {}).number for end in span.split(":")]
        self.draft.tick(ends[0], ends[-1], wanted)
        self._revise()

    def _rows(self) -> list[Row]:
        stop = len(self._preview.rows) - self._page * PAGE
        return self._preview.rows[max(stop - PAGE, 0) : stop]

    def _start_afresh(self) -> None:
        self._head = self.notebook.session_called(self._name)._head
        events = self._history.until(self._head)
        started = [event for event in events if event.kind == "run_started"][-1:]
        self._labels = Report(Trace.of(started)).labels
        self.draft, self.editing = Draft(events), None
        self._preview = preview(events)

    def _revise(self) -> None:
        self.draft.revise()
        self._preview = preview(self.draft.events())
