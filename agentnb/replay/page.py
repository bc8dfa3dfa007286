"""A notebook's code cells as they stand, and what can be told from their text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from agentnb.support.digests import digest, normalized, text_digest

WRITING = "ask|step|resume|retry|approve|deny|new|use|fork|rewind|slice|drop|restore|pin|unpin|edit|compact|undo|replay"
MAGIC = re.compile(
    rf"^[ \t]*%%agent\b(?![ \t]+sql\b)(.*)|^(?:[^#%\n]*[=:])?[ \t]*%agent[ \t]+((?:{WRITING})\b.*)", re.MULTILINE
)
SESSION = re.compile(r"""(?<!\S)(?:-s|--session)[ =]+(?:"([^"]*)"|'([^']*)'|(\S+))""")
SPACING = re.compile(r"[\s,]+")


class Text(NamedTuple):
    """What can be told from a cell's source."""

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
        words, body = (magic[2] or f"ask {magic[1].strip()}").split(" "), "" if magic[2] else source[magic.end() :]
        starts = (n for n in range(1, len(words) + 1) if n == 1 or "-" in {word[:1] for word in words[n - 2 : n]})
        if any(text == text_digest(" ".join(words[n:]) + body) for n in starts):
            return True
    return False


def has_command(source: str, label: str) -> bool:
    """Whether the source has the command, of which a label may be only the beginning."""
    words = SPACING.sub(" ", label.removesuffix("step 1")).strip() or "step"
    return f"agent {words}{' ' if len(label) < 200 else ''}" in SPACING.sub(" ", source) + " "


class Cell(NamedTuple):
    id: str | None
    source: str

    @property
    def text(self) -> Text:
        return text_of(self.source)


@dataclass(frozen=True)
class Page:
    """The cells as a kernel sees them, and which one is running."""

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
