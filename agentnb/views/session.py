"""A session at a glance."""

from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.views.html import Bundle, bundle, render
from agentnb.views.stretch import Stretch
from agentnb.views.text import Room
from agentnb.words import plural


def session_view(store: Store, head: Point, name: str | None) -> Bundle:
    stretch = Stretch.last(store, head, 40)
    html = render("timeline", title=name or head.session_id, stretch=stretch, room=Room(), panel=None)
    return bundle(plain_timeline(name or head.session_id, stretch), html)


def plain_timeline(name: str, stretch: Stretch) -> str:
    heading = " · ".join([f"Session {name}: {plural(stretch.head.length, 'event')}", *stretch.labels])
    return "\n".join([heading, *["   …"] * bool(stretch.start), *map(str, stretch.lines)])
