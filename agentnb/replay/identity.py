"""Works out which of the log's notebooks this one is. File names change and come back, so its cells tell."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agentnb.replay.memo import Memo, Notebook
from agentnb.replay.names import uses_own_name
from agentnb.replay.page import Cell
from agentnb.replay.records import Base, NewNotebook, Renamed
from agentnb.store.sessions import new_id

NAMELESS = "nameless"  # the id of every notebook whose kernel is not told its name, and of a terminal
UNTITLED = re.compile(r"Untitled\d*")


def anonymous(memo: Memo, notebook_id: str) -> str:
    """Record a notebook that has no path, if it is new, and return its id."""
    if notebook_id not in memo.notebooks:
        memo.add(NewNotebook(notebook_id, "default"))
    return notebook_id


def named_by_parent(memo: Memo) -> list[Notebook]:
    """List the notebooks that a runner's command line names. Among those that begin alike, they replay first."""
    import psutil

    named = [notebook for notebook in memo.notebooks.values() if notebook.path]
    with suppress(psutil.Error):
        words = [Path(word).name for word in psutil.Process(os.getppid()).cmdline()] if named[1:] else []
        return [notebook for word in words for notebook in named if Path(str(notebook.path)).name == word]
    return []


def identify(
    memo: Memo, path: Path, cells: Sequence[Cell], saved: Callable[[Path], Sequence[Cell]]
) -> tuple[str, list[str]]:
    """Return the id of the notebook that has these cells, and a notice if it has been renamed or copied."""
    notebooks = [notebook for notebook in reversed(memo.notebooks.values()) if notebook.path]
    related = related_notebooks(memo, cells)
    is_untitled = UNTITLED.fullmatch(path.stem)
    for notebook in notebooks:
        # By its name alone if the folder has moved, and the log with it.
        then = Path(str(notebook.path))
        is_namesake = then == path or (then.name == path.name and not then.exists())
        answers = (answer for cell in cells for answer in memo.answers_to_source(cell.text.digest))
        is_alike = not is_untitled and any(answer.notebook == notebook.id for answer in answers)
        may_be_another = related or (is_untitled and memo.history[notebook.id])
        if is_namesake and (notebook.id in related or is_alike or not may_be_another):
            return notebook.id, []
    original = next((notebook for id in related for notebook in notebooks if notebook.id == id), None)
    for notebook in (notebook for notebook in notebooks if notebook.id in related):
        places = (Path(str(notebook.path)), path.with_name(Path(str(notebook.path)).name))
        if not any(notebook.id in related_notebooks(memo, saved(place)) for place in places):
            memo.add(Renamed(notebook.id, str(path)))
            return notebook.id, ["The notebook has been renamed, and keeps its session."]

    taken = {notebook.home for notebook in notebooks}
    taken |= memo.store.sessions.names().keys() if related or is_untitled else set()
    names = itertools.chain([path.stem], (f"{path.stem}-{n}" for n in itertools.count(2)))
    made = NewNotebook(new_id("notebook"), next(name for name in names if name not in taken), str(path))
    if not original:
        memo.add(made)
        return made.id, []
    aliases = [*original.aliases, *([original.home] if uses_own_name(memo, original, original.home) else [])]
    bases = [
        Base(made.id, made.home if name == original.home else name, base, name in original.homes)
        for name, base in original.bases.items()
    ]
    memo.add(replace(made, lineage=[*original.lineage, original.id], aliases=aliases), *bases)
    return made.id, [f"This notebook is a copy, so it forks {original.home}."]


def related_notebooks(memo: Memo, cells: Sequence[Cell]) -> list[str]:
    """List the named notebooks that have answered any of these cells, those with the most first."""
    shared = Counter(notebook for cell in cells for notebook in answered_by(memo, cell))
    return [id for id, _ in shared.most_common() if id in memo.notebooks and memo.notebooks[id].path]


def answered_by(memo: Memo, cell: Cell) -> set[str]:
    """Find the notebooks that have had this cell. An id alone does not tell, since some tools number cells from 0."""
    answers = memo.answers_to_cell(cell.id) if cell.id else memo.answers_to_source(cell.text.digest)
    return {answer.notebook for answer in answers if answer.source in ("", cell.text.digest) and answer.calls}
