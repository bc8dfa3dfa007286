"""A magic's line: leading options, then words, or text that stays exactly as typed."""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from agentnb.errors import UsageError
from agentnb.messages import Json

WORD = re.compile(r"""\s*(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""")
GROUP = re.compile(r"""(?:(?<![^\s,])(?:"[^"]*"|'[^']*')(?![^\s,])|[^,])+""")
OPTION = re.compile(r"\s*(--?[a-zA-Z][\w-]*)(?:=|(?!\S))")


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ValueError("a whole number")
    return int(text)


def position(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise ValueError("a position, such as 7 or -1")
    return int(text)


def money(text: str) -> float:
    if not re.fullmatch(r"\$?([0-9]+\.?[0-9]*|\.[0-9]+)(e-?[0-9]+)?", text) or math.isinf(float(text.lstrip("$"))):
        raise ValueError("dollars, such as 0.50")
    return float(text.lstrip("$"))


def identifier(text: str) -> str:
    if not text.isidentifier():
        raise ValueError("a variable's name")
    return text


@dataclass(frozen=True)
class Option:
    flags: tuple[str, ...]
    help: str
    value: str | None = None  # what its value is called. A switch has none
    read: Callable[[str], Any] = str
    repeats: bool = False


OPTIONS = {
    "model": Option(("-m", "--model"), "a model's name or variable; with commas, a chain to fail over along", "MODEL"),
    "tools": Option(("-t", "--tool"), "a function, an agent or a list of them; repeatable", "TOOL", identifier, True),
    "agent": Option(("-a", "--agent"), "an nb.Agent to use", "AGENT", identifier),
    "session": Option(("-s", "--session"), "work in this session", "SESSION"),
    "output": Option(("-o", "--output"), "put the Run in this variable", "VARIABLE", identifier),
    "steps": Option(("--steps",), "pause after N steps", "N", count),
    "budget": Option(("--budget",), "pause at this many dollars", "USD", money),
    "runs": Option(("--runs",), "make at most N continuations", "N", count),
    "approve": Option(("--approve",), "pause before each tool call, for your decision"),
    "cells": Option(("--cells",), "show the model the N code cells above, with outputs and tracebacks", "N", count),
    "fresh": Option(("--fresh",), "show the model no history"),
    "anyway": Option(("--anyway",), "continue from the cell above as it was answered, though it is out of date"),
    "at": Option(("--at",), "start from the events before this position", "POS", position),
    "confirm": Option(("--confirm",), "the code that the listing gave", "CODE"),
    "all": Option(("--all",), "also make the calls that may have effects"),
    "live": Option(("--live",), "ask the model again, though the log has its answers"),
    "force": Option(("--force",), "overwrite a file"),
    "branches": Option(("--branches",), "give up the snapshots of the branches that rewinds left behind"),
    "history": Option(("--history",), "give up all but each session's latest snapshot"),
}


class Arguments:
    """Reads a magic's line from the left. Options may stand wherever a word may, but not inside text."""

    def __init__(self, line: str, usage: str, allowed: Collection[str]) -> None:
        self._rest, self._usage = line, usage
        self._flags = {flag: name for name in allowed for flag in OPTIONS[name].flags}
        self.options: Json = {}

    def mistake(self, what: str) -> UsageError:
        return UsageError(f"{what} Usage: {self._usage}")

    def word(self, read: Callable[[str], Any] = str, needed: str | None = None) -> Any:
        """Return the next word, or None. If it is `needed`, that says what it is."""
        self._take_options()
        word = self._take_word()
        if word is None and needed:
            raise self.mistake(f"Give {needed}.")
        return None if word is None else self._read(word, read)

    def words(self) -> list[str]:
        return list(iter(self.word, None))

    def groups(self) -> list[list[str]]:
        """Return the words that are left, in the groups that commas outside quotes part."""
        found = []
        for group in GROUP.findall(self._rest):
            self._rest = group
            found.append(self.words())
        return [words for words in found if words]

    def text(self, unknown_options: bool = True) -> str:
        """Return all that is left, as typed."""
        self._take_options(unknown_options)
        text, self._rest = self._rest.strip(), ""
        return text

    def verbatim(self) -> str:
        """Return all that is left, even if it looks like an option."""
        text, self._rest = self._rest.strip(), ""
        return text

    def end(self) -> Json:
        """Return the options, once nothing else may follow."""
        if (extra := self.word()) is not None:
            raise self.mistake(f"{extra!r:.40} is one word too many.")
        return self.options

    def _take_options(self, refuse_unknown: bool = True) -> None:
        while found := OPTION.match(self._rest):
            if found[1] not in self._flags:
                if not refuse_unknown:
                    return
                raise self.mistake(f"There is no option {found[1]} here; there are: {' '.join(self._flags) or 'none'}.")
            name = self._flags[found[1]]
            option, self._rest = OPTIONS[name], self._rest[found.end() :]
            if not option.value:
                self.options[name] = True
            elif OPTION.match(self._rest) or not (word := self._take_word()):
                raise self.mistake(f"{found[1]} needs a value: {found[1]} {option.value}.")
            else:
                value = self._read(word, option.read)
                self.options[name] = [*self.options.get(name, ()), value] if option.repeats else value

    def _take_word(self) -> str | None:
        if not (found := WORD.match(self._rest)):
            return None
        self._rest = self._rest[found.end() :]
        return found[found.lastindex or 0]

    def _read(self, word: str, read: Callable[[str], Any]) -> Any:
        try:
            return read(word)
        except ValueError as expected:
            raise self.mistake(f"Expected {expected}, not {word!r:.40}.") from None
