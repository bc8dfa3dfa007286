"""Which recorded line is this notebook's. Names change and come back; the ids of its cells tell."""

import re
from dataclasses import replace

from agentnb.api.lines.line import Line, all_lines
from agentnb.notebook.place import Place, saved_cell_ids
from agentnb.store.sessions import new_id
from agentnb.store.store import Store

UNTITLED = re.compile(r"Untitled\d*")


def agent_cell_ids(line: Line) -> set[str]:
    cells = [*(entry.cell for entries in line.known.values() for entry in entries), *line.switches]
    return {cell.rpartition("#")[0] for cell in cells}


def line_of(store: Store, place: Place, chosen_name: str | None, seen: set[str]) -> tuple[Line, str | None]:
    """The line, and a remark if the notebook has been renamed or duplicated. `seen` is the cells run so far."""
    lines = [line for line in all_lines(store) if "home" in line.about and not line.about.get("batch")]
    if chosen_name or not place.notebook:
        home = chosen_name or "default"
        return next((line for line in lines if line.about["home"] == home), None) or new_line(store, home=home), None

    notebook, stem = str(place.notebook), place.notebook.stem
    ids = seen | saved_cell_ids(place.notebook)
    # By its name alone if the folder has moved, and the log with it.
    namesakes = [line for line in lines if same_notebook(line.about.get("notebook"), place)]
    kin = [line for line in lines if agent_cell_ids(line) & ids and "notebook" in line.about]
    for line in namesakes:
        if line in kin or (not kin and (not UNTITLED.fullmatch(stem) or ids & set(line.about.get("seen", ())))):
            return line, None
    homes = {line.about["home"] for line in lines}
    taken = homes | (store.sessions.names().keys() if kin or UNTITLED.fullmatch(stem) else set())
    home = next(name for n in range(1, len(taken) + 2) if (name := f"{stem}-{n}" if n > 1 else stem) not in taken)
    if not kin:
        return new_line(store, home=home, notebook=notebook, seen=sorted(seen)), None

    gone = [line for line in kin if not still_there(line, place)]
    if gone:
        gone[0].record(about={"notebook": notebook})
        return gone[0], "The notebook has been renamed, and keeps its session."
    original = max(kin, key=lambda line: len(agent_cell_ids(line) & ids))
    return duplicate(original, home, notebook), f"This notebook is a copy, so it forks {original.about['home']}."


def same_notebook(recorded: str | None, place: Place) -> bool:
    assert place.notebook
    path = type(place.notebook)(recorded or "")
    return path == place.notebook or (path.name == place.notebook.name and not path.exists())


def still_there(line: Line, place: Place) -> bool:
    path = type(place.folder)(line.about["notebook"])
    return any(saved_cell_ids(candidate) & agent_cell_ids(line) for candidate in (path, place.folder / path.name))


def new_line(store: Store, **about: object) -> Line:
    line = Line(store, new_id("line"))
    line.record(about=about)
    return line


def duplicate(original: Line, home: str, notebook: str) -> Line:
    old = original.about["home"]

    def renamed(name: str | None) -> str | None:
        return home if name == old else name

    with original.store.db.held():
        line = new_line(original.store, home=home, notebook=notebook)
        line.stand_at(home, original.head(old))
        entries = [
            replace(e, name=renamed(e.name) or home, source=renamed(e.source)) for e in original.entries.values()
        ]
        line.record(put=[vars(entry) for entry in entries], switches=original.switches, current=original.current)
    return line
