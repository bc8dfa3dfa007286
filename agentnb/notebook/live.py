"""A cell's output while its run is going, and what is left in the notebook afterwards."""

from collections.abc import Sequence
from typing import Self

from IPython.display import display

from agentnb.api.line import Played
from agentnb.context.outline import Outline
from agentnb.events import Event
from agentnb.notebook.notebook import Notebook
from agentnb.views.run import run_view


class LiveView:
    """`on_event` and `on_delta` are called from any thread, for child runs too."""

    def __init__(self, notebook: Notebook, remarks: Sequence[str]) -> None:
        self._notebook, self._remarks = notebook, remarks
        self._outline = Outline()

    def __enter__(self) -> Self:
        return self

    def on_event(self, event: Event) -> None:
        if self._outline.run_id in (None, event.run_id):
            self._outline.apply(event)

    def on_delta(self, run_id: str, kind: str, text: str) -> None:
        pass

    def finish(self, played: Played) -> None:
        if played.run:
            self._show(played.run.outline(), played.replayed)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and self._outline.events:
            self._show(self._outline, False)

    def _show(self, outline: Outline, replayed: bool) -> None:
        display(run_view(outline, [*self._notebook.take_remarks(), *self._remarks], replayed), raw=True)
