"""IPython without a front end: text goes to stdout, and images and tables wait for the reply."""

import sys
import traceback
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .displays import TABLE, Displays, table_corner
from .tracebacks import short_traceback
from .wire import Message

BOOKKEEPING = {"__builtins__", "__builtin__", "__doc__", "__annotations__", "__warningregistry__", "_exit_code"}


class Formatter(DisplayFormatter):
    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> Any:
        wanted = include or ["text/plain", "text/markdown", "image/png", "image/jpeg"]
        data, metadata = super().format(obj, wanted, exclude)  # type: ignore[no-untyped-call]
        if table := table_corner(obj):
            data[TABLE] = table
        return data, metadata


class Publisher(DisplayPublisher):
    def publish(self, data: Any, *_: Any, **__: Any) -> None:
        Shell.instance().displays.show(data)

    def clear_output(self, wait: bool = False) -> None:
        """What was printed stays."""


class LastExpression(DisplayHook):
    def __call__(self, result: Any = None) -> None:
        shell = Shell.instance()
        if result is not None and not shell.ends_in_semicolon:
            shell.displays.show(shell.formatter.format(result)[0])


class Shell(InteractiveShell):
    displays: Displays
    error: str | None = None
    source = ""
    system = InteractiveShell.system_raw  # `!command` needs no terminal this way

    @classmethod
    def start(cls) -> "Shell":
        warnings.filterwarnings("ignore", "To exit: use")
        config = Config({"HistoryManager": {"enabled": False}})
        return cls.instance(
            config=config, colors="nocolor", displayhook_class=LastExpression, display_pub_class=Publisher
        )

    def execute(self, source: str) -> Message:
        self.displays, self.error, self.source = Displays(), None, source
        self.run_cell(source)  # type: ignore[no-untyped-call]
        self.execution_count += 1
        return {"error": self.error, "images": self.displays.images, "tables": self.displays.tables}

    def variables(self) -> dict[str, Any]:
        """What the code defined, without IPython's own names."""
        own, missing = self.user_ns_hidden, object()
        return {
            name: value
            for name, value in list(self.user_ns.items())
            if isinstance(name, str) and own.get(name, missing) is not value and name not in BOOKKEEPING
        }

    @property
    def ends_in_semicolon(self) -> bool:
        return bool(
            DisplayHook.semicolon_at_end_of_expression(self.input_transformer_manager.transform_cell(self.source))
        )

    def init_display_formatter(self) -> None:
        self.formatter = self.display_formatter = Formatter(parent=self)

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        error = exc_tuple[1] if exc_tuple else sys.exception()
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self.error = short_traceback(error)

    def showsyntaxerror(self, *_: Any, **__: Any) -> None:
        self.error = "".join(traceback.format_exception_only(sys.exception())).rstrip()

    showindentationerror = showsyntaxerror

    def ask_exit(self) -> None:
        raise SystemExit

    def enable_gui(self, gui: Any = None) -> None:
        """`%matplotlib inline` calls this, and needs no event loop."""

    def _tee(self, channel: str) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # IPython would keep a copy of everything printed
