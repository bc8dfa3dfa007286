"""The extension's entry. It imports almost nothing: the rest loads in the background, or on first use."""

import importlib
import math
import sys
import threading
import time
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any

import traitlets
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from IPython.core.magic import line_cell_magic, magics_class, needs_local_scope, no_var_expand

from agentnb.notebook.settings import Settings
from agentnb.notebook.transformer import keep_as_typed
from agentnb.support.cycle_collector import collector_slowed, treat_all_as_old

if TYPE_CHECKING:
    from agentnb.notebook.notebook import Notebook

INTERRUPTED = "Interrupted, and paused. To go on, run this cell again."
COMPLETER_KEY = r"\s*(?:\w+\s*=\s*)?%%?agent\b"


@magics_class
class AgentMagics(Settings):
    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.last_used = -math.inf  # infinite while a magic runs
        self._notebook: Notebook | None = None

    @traitlets.observe("log")
    def _change_log(self, change: Any) -> None:
        if notebook := getattr(self, "_notebook", None):
            notebook.change_log()

    @property
    def notebook(self) -> "Notebook":
        from agentnb.notebook.notebook import Notebook

        self._notebook = self._notebook or Notebook(self)
        return self._notebook

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def agent(self, line: str, cell: str | None = None, *, assigned: bool = False, local_ns: Any = None) -> Any:
        """Run an agent, or work with its log.

        `%%agent [options]` takes the prompt as the cell's body. `%agent help` lists the options and commands.
        """
        __tracebackhide__ = True
        self.last_used = math.inf
        try:
            from agentnb.notebook import commands

            callers = sys._getframe(1).f_locals if local_ns is None else local_ns
            return commands.dispatch(self.notebook, line, cell, assigned, callers)
        except KeyboardInterrupt as interrupt:  # it stops Run All, and the view says where the run stands
            vars(interrupt)["_render_traceback_"] = lambda: [INTERRUPTED]
            raise interrupt.with_traceback(None) from None
        except Exception as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
        finally:
            self.last_used = time.monotonic()

    def after_cell(self, result: ExecutionResult) -> None:
        if (ended := self.executions.end(result)) and self._notebook and (notices := self._notebook.end_cell(ended)):
            from agentnb.notebook.showing import say

            say(self._notebook, "\n".join(notices))

    def complete(self, shell: InteractiveShell, event: Any) -> list[str]:
        from agentnb.notebook.completion import completions

        return completions(self.notebook, event.text_until_cursor, event.symbol)


def without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Return the traceback from the user's own code on, if the error came from there."""
    last_of_ours, frame = None, traceback
    while frame:
        if frame.tb_frame.f_globals.get("__name__") in ("agentnb.tools.function", "agentnb.harness.awaiting"):
            last_of_ours = frame
        frame = frame.tb_next
    return (last_of_ours and last_of_ours.tb_next) or traceback


def preload(magics: AgentMagics) -> None:
    """Import the slow modules while the user is still typing."""
    with suppress(Exception), collector_slowed():  # the first command meets the same fault, and reports it
        importlib.import_module("agentnb.notebook.commands")
        importlib.import_module("ipywidgets")  # DuckDB wants it, to connect in a kernel
        # Cells that replay need no SDK, and importing it beside them would halve their speed.
        while time.monotonic() < magics.last_used + 0.1 and not {"anthropic", "openai"} & sys.modules.keys():
            time.sleep(0.02)
        importlib.import_module("agentnb.models.claude.model").Claude.warm_up()
        treat_all_as_old()
        for module in ("variables", "paths"):
            importlib.import_module(f"agentnb.sharing.{module}")


def install(shell: InteractiveShell) -> None:
    magics = AgentMagics(shell)
    shell.register_magics(magics)
    shell.input_transformers_cleanup.insert(0, keep_as_typed)
    shell.set_hook("complete_command", magics.complete, re_key=COMPLETER_KEY)
    shell.events.register("pre_run_cell", magics.executions.begin)
    shell.events.register("post_run_cell", magics.after_cell)
    threading.Thread(target=preload, args=[magics], daemon=True, name="agentnb-preload").start()


def uninstall(shell: InteractiveShell) -> None:
    assert shell.magics_manager
    magics = shell.magics_manager.registry.pop("AgentMagics")
    shell.events.unregister("pre_run_cell", magics.executions.begin)
    shell.events.unregister("post_run_cell", magics.after_cell)
    magics.executions.outputs.stop()
    shell.configurables.remove(magics)
    shell.input_transformers_cleanup[:] = [
        t for t in shell.input_transformers_cleanup if t.__module__ != keep_as_typed.__module__
    ]
    shell.strdispatchers["complete_command"].regexs.pop(COMPLETER_KEY, None)
    for table in shell.magics_manager.magics.values():
        table.pop("agent", None)
