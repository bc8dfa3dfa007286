"""Finds a typed path on disk, and tells what must stay where it is."""

import os
import re
import unicodedata
from pathlib import Path

from agentnb.errors import UsageError

LOG_COMPANION = re.compile(r"\.(blobs|claims|holder|lock|new|new\.wal|queue|tail|wal)$")


def composed(text: str) -> str:
    """Compose accents, as keyboards and models type them. Files from macOS often have them as separate characters."""
    return unicodedata.normalize("NFC", text)


def find(typed: str, folder: Path) -> Path | None:
    """Return what `typed` names, whichever way its accents are encoded."""
    path = folder
    typed = os.path.expanduser(typed) if typed.startswith("~/") else typed
    for part in Path(os.path.normpath(typed)).parts:
        if not os.path.lexists(path / part) and not part.isascii() and os.access(path, os.R_OK) and path.is_dir():
            part = next((name for name in os.listdir(path) if composed(name) == composed(part)), part)
        path /= part
        if not os.path.lexists(path):
            return None
    return path if os.path.exists(path) else None


def workspace_name(path: Path, folder: Path) -> str:
    """Return where the copy of `path` goes. Raises `UsageError` if the path, or a link on the way, leaves `folder`."""
    plain, real = Path(os.path.normpath(path)), path.resolve()
    if not real.is_relative_to(folder):
        raise UsageError(
            f"Cannot share {os.path.relpath(path, folder) if path.is_relative_to(folder) else path}: "
            f"it leads to {real}, outside {folder}. Copy it into that folder, or share it as a variable."
        )
    return composed((plain if plain.is_relative_to(folder) else real).relative_to(folder).as_posix())


def is_log(path: Path) -> bool:
    """Whether it is an agentnb log, or kept beside one. Told by names: closing the file would drop DuckDB's lock."""
    return any(map(_is_database, {str(path), LOG_COMPANION.sub("", str(path))}))


def _is_database(database: str) -> bool:
    # Other databases have a ".wal" too, and many files have a ".lock".
    telling = (".blobs", ".claims", ".queue", *([".lock"] if database.endswith(".duckdb") else []))
    return os.path.isfile(database) and any(os.path.lexists(database + suffix) for suffix in telling)


def is_in_log(real: Path, folder: Path) -> bool:
    return any(is_log(path) for path in (real, *real.parents) if path.is_relative_to(folder))


def is_vault_secret(real: Path) -> bool:
    """Whether it is one of the files in which the vault keeps secrets where there is no keyring.

    Not every system hides that folder.
    """
    return real.suffix == ".secret" and real.parts[-3:-1] == ("agentnb", "vault")
