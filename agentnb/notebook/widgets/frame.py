"""The one widget that every panel draws in."""

import anywidget
import traitlets
from IPython.display import display

from agentnb.views.html import asset, stylesheet


class Frame(anywidget.AnyWidget):
    _esm = asset("widget.js")
    _css = stylesheet() + stylesheet("widget.css")
    html = traitlets.Unicode().tag(sync=True)
    ticket = traitlets.Unicode().tag(sync=True)
    saved_class = traitlets.Unicode().tag(sync=True)  # of the saved view that it takes the place of

    def show(self) -> None:
        view = {"model_id": self.model_id, "version_major": 2, "version_minor": 1}
        display({"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}, raw=True)
