"""Collapses progress bars to their last state.

A terminal would overwrite every line that ends in a bare carriage return, but some files end their lines so. Here a
line gives way only if it is erased, is a bar, or reads as the next one does but for its numbers. Only the last of
these could be data, so that is said.
"""

import re
from dataclasses import dataclass, field

from agentnb.support.words import plural

REDRAW = re.compile(r"\r(?!\n)|\x1b\[\d*[AFG]|\x08")
CONTROL = re.compile(r"(\r?\n|\r|\x08+|\x1b\[\d*[ABEFGJK]|\x1b\[\?25[hl])")
TQDM = re.compile(r".{0,1000}?\[[\d:]+(?:<[\d:?]+)?, +(?:\?|[\d.]+\w?) ?[^\s/\]]*/[^\]]*\]")
BAR = re.compile(r"[█━─▏▎▍▌▋▊▉]{2}|#{4}|\[[=>. ]{4,}\]|\d ?%(?!\S)")
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
WORD = re.compile(r"(?<![\d.])[^\W\d_]+")  # a unit that follows its number may change with it
DELIMITER = re.compile(r"\t|[,;](?! |\d{3}\b)|\d,\d{4}")
NOTE = (
    "[{} left out: each ended in a carriage return, and read as an earlier state of the next."
    " If they are data, print them with line feeds.]"
)


@dataclass
class Row:
    """One line of the screen."""

    kept: list[str] = field(default_factory=list)  # what was overwritten, but was no earlier state
    text: str = ""  # as it stands
    is_redrawn: bool = False  # it began with a carriage return or was come back to, as no file's line is


class Screen:
    def __init__(self) -> None:
        self.rows = [Row()]
        self.at = 0
        self.is_at_start = False  # of a row, so that text overwrites it
        self.doubtful = 0  # how many lines were left out that might have been data

    def write(self, text: str) -> None:
        row = self.rows[self.at]
        if self.is_at_start:
            self._overwrite(row, text)
        else:
            row.text += text
        self.is_at_start = False

    def control(self, code: str) -> None:
        row, letter = self.rows[self.at], code[-1]
        if letter in "\nBE":
            self._move(1 if letter == "\n" else min(count_in(code), len(self.rows) - self.at))
        elif letter in "AF":
            self._move(-count_in(code))
        elif letter in "\rG":
            row.is_redrawn = row.is_redrawn or not (row.text or row.kept)
            self.is_at_start = True
        elif letter == "\b":
            row.text, row.is_redrawn = row.text[: -len(code)], True
        elif letter in "JK":
            if self.is_at_start or code == "\x1b[2K":
                row.text, row.is_redrawn = "", True
            if letter == "J":
                del self.rows[self.at + 1 :]

    def _move(self, down: int) -> None:
        self.at, self.is_at_start = max(self.at + down, 0), True
        if self.at == len(self.rows):
            self.rows.append(Row())
        elif down < 0:
            self.rows[self.at].is_redrawn = True

    def _overwrite(self, row: Row, text: str) -> None:
        old, row.text = row.text, text
        if not old.strip():
            return
        if bar := TQDM.match(old):
            row.kept += filter(str.strip, [old[bar.end() :]])  # what the loop printed after it
        elif row.is_redrawn and (not text.strip() or (BAR.search(old) and BAR.search(text))):
            return
        elif words_in(old) == words_in(text) and (row.is_redrawn or not DELIMITER.search(old)):
            self.doubtful += 1
        else:
            row.kept.append(old)


def count_in(code: str) -> int:
    return int(code[2:-1][:9] or 1)


def words_in(text: str) -> list[str]:
    return WORD.findall(COLOURS.sub("", text))


def collapsed(text: str) -> str:
    """Return what was printed, with each line that was redrawn as it last stood."""
    if not REDRAW.search(text):
        return text
    screen = Screen()
    for number, piece in enumerate(CONTROL.split(text)):
        if number % 2:
            screen.control(piece)
        elif piece:
            screen.write(piece)
    result = "\n".join(lines_of(screen.rows))
    note = NOTE.format(plural(screen.doubtful, "line"))
    return f"{result.removesuffix(chr(10))}\n{note}\n" if screen.doubtful else result


def lines_of(rows: list[Row]) -> list[str]:
    """List the rows' text. A loop that prints leaves its bar before each line, and only the last bar stays."""
    lines: list[str] = []
    has_later_bar = False
    for row in reversed(rows):
        text = row.text
        if row.is_redrawn and (bar := TQDM.match(text)):
            rest = text[bar.end() :].strip(" ")
            lines += [rest] if rest else []
            lines += [] if rest and has_later_bar else [bar[0]]
            has_later_bar = True
        elif text.strip() or not row.is_redrawn:
            lines.append(text)
        elif row is rows[-1]:
            lines.append("")
        lines += reversed(row.kept)
    return lines[::-1]
