"""Where the notebook is, as far as the kernel can tell."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell


@dataclass(frozen=True)
class Place:
    folder: Path
    notebook: Path | None

    @classmethod
    def of(cls, shell: InteractiveShell) -> "Place":
        # A kernel starts in its notebook's folder, wherever `%cd` takes it later.
        folder = Path(shell.starting_dir if hasattr(shell, "kernel") else os.getcwd()).resolve()
        given = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME", "")
        if not given.endswith(".ipynb"):
            return cls(folder, None)
        path = Path(given)
        folder = path.parent.resolve() if path.is_absolute() and path.parent.is_dir() else folder
        return cls(folder, folder / path.name)


def saved_cell_ids(notebook: Path | None) -> set[str]:
    try:
        return (
            {cell["id"] for cell in json.loads(notebook.read_bytes())["cells"] if "id" in cell} if notebook else set()
        )
    except (OSError, ValueError, KeyError, TypeError):  # not saved yet, or being saved
        return set()
