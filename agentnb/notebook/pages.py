"""Where the page comes from: the front end, else the saved notebook, else the order in which cells ran."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from agentnb.notebook.executions import Execution, Executions
from agentnb.replay.page import NO_PAGE, Cell, Page

MOST_CELLS = 100_000
ORDER = "The page is the order in which cells ran"


class Unreadable(Exception):
    """Why a source has no page to give."""


@dataclass(eq=False)
class Slot:
    """A cell that keeps its place while it is edited and others come and go."""

    cell: Cell
    alias: str | None = None  # the id that the front end gave it, where that is not the file's
    is_saved: bool = False


class Pages:
    """Finds each execution's page. `page_of` changes nothing; `note` then says that the cell has run there."""

    def __init__(self, executions: Executions) -> None:
        self._executions = executions
        self._order: list[Slot] = []  # the cells with magics, as they first ran
        self._file: Sequence[Cell] | None = None
        self._saved: list[Slot] = []  # the file's cells, with what has run since it was saved
        self._since_saved: list[Slot] = []  # the file's agent cells, as they have run since
        self._last: Slot | None = None  # the cell that ran last
        self._last_agent: Slot | None = None
        self._has_had_ids = self._has_had_pages = False

    def name_given(self, execution: Execution | None) -> str | None:
        """Return the notebook's name by the front end, which knows of a renaming before the kernel does."""
        sent = self._executions.sent
        name = sent.get("name") if execution and execution.is_with_page and isinstance(sent, dict) else None
        return Path(name).name if isinstance(name, str) and name.endswith(".ipynb") and name.isprintable() else None

    def page_of(self, execution: Execution, path: Path | None, is_console: bool, reads_on: bool) -> Page:
        """Return the page that a cell runs on. With `reads_on`, one whose place is unknown is taken to be the last."""
        cell = Cell(execution.id, execution.source)
        if execution.is_from_runner:
            return Page([cell], 0, "order", remark=f"{ORDER}.")
        reasons = []
        for source in (self._live, self._colab):
            try:
                if cells := source(execution):
                    return live_page(cells, cell)
            except Unreadable as reason:
                reasons.append(str(reason))
        is_attached = not execution.is_with_page and (self._has_had_pages or (self._has_had_ids and not cell.id))
        try:
            if path and self._load(path) and not (is_attached and not self._find(cell)):
                return self._saved_page(cell, path, reads_on, reasons)
        except Unreadable as reason:
            reasons.append(str(reason))
        if is_attached or is_console or not (cell.id or path):
            return NO_PAGE
        slot = self._in_order(cell)
        cells = [cell if other is slot else other.cell for other in self._order] + ([] if slot else [cell])
        why = f": {', and '.join(reasons)}" if reasons else ""
        return Page(cells, self._order.index(slot) if slot else len(self._order), "order", remark=f"{ORDER}{why}.")

    def note(self, execution: Execution, page: Page | None, is_agent: bool) -> None:
        """Take in an execution. One that ran no magic has no page."""
        cell = Cell(execution.id, execution.source)
        self._has_had_ids |= bool(cell.id)
        self._has_had_pages |= execution.is_with_page
        if slot := self._in_order(cell):
            slot.cell = cell
        elif page and page is not NO_PAGE and not execution.is_from_runner and (is_agent or not execution.magics):
            self._order.append(Slot(cell))
        slot = self._find(cell)
        if not slot and page and page.origin == "saved":
            self._saved.insert(page.index, slot := Slot(cell))
        if slot:
            slot.cell, slot.alias, self._last = Cell(slot.cell.id, cell.source), cell.id, slot
            self._last_agent = slot if is_agent else self._last_agent
            self._since_saved += [slot] if is_agent and slot.is_saved else []

    def _live(self, execution: Execution) -> list[Cell] | None:
        sent = self._executions.sent if execution.is_with_page else None
        return None if sent is None else checked_cells(sent)

    def _colab(self, execution: Execution) -> list[Cell] | None:
        if not (messages := sys.modules.get("google.colab._message")):
            return None
        try:
            return code_cells(messages.blocking_request("get_ipynb", timeout_sec=10)["ipynb"])
        except Exception:
            raise Unreadable("Colab did not send the notebook") from None

    def _load(self, path: Path) -> bool:
        if (cells := read_cells(path)) is not self._file:
            before, self._file, self._since_saved = self._saved, cells, []
            self._saved = [Slot(cell, is_saved=True) for cell in cells]
            self._last, self._last_agent = (self._successor(slot, before) for slot in (self._last, self._last_agent))
        return True

    def _successor(self, slot: Slot | None, before: list[Slot]) -> Slot | None:
        """Return the cell of the newly saved file that this one has become."""
        if not slot:
            return None
        twins = [other for other in before if other.cell.text.digest == slot.cell.text.digest]
        by_id = [other for other in self._saved if slot.cell.id and other.cell.id == slot.cell.id]
        alike = [other for other in self._saved if other.cell.text.digest == slot.cell.text.digest]
        return next(iter(by_id or alike[twins.index(slot) :] or alike[-1:]), None)

    def _find(self, cell: Cell) -> Slot | None:
        """Find a saved cell by id, else by source: among equal sources, the first after the cell that ran last."""
        after = self._saved.index(self._last) + 1 if self._last else 0
        slots, source = [*self._saved[after:], *self._saved[:after]], cell.text.digest
        aliased = [slot for slot in slots if cell.id and slot.alias == cell.id]
        by_id = (slot for slot in slots if cell.id and slot.is_saved and slot.cell.id == cell.id)
        # A cell that has run under another id is another cell, unless the ids follow the cells' positions.
        alike = [slot for slot in [*aliased, *slots] if slot.cell.text.digest == source]
        return next(by_id, None) or next(iter([s for s in alike if not self._is_another(s, cell)] or aliased), None)

    def _is_another(self, slot: Slot, cell: Cell) -> bool:
        """Whether the front end's ids are the file's, and these two differ."""
        has_same_ids = any(other.is_saved and other.alias == other.cell.id for other in self._saved if other.alias)
        is_unsaved_twin = not slot.is_saved and slot is self._last and slot.alias != cell.id
        return bool(cell.id) and (is_unsaved_twin or (has_same_ids and slot.cell.id != cell.id))

    def _saved_page(self, cell: Cell, path: Path, reads_on: bool, reasons: list[str]) -> Page:
        slot, cells = self._find(cell), [other.cell for other in self._saved]
        ran = [self._saved.index(other) for other in self._since_saved]
        latest = [*ran, self._saved.index(slot)] if slot in self._since_saved and slot else ran
        first_runs, last_runs = [*dict.fromkeys(ran)], [*dict.fromkeys(reversed(latest))][::-1]
        if first_runs != sorted(first_runs) and last_runs != sorted(last_runs):
            raise Unreadable(f"{path.name} has them in another order. Save it, if it is right")
        remark = f"The page is {path.name} as last saved" + "".join(f": {reason}" for reason in reasons)
        if slot:
            cells[index := self._saved.index(slot)] = Cell(slot.cell.id, cell.source)
            return Page(cells, index, "saved", is_whole=slot.is_saved, remark=f"{remark}.")
        index = self._saved.index(self._last_agent) + 1 if self._last_agent else len(cells) if reads_on else 0
        cells.insert(index, cell)
        return Page(cells, index, "saved", is_guessed=not self._last_agent, remark=f"{remark}, which lacks this cell.")

    def _in_order(self, cell: Cell) -> Slot | None:
        return next((slot for slot in self._order if cell.id and slot.cell.id == cell.id), None)


def checked_cells(sent: Any) -> list[Cell]:
    """Return the cells of a page that came from the front end, which is input like any other."""
    cells = sent.get("cells") if isinstance(sent, dict) else None
    if isinstance(cells, list) and len(cells) <= MOST_CELLS:
        is_sound = all(isinstance(cell, list) and [*map(type, cell)] == [str, str] for cell in cells)
        if is_sound and len({cell_id for cell_id, _ in cells}) == len(cells):
            return [*map(Cell._make, cells)]
    raise Unreadable("the front end's page cannot be read")


def live_page(cells: list[Cell], running: Cell) -> Page:
    index = next((index for index, cell in enumerate(cells) if cell.id == running.id), None)
    if index is None:
        raise Unreadable("the front end's page lacks this cell")
    return Page([*cells[:index], running, *cells[index + 1 :]], index, "live", is_whole=True)


def read_cells(path: Path) -> Sequence[Cell]:
    """Return the code cells of a saved notebook. It is the same list for as long as the file is unchanged."""
    try:
        status = path.stat()
        return _parsed(path, status.st_ino, status.st_size, status.st_mtime_ns)
    except FileNotFoundError:
        raise Unreadable(f"there is no {path.name}") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unreadable(f"{path.name} cannot be read as a notebook") from None


def cells_saved_at(path: Path) -> Sequence[Cell]:
    try:
        return read_cells(path)
    except Unreadable:
        return ()


@lru_cache(maxsize=4)
def _parsed(path: Path, *stamp: int) -> list[Cell]:
    return code_cells(json.loads(path.read_bytes()))


def code_cells(notebook: Any) -> list[Cell]:
    """Return a notebook's code cells. If a merge has left two with one id, the first keeps it, as in nbformat."""
    cells, taken = [], set()
    for cell in (cell for cell in notebook["cells"] if cell["cell_type"] == "code"):
        cell_id = cell.get("id") or cell.get("metadata", {}).get("id")  # Colab keeps it in the metadata
        cell_id = cell_id if isinstance(cell_id, str) and cell_id not in taken else None
        taken.add(cell_id)
        cells.append(Cell(cell_id, "".join(cell["source"])))
    return cells
