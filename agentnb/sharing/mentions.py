"""Finds the `@name`s in a prompt, and what each one means."""

import itertools
import os
import re
import sys
import traceback
import unicodedata
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from agentnb.errors import UsageError
from agentnb.sharing.locations import composed, find, workspace_name

# These are compiled on first use, since that takes longer than all the rest of this import.
MENTION = r"""(?xsm)
      (?<!`)(?P<ticks>`++).*?(?<!`)(?P=ticks)(?!`)    # code, closed by as many backticks as opened it
    | ^[ ]*```[^`\n]*\n.*                             # a fence that is never closed
    | (?<![^\s(\[{<"'“‘«„*,;:=+|—–¿¡，、：（「])@      # the start of a word
      (?: (?P<quoted> ["“][^"”\n]+["”] | ['‘][^'’\s][^'’\n]*['’] ) | (?=(?P<word>[\w./~][^\s`]{0,1000})) )
"""
# Where a name may end, and the sentence go on. "data" does not end in "data.csv", "data/x" or "data-2".
ENDING = r"""(?=[.*]*(?:$|[,;:!?()\[\]{}<>"'’”»…—–|=+，。、：；！？）」]))"""
# After a variable's name, these make a missing file more likely than an attribute.
FILE_SUFFIX = (
    r"(?i)\.(csv|tsv|txt|md|jsonl?|ya?ml|toml|xml|html|xls[xm]?|parquet|feather|pkl|np[yz]|db|duckdb|sqlite|sql"
    r"|pdf|docx|png|jpe?g|gif|svg|zip|gz|py|ipynb)$"
)


@dataclass(frozen=True)
class Mentioned:
    """The variables and paths that a prompt names, each once and in order.

    A path is spelled as its offer's name will be.
    """

    variables: dict[str, Any] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)

    def undefined(self, shared_before: Iterable[str]) -> list[str]:
        """Return the names that the prompt still mentions, as `@df` or as `@df.columns`, but that are gone."""
        meant = {*self.unknown, *(_leading_name(word) for word in self.unknown if "/" not in word)}
        return [name for name in shared_before if name in meant]


def resolve(prompt: str, namespace: Mapping[str, Any], folder: str | os.PathLike[str]) -> Mentioned:
    """Find what each `@name` of a prompt means. Raises `UsageError` for a path that exists outside `folder`."""
    folder = Path(folder).resolve()
    variables: dict[str, Any] = {}
    paths, unknown = [], []
    for match in re.finditer(MENTION, composed(prompt)):
        readings = [match["quoted"][1:-1]] if match["quoted"] else _readings(match["word"] or "")
        if not readings:
            continue
        shortest = readings[-1]
        variable = _variable_in(shortest, namespace)
        is_whole = variable == unicodedata.normalize("NFKC", shortest)
        if is_whole and not match["quoted"]:
            readings.pop()  # a variable goes before a file of the same name
        if path := next(filter(None, (find(reading, folder) for reading in readings)), None):
            paths.append(workspace_name(path, folder))
        elif variable and (is_whole or not match["quoted"]):
            variables[variable] = namespace[variable]
        else:
            unknown.append(Path(os.path.normpath(shortest)).as_posix())
    return Mentioned(variables, list(dict.fromkeys(paths)), list(dict.fromkeys(unknown)))


def refuse_unshared(text: str, shared: Collection[str]) -> None:
    """Raise if a prompt of `map` mentions a variable of its caller's, or a path, that is not among `shared`.

    Such prompts are often data, so a mention in one must not share anything.
    """
    if "@" not in text:
        return
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    caller = next(frame for frame in frames if not str(frame.f_globals.get("__name__")).startswith("agentnb."))
    namespace = ChainMap(dict(caller.f_locals), caller.f_globals, vars(sys.modules["__main__"]))
    try:
        mentioned = resolve(text, namespace, Path.cwd())
    except UsageError:  # a path outside the folder, which could not be shared either
        return
    ways = {name: f"variables={{{name!r}: {name}}}" for name in mentioned.variables}
    for name, way in (ways | {path: f"files=[{path!r}]" for path in mentioned.paths}).items():
        if not any(PurePosixPath(name).is_relative_to(each) for each in shared):
            raise UsageError(
                f"@{name} shares nothing in a prompt of map. To share it, add {way}. If it is only text, put it in "
                '`backticks`, or give the prompts as data, with template="{}".'
            )


def _readings(word: str) -> list[str]:
    """Return the names that `word` may start with, longest first: "a(1).csv)," may be "a(1).csv", or only "a"."""
    names = [word[: ending.start()] for ending in re.finditer(ENDING, word)]
    # Closing dots end a sentence, and a bare "/" or "~" is a slip: neither may share a whole folder.
    return [name for name in reversed(names) if name.strip("/~") and not name.endswith(".")]


def _variable_in(word: str, namespace: Mapping[str, Any]) -> str | None:
    """Return the variable that `word` starts with, unless it reads as a path."""
    name = _leading_name(word)
    if name not in namespace or "/" in word:
        return None
    suffix = re.search(FILE_SUFFIX, word)
    return None if suffix and suffix[1] not in dir(namespace[name]) else name


def _leading_name(word: str) -> str:
    name = "".join(itertools.takewhile(lambda character: f"_{character}".isidentifier(), word))
    return unicodedata.normalize("NFKC", name)  # as Python reads names
