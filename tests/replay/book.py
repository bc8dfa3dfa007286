"""A notebook and its front end, around IPython in this process."""

import json
import os
import re
from dataclasses import dataclass, field

from tests.helpers import results
from tests.standin import call


@dataclass(eq=False)
class Cell:
    source: str
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    kind: str = "code"


class Book:
    """origin: "live" sends the page, "saved" only has the file, "order" has neither, and "runner" is as papermill.

    ids: what a request carries. "stable" is the cell's id, "position" its place as in VS Code, and "none" nothing.
    """

    def __init__(self, shell, api, path, monkeypatch, sources, origin, ids):
        self.shell, self.api, self.path, self._monkeypatch = shell, api, path, monkeypatch
        self.cells = [Cell(source) for source in sources]
        self.origin, self.ids, self.saves_first, self.has_ids_in_file = origin, ids, False, True
        self.save()
        self.restart()

    def restart(self, origin=None):
        self.origin = origin or self.origin
        if self.origin == "runner":
            self._monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
        else:
            self._monkeypatch.setenv("JPY_SESSION_NAME", str(self.path))
        self.shell.start(batch=self.origin == "runner")
        return self

    def save(self):
        cells = [
            {"cell_type": cell.kind, "source": cell.source.splitlines(keepends=True)}
            | ({"id": cell.id} if self.has_ids_in_file else {})
            for cell in self.cells
        ]
        if self.origin != "order":
            self.path.with_suffix(".new").write_text(json.dumps({"cells": cells, "nbformat": 4}))
            self.path.with_suffix(".new").replace(self.path)

    def insert(self, index, source):
        self.cells.insert(index, Cell(source))
        return self

    def append(self, source):
        """Add a last cell, run it, and return what it shows."""
        return self.insert(len(self.cells), source).run(-1)

    def edit(self, index, source):
        self.cells[index].source = source
        return self

    def page(self):
        return {"name": self.path.name, "cells": [[c.id, c.source] for c in self.cells if c.kind == "code"]}

    def attempt(self, index):
        if self.saves_first:
            self.save()
        cell = self.cells[index]
        cell_id = {"stable": cell.id, "position": f"cell:{self.cells.index(cell)}", "none": None}[self.ids]
        return self.shell.attempt(cell.source, cell_id, self.page() if self.origin == "live" else None)

    def run(self, index):
        if (result := self.attempt(index)).error:
            raise result.error
        return result.text

    def stop(self, index):
        """Run a cell that must stop before any request, and return why."""
        asked, error = len(self.api.requests), self.attempt(index).error
        assert error and len(self.api.requests) == asked
        return str(error)

    def run_all(self):
        return [self.run(index) for index, cell in enumerate(self.cells) if cell.kind == "code"]

    def cost_of_run_all(self):
        """The number of requests."""
        asked = len(self.api.requests)
        self.run_all()
        return len(self.api.requests) - asked

    @property
    def sent(self):
        """The prompts of the latest request."""
        users = (message["content"][-1] for message in self.api.requests[-1]["messages"] if message["role"] == "user")
        return [block["text"] for block in users if block["type"] == "text"]


def ask(*prompts):
    return [f"%%agent\n{prompt}" for prompt in prompts]


def answer(shown):
    return re.findall(r"answer-\d+", shown)[-1]


def prompts(session):
    return [run.prompt for run in session.runs]


def calling(api):
    """The prompt is a tool's name, and then any `arg`. The model calls the tool, and answers with its result."""

    def respond(body):
        last = body["messages"][-1]["content"][-1]
        if last["type"] != "text":
            return f"Got {results(body)[-1]}."
        name, _, arg = last["text"].partition(" ")
        return call(name, **({"arg": arg} if arg else {}))

    api.respond = respond
