"""Lists what a shared folder gives, and what it leaves out."""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from agentnb.sharing.locations import is_in_log, is_log, is_vault_secret


def contents(root: Path, is_skipped: Callable[[Path], bool]) -> Iterator[tuple[Path, str | None]]:
    """Yield each file under `root` with None, and each thing that is left out with a word for what it is."""

    def walk(folder: Path, entered: tuple[Path, ...]) -> Iterator[tuple[Path, str | None]]:
        for path in itertools.filterfalse(is_skipped, sorted(folder.iterdir())):
            reason = _why_left_out(path, root)
            if reason or not path.is_dir():
                yield path, reason
            elif (real := path.resolve()) in entered:
                yield path, "circular link"
            else:
                yield from walk(path, (*entered, real))

    return walk(root, (root,))


def _why_left_out(path: Path, root: Path) -> str | None:
    if path.name.startswith("."):
        return "dot-file"
    if path.name == "__pycache__":  # it changes whenever a module is imported
        return "cache"
    if is_log(path):
        return "log file"
    if not os.path.exists(path):
        return "broken link"
    real = path
    if path.is_symlink() or os.name == "nt":  # a junction is not a symlink
        real = path.resolve()
        if not real.is_relative_to(root):
            return "outside link"
        if any(part.startswith(".") for part in real.relative_to(root).parts):
            return "dot-file"
        if is_in_log(real, root):
            return "log file"
    if is_vault_secret(real):
        return "vault secret"
    if not (path.is_file() or path.is_dir()):
        return "special file"
    return None if os.access(path, os.R_OK) else "unreadable file"
