"""Keeping a path inside its folder, and writing a file whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from agentnb.errors import UsageError


def leads_outside(name: str) -> bool:
    """Tell from its text whether a path may lead out of the folder that it starts in."""
    path = PurePosixPath(name)
    return path.is_absolute() or ".." in path.parts


@contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Give a draft to write, in a folder of its own, and then move it to `path`. A failure never leaves half a file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".agentnb-") as folder:
            yield (draft := Path(folder, path.name))
            draft.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from None
