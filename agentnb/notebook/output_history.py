"""What cells print, show, return and raise. IPython keeps the text from 9.1 on, but ipykernel keeps no figures."""

import sys
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from agentnb.messages import Json

SHOWN = ("text/plain", "image/png", "image/jpeg")
MOST_SHOWN = 200  # in all, since figures are large


class OutputHistory:
    """Has mime bundles and tracebacks, by the number of each execution. A stream's bundle is {"stream": [text, …]}."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        history: Any = shell.history_manager
        self._ipythons = history if hasattr(history, "outputs") else None
        self._strays: dict[int, int] = {}  # IPython 9 files what `%%capture` caught under the next cell's number
        self._outputs: dict[int, list[Json]] = defaultdict(list)
        self._exceptions: dict[int, Json] = {}
        self._shown: deque[tuple[int, Json]] = deque(maxlen=MOST_SHOWN)
        self._first: int | None = None  # the cells before it ran before the extension was loaded
        self._is_showing_result = False
        self._watching = ExitStack()

    def bundles_of(self, number: int) -> list[Json] | None:
        """Return an execution's outputs, or None if they were not kept."""
        shown = [bundle for owner, bundle in self._shown if owner == number]
        if not self._ipythons:
            return [*self._outputs.get(number, ()), *shown] if number >= (self._first or 0) else None
        kept = self._ipythons.outputs.get(number, [])[self._strays.get(number, 0) :]
        return [*(output.bundle for output in kept if not (shown and output.output_type == "display_data")), *shown]

    def traceback_of(self, number: int) -> list[str]:
        error = (self._ipythons.exceptions if self._ipythons else self._exceptions).get(number)
        return error["traceback"] if error else []

    def start(self, number: int) -> None:
        """Record everything under `number` until `stop`."""
        self.stop()
        self._first = self._first or number
        self._watch(self._shell.display_pub, "publish", partial(self._note_shown, number))
        if self._ipythons:
            self._strays[number] = len(self._ipythons.outputs.get(number, ())) if number > self._first else 0
            return
        self._watch(sys.stdout, "write", partial(self._note_text, number, "stdout"))
        self._watch(sys.stderr, "write", partial(self._note_text, number, "stderr"))
        hook = self._shell.displayhook
        self._watch(hook, "start_displayhook", partial(setattr, self, "_is_showing_result", True))
        self._watch(hook, "log_output", partial(self._note_result, number))
        self._watch(self._shell, "_showtraceback", partial(self._note_error, number))

    def stop(self) -> None:
        self._watching.close()
        self._is_showing_result = False

    def _note_shown(self, number: int, data: Json, *_: Any, update: bool = False, **__: Any) -> None:
        if isinstance(data, dict) and not update:
            self._shown.append((number, {kind: data[kind] for kind in SHOWN if kind in data}))

    def _note_text(self, number: int, stream: str, text: str) -> None:
        # A terminal prints results and tracebacks too, and those are recorded in their own right.
        if not (text and isinstance(text, str)) or self._is_showing_result or number in self._exceptions:
            return
        outputs = self._outputs[number]
        if not outputs or outputs[-1].get("name") != stream:
            outputs.append({"name": stream, "stream": []})
        outputs[-1]["stream"].append(text)

    def _note_result(self, number: int, format_dict: Json) -> None:
        self._outputs[number].append(format_dict)

    def _note_error(self, number: int, etype: Any, evalue: Any, stb: list[str]) -> None:
        self._exceptions[number] = {"traceback": stb}

    def _watch(self, owner: Any, method: str, note: Callable[..., None]) -> None:
        """Call `note` before each call of the method. Libraries check a stream's class, so it cannot be wrapped."""
        original = getattr(owner, method)

        def noting(*arguments: Any, **keywords: Any) -> Any:
            note(*arguments, **keywords)
            return original(*arguments, **keywords)

        setattr(owner, method, noting)
        self._watching.callback(setattr, owner, method, original)
