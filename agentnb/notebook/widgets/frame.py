"""The one widget that every panel draws in."""

import re

import anywidget
import traitlets
from IPython.display import display

from agentnb.views.html import asset, stylesheet

IMPORT = re.compile(r'^import .* from "\./(.+)";$', re.MULTILINE)


def script() -> str:
    """Join the front end's modules into one, since a widget's script has no address to import them from."""
    return IMPORT.sub(lambda found: asset(found[1]), asset("widget.js"))


class Frame(anywidget.AnyWidget):
    _esm = script()
    _css = stylesheet() + stylesheet("widget.css")
    html = traitlets.Unicode().tag(sync=True)
    ticket = traitlets.Unicode().tag(sync=True)
    saved_class = traitlets.Unicode().tag(sync=True)  # of the saved view that it takes the place of

    def show(self) -> None:
        view = {"model_id": self.model_id, "version_major": 2, "version_minor": 1}
        display({"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}, raw=True)
