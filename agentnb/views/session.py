"""A session at a glance."""

from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.words import plural
from agentnb.views.html import Bundle, bundle, render
from agentnb.views.text import Space
from agentnb.views.window import Window


def session_view(store: Store, head: Point, name: str | None) -> Bundle:
    window = Window.last(store, head, 40)
    html = render("timeline", title=name or head.session_id, window=window, space=Space(), panel=None)
    return bundle(plain_timeline(name or head.session_id, window), html)


def plain_timeline(name: str, window: Window) -> str:
    heading = " · ".join([f"Session {name}: {plural(window.head.length, 'event')}", *window.labels])
    earlier = [f"   … {plural(window.start, 'earlier event')}: see session[:{window.start}]"] if window.start else []
    return "\n".join([heading, *earlier, *map(str, window.lines)])
