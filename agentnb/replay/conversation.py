"""One notebook in one kernel: it reads the page afresh for each cell that runs."""

from dataclasses import replace

from agentnb.messages import Json
from agentnb.replay.memo import Notebook, memo_of
from agentnb.replay.names import SessionNames
from agentnb.replay.page import NO_PAGE, Cell, Page
from agentnb.replay.reading import RUNNER, PageReader
from agentnb.replay.records import Answer, Answered
from agentnb.replay.running_cell import RunningCell
from agentnb.store.sessions import new_id
from agentnb.store.store import Store


class Conversation:
    def __init__(self, store: Store, notebook_id: str, preferred: list[Notebook]) -> None:
        self._memo, self._id = memo_of(store), notebook_id
        self._names = SessionNames(self._memo, notebook_id)
        self._learned: Json = {}  # what a runner has found out about its notebook
        self.cell = RunningCell(NO_PAGE, PageReader(self._memo, self._notebook, None, preferred), self._names)
        self._plain: set[str] = set()  # the sources that have run and never made a call
        tips = {name: self._memo.entries.get(id) for name, id in self._notebook.tips.items() if notebook_id != RUNNER}
        self._earlier_ends = {name: entry.end for name, entry in tips.items() if entry}  # of the last kernel

    @property
    def _notebook(self) -> Notebook:
        notebook = self._memo.notebooks[self._id]
        return replace(notebook, **self._learned) if self._learned else notebook

    def is_lost(self) -> bool:
        """Whether the log no longer knows the notebook, as when it has been replaced by a new one."""
        return self._id not in self._memo.refresh().notebooks

    def turn_to(self, page: Page, configured: str | None) -> None:
        """Begin an execution of the page's running cell."""
        if self._id == RUNNER:
            self._learned |= self._names.learned_from(page.running, self.cell.above)
        # Where the front end's ids are not the file's, only the file tells which cell has become plain code.
        for cell in page.cells if page.origin == "saved" and self._plain else ():
            if cell.text.digest in self._plain and cell.text.digest not in self._memo.by_source:
                self.note_idle(cell)
        self.cell = RunningCell(page, self._above(page, configured), self._names, self.cell.last_call)

    def aside(self, configured: str | None) -> RunningCell:
        """Make a cell for a call from no page, such as a thread's. The running cell stays as it is."""
        return RunningCell(NO_PAGE, self._above(NO_PAGE, configured), self._names)

    def _above(self, page: Page, configured: str | None) -> PageReader:
        """Read the page as far as its running cell."""
        if page is not NO_PAGE and self._id != RUNNER:
            reader = PageReader(self._memo, self._notebook, configured)
            reader.earlier_ends = self._earlier_ends if page.origin == "order" else {}
            return reader.read(page, range(page.index))
        reader = self.cell.below().without_forgotten()  # a runner's page only grows, so it reads on
        reader.notebook, reader.configured = self._notebook, configured
        return reader

    def note_idle(self, cell: Cell) -> None:
        """Record that a cell ran and made no call, if it would otherwise be taken for an agent cell."""
        memo, source = self._memo, cell.text.digest
        answers = [*memo.answers_to_cell(cell.id), *memo.answers_to_source(source)]
        last = next((answer for answer in answers if answer.notebook == self._id), None)
        self._plain |= set() if source in memo.by_source else {source}
        is_same = last and last.source == source
        if (last and last.calls and (is_same or not last.has_magics)) or (cell.text.sessions and not is_same):
            cell_id = last.cell if last and is_same and cell.id not in memo.by_cell else cell.id
            memo.add(Answered(Answer(new_id("answer"), self._id, cell_id, source, False)))
