"""The cells that this kernel has executed, and what the front end sent with the one that is running."""

import threading
from dataclasses import dataclass
from traceback import TracebackException
from typing import Any

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

from agentnb.messages import Json
from agentnb.notebook.output_history import OutputHistory


@dataclass(eq=False)
class Execution:
    id: str | None  # the cell's, as the front end gave it
    source: str
    number: int  # IPython's count, under which it keeps the outputs
    is_interactive: bool  # it can take input
    is_with_page: bool  # our front-end extension sent it
    magics: int = 0  # that write, whether or not they succeeded
    succeeded: bool = False
    error: TracebackException | None = None  # unlike the exception, it keeps no frames alive

    @property
    def is_from_runner(self) -> bool:
        """Whether nbclient or papermill sent it: they send no cell ids, and can take no input."""
        return not (self.id or self.is_interactive)


class Executions:
    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.all: list[Execution] = []
        self.sent: Any = None  # the latest page from our front-end extension, as yet unchecked
        self._open: Execution | None = None
        self._opened_by: tuple[object, object, int] | None = None
        self.outputs = OutputHistory(shell)
        last = shell.last_execution_result  # people load the extension when a cell has just failed
        self.before: Execution | None = None
        if last and last.info and (error := summary_of(last.error_before_exec or last.error_in_exec)):
            self.before = Execution(last.info.cell_id, last.info.raw_cell or "", 0, True, False, error=error)
        running: ExecutionResult | None = getattr(shell.displayhook, "exec_result", None)
        if running and running.info:  # the cell that loads the extension
            self.begin(running.info, running.execution_count)

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def running(self) -> Execution | None:
        """The cell that this thread is executing. A widget's callback, or a thread of the user's, has none."""
        return self._open if self._opened_by and self._opened_by[2] == threading.get_ident() else None

    def begin(self, info: ExecutionInfo, number: int | None = None) -> None:
        """Note that a cell has started. IPython has not yet given it a `number`, unless it loads the extension."""
        request: Json = getattr(self.shell, "parent_header", None) or {}
        request_id = request.get("header", {}).get("msg_id")
        if self._opened_by and self._opened_by[1] == request_id:
            return  # a cell that `%%capture` or `%rerun` runs is part of the one that the front end sent
        metadata, content = request.get("metadata") or {}, request.get("content", {})
        colab = metadata.get("colab")
        given = info.cell_id or metadata.get("cellId") or (colab.get("cell_id") if isinstance(colab, dict) else None)
        cell_id, page = given if isinstance(given, str) else None, metadata.get("agentnb")
        # The extension sends only the version of a page that has not changed.
        is_unchanged = isinstance(page, dict) and "cells" not in page and isinstance(self.sent, dict)
        if page is not None and not (is_unchanged and page.get("version") == self.sent.get("version")):
            self.sent = page
        is_interactive = content.get("allow_stdin") is not False
        # IPython's versions differ on when they raise their count, but all store a cell's source after this event.
        history: Any = self.shell.history_manager
        number = number or len(history.input_hist_raw)
        if info.store_history:
            self.outputs.start(number)
        self._open = Execution(cell_id, info.raw_cell or "", number, is_interactive, page is not None)
        self._opened_by = info, request_id, threading.get_ident()
        self.all.append(self._open)

    def end(self, result: ExecutionResult | None) -> Execution | None:
        """Note that a cell has ended, and return its execution, unless it was only a part of the running one."""
        if not (self._open and self._opened_by and result and result.info is self._opened_by[0]):
            return None
        ended, self._open, self._opened_by = self._open, None, None
        ended.succeeded, ended.error = result.success, summary_of(result.error_before_exec or result.error_in_exec)
        self.outputs.stop()
        return ended


def summary_of(error: BaseException | None) -> TracebackException | None:
    return TracebackException.from_exception(error, lookup_lines=False) if isinstance(error, Exception) else None
