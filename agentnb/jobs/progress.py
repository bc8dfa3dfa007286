"""A job's progress bar: in a notebook an output that is saved as it ends, and elsewhere tqdm's line."""

import math
import secrets
import sys
import time
from typing import Protocol

from agentnb.views.progress import progress_view

FRAME_SECONDS = 0.25


class Bar(Protocol):
    def show(self, done: int, total: int, tally: str) -> None: ...

    def close(self, keep: bool) -> None: ...


class TerminalBar:
    def __init__(self, title: str, done: int, total: int) -> None:
        from tqdm import tqdm

        self._line = tqdm(desc=title, total=total, initial=done, unit=" runs")

    def show(self, done: int, total: int, tally: str) -> None:
        self._line.total = total
        self._line.set_postfix_str(tally, refresh=False)
        self._line.update(done - self._line.n)

    def close(self, keep: bool) -> None:
        self._line.leave = keep
        self._line.close()


class NotebookBar:
    """Plain HTML, since a widget would show an error in a notebook that is opened again."""

    def __init__(self, title: str, done: int, total: int) -> None:
        self._title, self._id = title, secrets.token_hex(16)
        self._began, self._drawn = time.monotonic(), -math.inf
        self._done_before, self._latest = done, (done, total, "")

    def show(self, done: int, total: int, tally: str) -> None:
        self._latest = done, total, tally
        if time.monotonic() > self._drawn + FRAME_SECONDS:
            self._draw(self._view(is_over=False))

    def close(self, keep: bool) -> None:
        self._draw(self._view(is_over=True) if keep else {"text/plain": ""})

    def _view(self, is_over: bool) -> dict[str, str]:
        done, total, tally = self._latest
        seconds, worked = time.monotonic() - self._began, done - self._done_before
        left = seconds / worked * (total - done) if worked and not is_over else None
        return progress_view(self._title, done, total, tally, seconds, left, is_over)

    def _draw(self, view: dict[str, str]) -> None:
        from IPython.display import display

        display(view, raw=True, display_id=self._id, update=self._drawn > -math.inf)
        self._drawn = time.monotonic()


def open_bar(title: str, done: int, total: int) -> Bar:
    """Make the bar that suits where this process runs."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return (NotebookBar if hasattr(shell, "kernel") else TerminalBar)(title, done, total)
