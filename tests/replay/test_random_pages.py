"""Untidy work on a notebook, against one oracle: the conversation that a fresh log gets from running the page."""

import hashlib
import os
import random
import re

import pytest

from tests.helpers import text
from tests.replay.book import Cell

SEEDS = int(os.environ.get("NOTEBOOK_SEEDS", 2))
FRONT_ENDS = [
    ("live", "stable"),
    *((origin, ids) for origin in ("saved", "order") for ids in ("stable", "position", "none")),
    ("runner", "none"),
]
# The model is a function of its request, so a fresh log's request can be worked out from the page alone.
SETUP = """
class Flaky(nb.Claude):
    def complete(self, request, on_delta):
        if globals().pop("interrupt", False):
            raise KeyboardInterrupt
        return super().complete(request, on_delta)
%config AgentMagics.model = Flaky()
%config AgentMagics.sandbox = False
def ask(words): get_ipython().run_line_magic("agent", f"ask {words}")
"""
STOPS = "out of date, so nothing was done|place is unknown"


def reply(texts):
    return "answer-" + hashlib.sha256(text(texts).encode()).hexdigest()[:8]


def texts_of(request):
    return [block["text"] for message in request["messages"] for block in message["content"]]


def fresh(calls):
    """The texts of the last request, and its reply, when a fresh log runs these `(session, prompt)`s."""
    histories = {}
    for session, prompt, is_answered in calls:
        history = histories.setdefault(session, [])
        history.append(prompt)
        request = list(history)
        history += [reply(request)] if is_answered else []
    return request, reply(request)


def source_of(rng, words):
    match rng.randrange(8):
        case 0:
            return "1 + 1", []
        case 1:
            return f"for part in 'xy':\n    ask('{words}' + part)", [(None, f"{words}x"), (None, f"{words}y")]
        case 2:
            return f"%agent ask -s side {words}", [("side", words)]
        case _:
            return f"%%agent\n{words}", [(None, words)]


class Work:
    """It keeps what the kernel's source of the page can know, as the manual describes it."""

    def __init__(self, book, rng):
        self.book, self.rng, self.count = book, rng, 0
        self.calls = {}  # by source
        self.interrupted = set()  # the prompts whose runs have been left unfinished
        self.has_run = set()  # sources
        self.restart()

    def restart(self):
        self.book.restart()
        self.book.shell.ipython.run_cell(SETUP)
        self.ran = []

    def new_source(self):
        self.count += 1
        source, self.calls[source] = source_of(self.rng, f"Q{self.count}")
        return source

    def change(self):
        cells, rng = self.book.cells, self.rng
        match rng.choice(["insert", "insert", "edit", "move", "delete", "markdown", "undo"]) if cells else "insert":
            case "insert":
                cells.insert(rng.randint(0, len(cells)), Cell(self.new_source()))
            case "edit":
                rng.choice(cells).source = self.new_source()
            case "move":
                cells.insert(rng.randrange(len(cells)), cells.pop(rng.randrange(len(cells))))
            case "delete":
                cells.pop(rng.randrange(len(cells)))
            case "markdown":
                rng.choice(cells).kind = rng.choice(["markdown", "code"])
            case "undo" if gone := sorted(self.calls.keys() - {cell.source for cell in cells}):
                rng.choice(cells).source = rng.choice(gone)

    def run(self, cell, above, interrupt=False):
        """Run a cell. Unless it stops with its reason, it must see the answered cells among `above`."""
        book, own = self.book, self.calls[cell.source]
        asked = len(book.api.requests)
        book.shell.ipython.user_ns["interrupt"] = interrupt and len(own) == 1
        result = book.attempt(book.cells.index(cell))
        if result.error and not isinstance(result.error, KeyboardInterrupt):
            assert re.search(STOPS, str(result.error)) and len(book.api.requests) == asked
            self.stopped = result.error
            return False
        self.has_run.add(cell.source)
        if result.error:
            self.interrupted.add(own[0][1])
        if result.error or not own or (own[0][1] in self.interrupted and "paused" in result.text):
            return True
        self.check(above, own, result.text, asked)
        return True

    def check(self, above, own, shown, asked):
        calls = [call for source in above if source in self.has_run for call in self.calls[source]] + own
        # An interrupted run may stand as it ended, with no answer, if a cell below has built on it.
        doubtful = [prompt for _, prompt in calls[:-1] if prompt in self.interrupted]
        outcomes = [
            fresh([(*call, call[1] not in doubtful or bool(mask >> doubtful.index(call[1]) & 1)) for call in calls])
            for mask in range(2 ** len(doubtful))
        ]
        assert re.findall(r"answer-\w+", shown)[-1] in [answer for _, answer in outcomes], (calls, shown)
        if len(self.book.api.requests) > asked:
            assert texts_of(self.book.api.requests[-1]) in [request for request, _ in outcomes]

    def run_one(self, interrupt):
        book = self.book
        if not (code := [cell for cell in book.cells if cell.kind == "code"]):
            return
        cell = self.rng.choice(code)
        if book.origin == "saved":
            book.save()
        if book.origin in ("live", "saved"):
            self.run(cell, [other.source for other in code[: code.index(cell)]], interrupt)
            return
        # In the order of running, a cell with an id keeps the place where it first ran.
        key = {"stable": cell.id, "position": book.cells.index(cell), "none": object()}[book.ids]
        keys = [known for known, _ in self.ran]
        place = keys.index(key) if key in keys else len(keys)
        is_twin = any(source == cell.source for known, source in self.ran if known != key)
        if not is_twin:
            if self.run(cell, [source for _, source in self.ran[:place]], interrupt) and (
                key in keys or self.calls[cell.source]
            ):
                self.ran[place : place + 1] = [(key, cell.source)]
            elif key in keys:
                self.ran[place] = key, cell.source

    def run_all(self):
        """Save, restart and Run All. Returns how many requests it made."""
        book = self.book
        book.save()
        self.restart()
        asked, code = len(book.api.requests), [cell for cell in book.cells if cell.kind == "code"]
        for index, cell in enumerate(code):
            assert self.run(cell, [other.source for other in code[:index]]), f"Run All stopped: {self.stopped}"
            key = {"stable": cell.id, "position": book.cells.index(cell), "none": object()}[book.ids]
            self.ran += [(key, cell.source)] if self.calls[cell.source] else []
        return len(book.api.requests) - asked


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize(("origin", "ids"), FRONT_ENDS)
def test_a_cell_stops_or_sees_what_a_fresh_log_would(api, open_book, origin, ids, seed):
    api.respond = lambda body: reply(texts_of(body))
    rng = random.Random(f"{origin} {ids} {seed}")
    book = open_book(origin=origin, ids=ids)
    book.has_ids_in_file = ids != "none" or seed % 2
    work = Work(book, rng)
    for _ in range(40):
        roll = rng.random()
        if roll < 0.4:
            work.change()
        elif roll < 0.8:
            work.run_one(interrupt=roll > 0.74)
        elif roll < 0.87:
            work.restart()
        else:
            work.run_all()
    work.run_all()
    assert work.run_all() == 0
    book.origin = "live" if origin == "runner" else "runner"
    book.ids = "stable"
    assert work.run_all() == 0, "what one front end recorded, another replays"
