"""The files, folders and environment variables that tools read, as named parts with a digest each."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path

from agentnb.replay.reach import ABSENT
from agentnb.sharing import file_fingerprint
from agentnb.sharing.folders import contents
from agentnb.sharing.libraries import in_installation
from agentnb.sharing.locations import is_log
from agentnb.sharing.mentions import FILE_SUFFIX
from agentnb.support.digests import digest

KINDS = ("file:", "folder:", "pattern:", "listing:")
MOST_FILES = 1000  # of a folder or a pattern
MOST_BYTES = 1_000_000_000
UNREADABLE = "unreadable"
QUOTED = re.compile(r"'([^'\n]{1,1000})'|\"([^\"\n]{1,1000})\"")
LIKE_A_PATH = re.compile(r"[\w./~*-]+" + FILE_SUFFIX.removeprefix("(?i)"), re.IGNORECASE)
SYSTEM = ("/dev/", "/proc/", "/sys/")


def part_for(kind: str, given: str, log: str) -> str | None:
    """Name the part for a path, relative to the working folder if it lies there. None for what never counts."""
    path = Path(os.path.abspath(given))
    is_ours = str(path).startswith(log) or any(map(is_log, (path, path.parent)))
    if is_ours or str(path).startswith(SYSTEM) or "__pycache__" in path.parts or in_installation(str(path)):
        return None
    return f"{kind}:{(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()}"


def parts_named(text: str, log: str, if_missing: bool, with_folders: bool) -> Iterator[str]:
    """Yield the parts for the paths that a string is, or quotes as SQL does. A library may read them unseen."""
    for name in [text, *(single or double for single, double in QUOTED.findall(text))]:
        name = os.path.expanduser(name.rpartition(":///")[2]) if len(name) < 4096 and name.isprintable() else ""
        name = os.path.dirname(name.partition("**")[0]) if "**" in name else name
        is_missing = if_missing and "*" not in name and LIKE_A_PATH.fullmatch(name) and not os.path.lexists(name)
        if is_missing or os.path.isfile(name):
            kind = "file"
        elif not with_folders:
            continue
        elif os.path.isdir(name):
            # "/" and "." are seldom paths, and the folders around the notebook change whenever it runs.
            if any(Path(inner).is_relative_to(os.path.abspath(name)) for inner in (os.getcwd(), log)):
                continue
            kind = "folder"
        elif 0 < name.count("*") <= 3 and LIKE_A_PATH.fullmatch(name):
            kind = "pattern"
        else:
            continue
        yield from filter(None, [part_for(kind, name, log)])


def digest_of(part: str) -> str:
    kind, _, name = part.partition(":")
    path = Path(name)
    if kind == "environment":
        return digest(os.environ[name]) if name in os.environ else ABSENT
    if kind != "pattern" and not os.path.exists(path):
        return ABSENT
    with suppress(OSError, ValueError):
        if kind == "file":
            return (file_fingerprint(path) or UNREADABLE)[:20]
        if kind == "listing":
            return digest(sorted(entry.name for entry in path.iterdir() if not is_noise(entry)))
        if kind == "pattern":
            found: Iterator[Path] = map(Path, glob.iglob(name))
        else:
            found = (file for file, why_not in contents(path, is_noise) if not why_not)
        files = sorted(islice(filterfalse(is_noise, found), MOST_FILES + 1))
        if len(files) <= MOST_FILES and sum(file.stat().st_size for file in files) <= MOST_BYTES:
            return digest([(file.as_posix(), file_fingerprint(file)) for file in files])
    return UNREADABLE


def stamp_of(part: str) -> object:
    """Return what nearly always changes with a part's content, and costs far less to look at."""
    kind, _, name = part.partition(":")
    if kind == "file":
        paths = [name, f"{name}.wal", f"{name}-wal"]
    elif kind == "pattern":
        paths = glob.glob(name)
    else:
        paths = [f"{top}/{file}" for top, _, files in os.walk(name) for file in files]
    stamps = []
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            stamps.append((path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return stamps


def is_noise(path: Path) -> bool:
    """Whether it does not count in a folder. Notebooks, logs and caches change by being run."""
    return path.name.startswith((".", "__pycache__")) or path.suffix == ".ipynb" or is_log(path)
