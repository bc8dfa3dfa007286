"""A notebook's code cells as they stand, and what can be told from their text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from agentnb.digests import digest, normalized, text_digest

WRITING = "ask|step|resume|retry|approve|deny|new|use|fork|rewind|slice|drop|pin|edit|compact|undo|replay"
MAGIC = re.compile(
    rf"^[ \t]*%%agent\b(?![ \t]+sql\b)(.*)|^(?:[^#%\n]*[=:])?[ \t]*%agent[ \t]+((?:{WRITING})\b.*)", re.MULTILINE
)
SESSION = re.compile(r"""(?<!\S)(?:-s|--session)[ =]+(?:"([^"]*)"|'([^']*)'|(\S+))""")


class Text(NamedTuple):
    digest: str
    sessions: tuple[str | None, ...]  # the -s of each magic in it that writes
    gist: str  # its first prompt or command


@lru_cache(maxsize=8192)
def text_of(source: str) -> Text:
    magics = list(MAGIC.finditer(source)) if "%agent" in source else []
    chosen = (SESSION.search(magic[1] or magic[2] or "") for magic in magics)
    words = magics and (magics[0][2] or source[magics[0].end() :].strip() or magics[0][1])
    gist = (words or source).strip().removeprefix("ask ")[:200]
    return Text(digest(normalized(source)), tuple(found and found[found.lastindex or 0] for found in chosen), gist)


def has_prompt(source: str, text: str) -> bool:
    """Whether a magic in the source has the prompt with this digest, after any options."""
    for magic in MAGIC.finditer(source):
        words = (magic[2] or "").split(" ")
        after_options = (
            " ".join(words[n:]) for n in range(1, len(words)) if n == 1 or "-" in {w[:1] for w in words[n - 2 : n]}
        )
        if text in map(text_digest, [source[magic.end() :], *after_options]):
            return True
    return False


def has_command(source: str, label: str) -> bool:
    """Whether the source has the command, of which a label may be only the beginning."""
    words = " ".join(label.removesuffix("step 1").split()) or "step"
    return f"agent {words}{' ' if len(label) < 200 else ''}" in " ".join(source.split()) + " "


class Cell(NamedTuple):
    id: str | None
    source: str

    @property
    def text(self) -> Text:
        return text_of(self.source)


@dataclass(frozen=True)
class Page:
    cells: Sequence[Cell]
    index: int  # of the cell that is running
    origin: Literal["live", "saved", "order", "none"]
    is_whole: bool = False  # it has every cell below too
    is_guessed: bool = False  # the running cell is unsaved, and nothing tells where it stands
    remark: str = ""  # where it came from, and why, unless it is live

    @property
    def running(self) -> Cell:
        return self.cells[self.index]

    @cached_property
    def ids(self) -> set[str]:
        return {cell.id for cell in self.cells if cell.id}

    @cached_property
    def sources(self) -> set[str]:
        return {cell.text.digest for cell in self.cells}


# For a terminal, a console or a thread: each call joins the end of its session.
NO_PAGE = Page([Cell(None, "")], 0, "none")
