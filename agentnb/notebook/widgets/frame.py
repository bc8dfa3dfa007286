"""The one widget that every panel draws in."""

import anywidget
import traitlets
from IPython.display import display

from agentnb.views.html import asset, stylesheet

# Each cell's latest execution and its widgets. ipywidgets keeps a widget, and all that it has read, until it is closed.
_shown: dict[str, tuple[int, list["Frame"]]] = {}


class Frame(anywidget.AnyWidget):
    _esm = asset("widget.js")
    _css = stylesheet() + stylesheet("widget.css")
    html = traitlets.Unicode().tag(sync=True)
    ticket = traitlets.Unicode().tag(sync=True)

    def show_in(self, cell: str | None, execution: int) -> None:
        """In place of the widgets that the cell showed when it last ran."""
        if cell:
            earlier, frames = _shown.get(cell, (execution, []))
            while frames and earlier != execution:
                frames.pop().close()
            _shown[cell] = (execution, [*frames, self])
        view = {"model_id": self.model_id, "version_major": 2, "version_minor": 1}
        display({"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}, raw=True)
