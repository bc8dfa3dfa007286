"""Where a call stands on the page, and the four things that it may do there."""

from collections.abc import Callable
from typing import NamedTuple

from agentnb.replay.entries import Match
from agentnb.replay.page import Page
from agentnb.replay.reading import PageReader
from agentnb.replay.records import Answer, Entry
from agentnb.replay.rule import Verdict
from agentnb.store.sessions import Point


class Place(NamedTuple):
    """All that decides what a call does: its page, its session's start there, and what its cell did last time."""

    page: Page
    above: PageReader
    session: str
    start: Point  # of new work
    foreign_end: Point | None  # the session's end, if this cell is the last and turns came from no page
    answer: Answer | None  # its cell's last
    last: Entry | None  # its own last, from this start or another
    is_repeat: bool  # it is run again straight after itself
    is_built_on: Callable[[Entry], bool]


class Replay(NamedTuple):
    match: Match


class Resume(NamedTuple):
    match: Match


class Repeat(NamedTuple):
    entry: Entry


class Perform(NamedTuple):
    begin: Point
    verdict: Verdict | None  # on the entry that came closest


Plan = Replay | Resume | Repeat | Perform
