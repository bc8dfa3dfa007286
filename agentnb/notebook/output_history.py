"""Keeps what cells print, return and raise, on an IPython that does not: any before 9.1."""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from IPython.core.interactiveshell import InteractiveShell

from agentnb.messages import Json


class Recorded(NamedTuple):
    bundle: Json  # a mime bundle, or {"stream": [text, …]}


class OutputHistory:
    """Has the `outputs` and `exceptions` of IPython 9's history, by the number of each execution."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self.outputs: dict[int, list[Recorded]] = defaultdict(list)
        self.exceptions: dict[int, Json] = {}
        self.first: int | None = None  # the cells before it ran before the extension was loaded
        self._is_showing_result = False
        self._watching = ExitStack()

    def start(self, number: int) -> None:
        """Record everything under `number` until `stop`."""
        self.stop()
        self.first = self.first or number
        self._watch(sys.stdout, "write", partial(self._note_text, number, "stdout"))
        self._watch(sys.stderr, "write", partial(self._note_text, number, "stderr"))
        hook = self._shell.displayhook
        self._watch(hook, "start_displayhook", partial(setattr, self, "_is_showing_result", True))
        self._watch(hook, "log_output", partial(self._note_result, number))
        self._watch(self._shell, "_showtraceback", partial(self._note_error, number))

    def stop(self) -> None:
        self._watching.close()
        self._is_showing_result = False

    def _note_text(self, number: int, stream: str, text: str) -> None:
        # A terminal prints results and tracebacks too, and those are recorded in their own right.
        if not (text and isinstance(text, str)) or self._is_showing_result or number in self.exceptions:
            return
        outputs = self.outputs[number]
        if not outputs or outputs[-1].bundle.get("name") != stream:
            outputs.append(Recorded({"name": stream, "stream": []}))
        outputs[-1].bundle["stream"].append(text)

    def _note_result(self, number: int, bundle: Json) -> None:
        self.outputs[number].append(Recorded(bundle))

    def _note_error(self, number: int, kind: Any, error: Any, lines: list[str]) -> None:
        self.exceptions[number] = {"traceback": lines}

    def _watch(self, owner: Any, method: str, note: Callable[..., None]) -> None:
        """Call `note` before each call of the method. Libraries check a stream's class, so it cannot be wrapped."""
        original = getattr(owner, method)

        def noting(*arguments: Any, **keywords: Any) -> Any:
            note(*arguments, *keywords.values())
            return original(*arguments, **keywords)

        setattr(owner, method, noting)
        self._watching.callback(setattr, owner, method, original)
