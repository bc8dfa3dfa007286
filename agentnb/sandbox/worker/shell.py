"""IPython without a front end: text goes to stdout, and images, tables and charts wait for the reply."""

import io
import json
import os
import sys
import traceback
import warnings
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any, cast

from IPython import version_info
from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.inputtransformer2 import TransformerManager
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.profiledir import ProfileDir
from traitlets import Instance
from traitlets.config import Config

from . import libraries, mappings
from .charts import chart_json, is_styler
from .displays import BAR, CHART, SHOWN, TABLE, Displays, chart_message, figure_png, is_a, styled_table, table_corner
from .tracebacks import short_traceback
from .wire import Message, Refused

BOOKKEEPING = {"__builtins__", "__builtin__", "__doc__", "__annotations__", "__warningregistry__", "_exit_code"}


class Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        shell = Shell.instance()
        shell.cells += 1
        return f"<cell {shell.cells}>"


class Transformer(TransformerManager):
    def do_token_transforms(self, lines: list[str]) -> Any:
        """Translate IPython's escapes. A cell that has none skips the tokenizer, which is slow to start."""
        escaped = any(set(line) & set("%!?") or line.lstrip().startswith((",", ";", "/")) for line in lines)
        return super().do_token_transforms(lines) if escaped else lines  # type: ignore[no-untyped-call]


class Formatter(DisplayFormatter):
    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> Any:
        try:
            if own := own_bundle(obj):
                return own, {}
        except Exception:  # such as a chart that names a column which is not there
            Shell.instance().showtraceback()
            return {}, {}
        data, metadata = super().format(obj, include or SHOWN, exclude)  # type: ignore[no-untyped-call]
        with suppress(Exception):  # the text is still worth showing
            if table := table_corner(obj):
                data[TABLE] = table
            elif is_a(obj, "matplotlib.figure", "Figure") and "image/png" not in data:
                data["image/png"] = figure_png(obj)
        if list(data) == ["text/plain"] and not include:
            data |= self._other_forms(obj)
        return data, metadata

    def _other_forms(self, obj: Any) -> dict[str, Any]:
        """Find what a front end would have shown in place of the text. Failing to make that is no error of the cell."""
        shell = Shell.instance()
        error = shell.error
        forms: dict[str, Any] = super().format(obj, None, SHOWN)[0]  # type: ignore[no-untyped-call]
        shell.error = error
        return forms


def own_bundle(value: Any) -> dict[str, Any] | None:
    """Format a chart, a Styler or a progress bar, whose own forms are HTML or scripts."""
    if is_styler(value):
        table, text = styled_table(value)
        return {TABLE: table, "text/plain": text}
    if is_a(value, "tqdm.notebook", "TqdmHBox"):
        return {BAR: value}
    try:
        found = chart_json(value)
    except Refused as refusal:
        return {CHART: {"kind": "Altair", "refusal": str(refusal)}}
    return {CHART: chart_message(found[0], json.loads(found[1]))} if found else None


class Publisher(DisplayPublisher):
    def publish(self, data: Any, *_: Any, transient: Any = None, **__: Any) -> None:
        Shell.instance().displays.show(data, (transient or {}).get("display_id"))

    def clear_output(self, wait: bool = False) -> None:
        """Do nothing: what was printed stays."""


class LastExpression(DisplayHook):
    def __call__(self, result: Any = None) -> None:
        shell = Shell.instance()
        if result is not None and not shell.ends_in_semicolon:
            shell.user_ns["_"] = shell.last_result = result
            shell.displays.show(shell.formatter.format(result)[0])


class Shell(InteractiveShell):
    displays: Displays
    error: str | None = None
    source = ""
    cells = 0  # how many have been compiled
    last_result: Any = None
    system = InteractiveShell.system_raw  # `!command` needs no terminal this way
    inspector_class: Any = None  # declaring one imports it
    input_transformer_manager = Instance(Transformer, ())
    profile_dir = Instance(ProfileDir, allow_none=True)  # IPython's own declaration imports its whole application

    @classmethod
    def start(cls) -> "Shell":
        warnings.filterwarnings("ignore", "To exit: use|.* is non-interactive, and thus cannot be shown")
        cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
        shell = cls.instance(
            config=Config({"HistoryManager": {"enabled": False}}),
            ipython_dir=os.path.join(os.environ["XDG_CACHE_HOME"], "ipython"),
            colors="nocolor",
            compiler_class=Compiler,
            displayhook_class=LastExpression,
            display_pub_class=Publisher,
        )
        shell.user_ns_hidden.update(shell.user_ns)
        libraries.watch_imports()
        mappings.watch()
        return shell

    def execute(self, source: str) -> Message:
        self.displays, self.error, self.source = Displays(), None, source
        self.run_cell(source)  # type: ignore[no-untyped-call]
        restore_streams()
        with suppress(Exception):
            self._show_open_figures()
        with suppress(Exception):
            self.displays.finish()
        shown = self.displays
        return {"error": self.error, "images": shown.images, "tables": shown.tables, "charts": shown.charts}

    def _show_open_figures(self) -> None:
        """Show and close the figures of a backend such as Agg. The inline backend has shown its own."""
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            for number in pyplot.get_fignums():
                self.displays.show(self.formatter.format(pyplot.figure(number))[0])
                pyplot.close(number)

    def variables(self) -> dict[str, Any]:
        """Return what the code defined, without IPython's own names."""
        own, missing = self.user_ns_hidden, object()
        return {
            name: value
            for name, value in list(self.user_ns.items())
            if isinstance(name, str) and own.get(name, missing) is not value and name not in BOOKKEEPING
        }

    @property
    def ends_in_semicolon(self) -> bool:
        as_python = self.input_transformer_manager.transform_cell
        return ";" in self.source and bool(DisplayHook.semicolon_at_end_of_expression(as_python(self.source)))

    def init_display_formatter(self) -> None:
        self.formatter = self.display_formatter = Formatter(parent=self)

    def init_syntax_highlighting(self, changes: Any = None) -> None:
        self.pycolorize = lambda source: source

    @cached_property
    def inspector(self) -> Any:  # type: ignore[override]
        """IPython's inspector, made on first use: it is slow to make, and only `name?` needs it."""
        from IPython.core.oinspect import Inspector

        colors: Any = {"theme_name": self.colors} if version_info >= (9,) else {"scheme": self.colors}
        return Inspector(**colors, str_detail_level=0, parent=self)

    def init_inspector(self, changes: Any = None) -> None:
        """Do nothing, since `inspector` is made on first use. Only IPython 8 calls this."""

    def init_completer(self) -> None:
        """Do nothing: the sandbox needs no completion."""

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
        """Do nothing: `%matplotlib inline` calls this, and needs no event loop."""

    def _tee(self, channel: str) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # IPython would keep a copy of everything printed


def restore_streams() -> None:
    """Put stdout and stderr back, so that one cell cannot silence the rest. Dropping a stream's wrapper closes it."""
    for descriptor, name in (1, "stdout"), (2, "stderr"):
        setattr(sys, name, getattr(sys, f"__{name}__"))
        try:
            getattr(sys, name).flush()
        except ValueError:
            raw = io.FileIO(descriptor, "w", closefd=False)
            stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
            vars(sys).update({name: stream, f"__{name}__": stream})
