"""What the magics of one kernel share: the log, the notebook's line, and the session that they are in."""

import os
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from agentnb import events as ev
from agentnb.api.commands import Command
from agentnb.api.lines.batch import BatchLine
from agentnb.api.lines.line import Line, Played
from agentnb.api.lines.record import Entry
from agentnb.api.log import DEFAULT_PATH, Log
from agentnb.api.session import Session
from agentnb.harness.run import Run
from agentnb.notebook import identity
from agentnb.store.sessions import Point, check_name
from agentnb.store.store import Store
from agentnb.views.words import dollars
from agentnb.words import plural

if TYPE_CHECKING:
    from agentnb.notebook.magics import AgentMagics


class Notebook:
    def __init__(self, magics: "AgentMagics") -> None:
        assert magics.shell
        self.settings = magics
        self.shell = magics.shell
        self.cells = magics.cells
        self.folder = magics.place.folder
        self.variables: Mapping[str, Any] = self.shell.user_ns
        self.last_played: Entry | None = None
        self._last_played_in: dict[str, Entry] = {}
        self._remarks: list[str] = []
        self._greeted = False
        self._switch: str | None = None

    @cached_property
    def log(self) -> Log:
        given = self.settings.log
        if isinstance(given, Log):
            return given
        return Log(given if "://" in str(given) else self.folder / os.path.expanduser(given or DEFAULT_PATH))

    @property
    def store(self) -> Store:
        return self.log._store

    @cached_property
    def line(self) -> Line:
        place = self.settings.place
        chosen = self.settings.session or os.environ.get("AGENTNB_SESSION")
        if chosen:
            check_name(chosen)
        if self.cells.is_batch:
            return BatchLine(self.store, chosen or (place.notebook.stem if place.notebook else "default"), bool(chosen))
        line, remark = identity.line_of(self.store, place, chosen, self.cells.seen)
        self._remarks += [remark] if remark else []
        self._switch = line.current
        return line

    @contextmanager
    def seeing(self, local_variables: dict[str, Any]) -> Iterator[Self]:
        """For a magic that is inside a function."""
        outer, self.variables = self.variables, ChainMap(local_variables, self.shell.user_ns)
        try:
            yield self
        finally:
            self.variables = outer

    @property
    def has_lost_its_line(self) -> bool:
        return "line" in vars(self) and not self.line.is_on_record()

    # Which session

    @property
    def name(self) -> str:
        """The session that a new cell joins."""
        return self._name_chosen_by(self._switch if self.line else None)

    def _name_chosen_by(self, switch: str | None) -> str:
        return self.line.switches[switch] if switch else self.line.home

    @property
    def session(self) -> Session:
        """The current session, to look at."""
        return self.session_called(self.name)

    def session_called(self, name: str) -> Session:
        name = self.line.own_name(name)
        if isinstance(self.line, BatchLine) and name in self.line.heads:
            return self.line.view_of(name)
        return self.log.session(name) if name == self.name else self.log[name]

    def read_point(self, name: str | None = None) -> Point:
        """The end of the agent cell that this kernel last ran or replayed, so that Run All never reads the future."""
        played = self._last_played_in.get(self.line.own_name(name)) if name else self.last_played
        if played and self.store.sessions.exists(played.end.session_id):
            return played.end
        return self.session_called(name or self.name)._head

    def switch_to(self, name: str, cell: str) -> None:
        """Later cells join `name`, after a restart too."""
        self.line.switch(cell, self.line.own_name(name))
        self._switch, self._greeted = cell, True

    def place_of(self, cell: str, chosen: str | None) -> tuple[str, str | None]:
        """The session that a cell writes to, and the cell that chose it. A cell stays with the one it first had."""
        self.line.refresh()
        if chosen:
            return self.line.own_name(check_name(chosen)), ""
        via = self.line.vias.get(cell, self._switch)
        return self._name_chosen_by(via), via

    # Writing

    def play(self, command: Command, cell: str, session: str | None = None, advance: bool = False) -> Played:
        name, via = self.place_of(cell, session)
        if session and not command.is_prompt:
            self.session_called(session)  # only a prompt makes a session
        if not self._greeted and not isinstance(self.line, BatchLine) and (length := self.line.head(name).length):
            self._remarks.append(f"Continuing the session {name}, which has {plural(length, 'event')}.")
        self._greeted = True
        advance = advance and self.last_played is not None and self.last_played.cell == cell
        return self.play_on(name, name, command, cell, via, advance)

    def play_on(
        self, name: str, source: str | None, command: Command, cell: str, via: str | None, advance: bool = False
    ) -> Played:
        try:
            played = self.line.play(cell, name, command, source, via, advance)
        except BaseException:
            if entry := self.line.entries.get((cell, name)):
                self.last_played = self._last_played_in[name] = entry
            raise
        self.last_played = self._last_played_in[name] = played.entry
        if played.cut:
            self._remarks.append(self._about_cut(played.cut))
        return played

    def end_cell(self, cell_id: str, magics: int) -> str | None:
        cut = self.line.drop_unreached(cell_id, magics)
        return f"This cell ran fewer magics than before. {self._about_cut(cut)}" if cut else None

    def take_remarks(self) -> list[str]:
        """What the next view should say first."""
        remarks, self._remarks = self._remarks, []
        return remarks

    def _about_cut(self, cut: Sequence[Entry]) -> str:
        events = [event for entry in cut for event in self.store.read(entry.end, entry.first)]
        costs = [Run(self.store, own).total_cost for own in by_run(events)]
        cost = None if None in costs else sum(filter(None, costs))
        labels = [f"“{' '.join(entry.label.split())[:60]}”" for entry in cut[:8]] + ["…"] * (len(cut) > 8)
        verb = "counts" if len(cut) == 1 else "count"
        return f"{plural(len(cut), 'later cell')} no longer {verb} (cost: {dollars(cost)}): {', '.join(labels)}."


def by_run(events: Sequence[ev.Event]) -> list[list[ev.Event]]:
    """The runs that start among `events`."""
    runs: dict[str | None, list[ev.Event]] = {event.run_id: [] for event in events if event.kind == "run_started"}
    for event in events:
        runs.get(event.run_id, []).append(event)
    return list(runs.values())
