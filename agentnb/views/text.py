"""Text from a model, a tool or a file, made safe to show and bounded."""

import re
from dataclasses import dataclass

from agentnb.support.redaction import redact
from agentnb.support.words import shortened

COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
MARKS = re.compile(r"\*\*|`+|^#+ ", re.MULTILINE)
# Terminal controls, marks that reorder or hide text, and halves of surrogate pairs, which UTF-8 cannot carry.
UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e0060]"
)


def exact(text: str) -> str:
    """Return every character, with those that would not show written as escapes."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], redact(text))


def readable(text: str) -> str:
    """Make text safe to show, without its terminal colours and carriage returns."""
    return exact(COLOURS.sub("", text).replace("\r\n", "\n").replace("\r", "\n"))


def gist(text: str, length: int = 110) -> str:
    """Cut text down to the start of it, on one line."""
    return shortened(" ".join(COLOURS.sub("", text[: 4 * length]).split()), length)


def sentence(text: str) -> str:
    """End text with a full stop, unless it ends with a quotation that has a stop of its own."""
    return text if re.search("[.?!…]”$", text) else f"{text}."


def prose_gist(markdown: str) -> str:
    return gist(MARKS.sub("", markdown[:600].strip().partition("\n\n")[0]))


def clipped(text: str, limit: int) -> str:
    """Cut the middle out of a long text. The end stays, since errors and totals are there."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit * 2 // 3], text[len(text) - limit // 3 :]
    more = len(text) - len(head) - len(tail)
    return f"{head}\n[… {more:,} more characters in the log: an HTML export shows them …]\n{tail}"


@dataclass
class Space:
    """How much more one view may hold. It is used up as the view is drawn."""

    lines: int = 120
    characters: int = 60_000
    characters_each: int = 4000
    image_bytes: int = 2_000_000
    table_rows: int = 12

    @classmethod
    def unlimited(cls) -> "Space":
        return cls(*[2**62] * 5)

    def text(self, text: str) -> str:
        shown = clipped(text, max(min(self.characters_each, self.characters), 120))
        self.characters -= len(shown)
        return shown

    def takes_image(self, data: str) -> bool:
        fits = len(data) <= self.image_bytes
        self.image_bytes -= len(data) if fits else 0
        return fits

    def share_of(self, count: int) -> tuple[int, int]:
        """Take space for `count` lines. Returns how many to show from the start, and how many from the end."""
        shown = min(count, max(self.lines // 2, 0))
        self.lines -= shown
        return (count, 0) if shown == count else (shown // 4, shown - shown // 4)
