import re
from html.parser import HTMLParser

from agentnb.notebook.widgets.context import ContextEditor
from agentnb.notebook.widgets.timeline import Timeline
from agentnb.notebook.widgets.tree import Tree
from agentnb.views.diff import diff_view
from tests.views.helpers import PNG, click, write_attacks

URL = "http://127.0.0.1:9"  # never contacted: these tests only parse


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        assert tag not in ("script", "svg", "iframe", "object", "link")
        assert not any(name.startswith("on") for name in attributes)
        assert attributes.get("src") in (None, f"data:image/png;base64,{PNG}")
        assert attributes.get("href", "http:").startswith(("http:", "#"))
        assert attributes.get("data-operation") != "approve"

    def handle_data(self, data):
        assert self.cdata_elem != "style" or URL not in data


def test_no_field_reaches_a_page_or_a_terminal_as_anything_but_text(log, session, notebook, tmp_path):
    write_attacks(session, URL)
    branches = [("main", session._head), ("b", session.fork(0, "b")._head)]
    views = [shown._repr_mimebundle_() for shown in (*session.runs, session, session[:])]
    views += [diff_view(notebook.store, *branches), {"text/html": log.export(tmp_path / "x.html").path.read_text()}]
    timeline, editor = Timeline(notebook, "main"), ContextEditor(notebook, "main")
    for tab in timeline.TABS:
        click(timeline, "turn_to", tab)
        for position in range(len(session)):
            click(timeline, "seek", position)
            views.append({"text/html": timeline.frame.html})
    click(editor, "open_editor", 0)
    views += [{"text/html": panel.html(True)} for panel in (editor, Tree(notebook, "main"))]
    for view in views:
        assert "&lt;script&gt;" in view["text/html"]
        Inspector().feed(view["text/html"])
        assert not re.search("[\x1b\x07\x9b\u202e\ud800]", "".join(view.values()))
