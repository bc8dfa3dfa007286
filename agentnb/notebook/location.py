"""Where the notebook is, as far as the kernel can tell."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

from agentnb.errors import UsageError


@dataclass(frozen=True)
class Location:
    folder: Path
    name: str | None  # of the notebook's file
    is_console: bool = False  # the server started the kernel for something other than a notebook

    @classmethod
    def of(cls, shell: InteractiveShell) -> "Location":
        # A kernel starts in its notebook's folder, wherever `%cd` takes it later.
        folder = Path(shell.starting_dir if hasattr(shell, "kernel") else os.getcwd()).resolve()
        given = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME", "")
        if not given.endswith(".ipynb"):
            return cls(folder, None, is_console=Path(given).name.lower().startswith("console"))
        path = Path(given)
        return cls(path.parent.resolve() if path.is_absolute() and path.parent.is_dir() else folder, path.name)

    def current_folder(self) -> Path:
        """Return the folder, or where it went if it has been renamed: the kernel's working folder goes with it."""
        if self.folder.is_dir():
            return self.folder
        with suppress(OSError):
            for folder in (Path.cwd(), *Path.cwd().parents):
                if (folder / (self.name or ".agentnb")).exists():
                    return folder
        raise UsageError(
            f"The notebook's folder, {self.folder}, has been moved. Restart the kernel from its new place."
        )
