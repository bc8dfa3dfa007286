"""A notebook's code cells as they stand, and what can be told from their text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from agentnb.digests import digest, normalized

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
    origin: Literal["live", "saved", "order"]
    is_whole: bool = False  # it has every cell below too
    is_guessed: bool = False  # the running cell is unsaved, and nothing tells where it stands
    may_follow_up: bool = False  # the cells above may have run only in an earlier kernel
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
