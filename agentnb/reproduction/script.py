"""Writes chosen statements out as code, and lists the inputs that the code needs."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentnb.messages import Json
from agentnb.reproduction.program import Call, Program, Statement, is_same_value
from agentnb.reproduction.statements import STARTING_FOLDER
from agentnb.state.progress import place_of

PYPLOT = "import matplotlib.pyplot as plt"
END_FIGURE = 'plt.show()\nplt.close("all")'


class Cell(NamedTuple):
    call: Call
    source: str
    draws: bool
    is_whole: bool  # it is all of a call that worked, so it should print the same


class Script:
    """Statements as a cell for each call.

    inputs: the shares that must be there first, under the names that the code knows them by.
    """

    def __init__(self, program: Program, statements: Sequence[Statement]) -> None:
        self.statements = statements
        # What the user shared is in their notebook whether or not the code is seen to use it.
        self.inputs: dict[tuple[bool, str], Json] = {key: s for key, s in program.shares.items() if not s["tool"]}
        self._program = program
        self._is_last_result_used = any("_" in statement.effects.reads for statement in statements)
        self._imported: dict[str, str] = {}  # name -> the statement that last bound it, if that was an import
        self._touched: set[str] = set()
        commands = [statement.piece.text for statement in statements if statement.piece.is_shell]
        self._setup = {"import subprocess": None} if commands else {}
        if any(STARTING_FOLDER in command for command in commands):
            self._setup |= dict.fromkeys(["import os", f"{STARTING_FOLDER} = os.getcwd()"])
        if any("display" in one.effects.reads for one in statements) and not program.defines("display"):
            self._setup["from IPython.display import display"] = None
        self._futures: dict[str, None] = {}
        by_call = itertools.groupby(statements, lambda statement: statement.call)
        self.cells = [cell for call, own in by_call if (cell := self._cell(call, list(own))).source]
        self.futures, self.setup = "\n".join(self._futures), "\n".join(self._setup)

    def as_one_cell(self) -> str:
        """Join the cells. A figure is closed where its call ended, or the next call's would be drawn over it."""
        drawing = [cell for cell in self.cells if cell.draws][:-1]
        sources = [f"{cell.source}\n{END_FIGURE}" if cell in drawing else cell.source for cell in self.cells]
        if drawing and PYPLOT not in "\n".join(sources[: self.cells.index(drawing[0]) + 1]):
            sources.insert(0, PYPLOT)
        return "\n\n".join(
            filter(None, ["\n".join(filter(None, [*self._needs(), self.futures, self.setup])), *sources])
        )

    def _needs(self) -> Iterator[str]:
        """Name the inputs that the notebook does not have."""
        for share in self.inputs.values():
            if origin := origin_of(share):
                yield f"# Needs {share['name']}: {origin}. A report has a copy: %agent export report.ipynb"

    def _cell(self, call: Call, statements: list[Statement]) -> Cell:
        source, places, last_place = "", {one: place for place, one in enumerate(call.statements)}, None
        for statement in statements:
            if text := self._loading(statement, statement.share) if statement.share else self._text(statement):
                is_next = last_place is not None and places.get(statement) == last_place + 1
                source += text if is_next else "\n" + text.lstrip("; \r\n")
                last_place = None if statement.piece.is_rewritten else places.get(statement)
            self._touched |= statement.effects.binds | statement.effects.changes
        draws = any(name.startswith("<figure") for statement in statements for name in statement.effects.changes)
        as_typed = [one for one in statements if one in places and not (one.piece.is_rewritten or one.piece.has_failed)]
        is_whole = len(as_typed) == len(places) and not hasattr(call.closing, "error")
        return Cell(call, source.strip(), draws, is_whole)

    def _text(self, statement: Statement) -> str:
        """Return a statement's text, or nothing for an import that has been made already."""
        node, names = statement.piece.nodes[0], statement.effects.binds | statement.effects.changes
        if isinstance(node, ast.Import | ast.ImportFrom) and not statement.piece.has_failed:
            line = ast.unparse(node)
            if line.startswith("from __future__ "):  # Python takes these only at the top
                self._futures[line] = None
                return ""
            if names and all(self._imported.get(name) == line for name in names):
                return ""
            self._imported |= dict.fromkeys(names, line)
        else:
            self._imported |= dict.fromkeys(statement.effects.binds, "")
        if self._is_last_result_used and isinstance(node, ast.Expr) and "_" in statement.effects.binds:
            return f"\n_ = {ast.unparse(node)}\n_"
        return statement.piece.text

    def _loading(self, statement: Statement, share: Json) -> str:
        """Return the code that gives a variable its shared value. There is none if it can simply start with it."""
        name, latest = share["name"], self._program.shares[place_of(share)]
        arrivals = [one for one in self.statements if one.share and one.share["name"] == name]
        if is_same_value(share, latest):
            self.inputs[place_of(latest)] = latest
            if arrivals == [statement] and name not in self._touched:
                return ""
            source = f"{name}_as_shared"
            self._setup |= dict.fromkeys(["import copy", f"{source} = {name}"])
        else:
            first = next(one for one in arrivals if one.share and is_same_value(one.share, share))
            source = f"{name}_at_{first.call.opening.position}"
            earlier = share | {"name": source, "earlier": name}
            self.inputs[place_of(earlier)] = earlier
            self._setup["import copy"] = None
        return f"{name} = copy.deepcopy({source})"


def origin_of(share: Json) -> str:
    """Say where an input comes from, unless it is the user's own as they last shared it."""
    if share["tool"]:
        return f"a table that the tool {share['tool']!r} returned"
    return f"an earlier value of {share['earlier']}" if "earlier" in share else ""
