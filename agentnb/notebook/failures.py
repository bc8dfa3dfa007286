"""A cell that raised, and what it reads of the notebook."""

import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from agentnb.notebook.cells_above import AGENTNB_CELL, UNSTABLE, bounded
from agentnb.notebook.notebook import Notebook
from agentnb.reproduction.effects import names_used
from agentnb.sharing.libraries import is_a, is_installed
from agentnb.support.digests import normalized

DATA = {
    "pandas": ("DataFrame", "Series"),
    "polars": ("DataFrame", "Series"),
    "pyarrow": ("Table",),
    "numpy": ("ndarray",),
}
CELL_FILE = re.compile(r'(?<=File ")[^"]*(ipykernel_\d+/\d+\.py|<ipython-input-[^>]*>)')


class Failure(NamedTuple):
    source: str
    traceback: str


class Names(NamedTuple):
    """The notebook's variables that some code uses."""

    data: dict[str, Any]  # tables and arrays
    imports: dict[str, str]  # the statement that makes each
    others: dict[str, str]  # the type of each


def last_failure(notebook: Notebook) -> Failure | None:
    """Find the latest of the user's own cells whose last execution raised, and that is still as it was then."""
    page, later = notebook.cell.page, set[str]()
    sources = {normalized(cell.source) for cell in page.cells}
    for execution in filter(None, [*reversed(notebook.executions.all), notebook.executions.before]):
        source = normalized(execution.source)
        is_gone = page.origin == "live" and source not in sources
        if execution.error and not (is_gone or later & {execution.id, source} or AGENTNB_CELL.search(source)):
            return Failure(execution.source, as_text(execution.error))
        later.update(filter(None, [execution.id, source]))
    return None


def as_text(error: traceback.TracebackException) -> str:
    """Format a traceback from the cell on, so that it reads the same each time. It shows no variable's value."""
    error.stack[:] = [frame for frame in error.stack if "/IPython/core/" not in frame.filename]
    return bounded(UNSTABLE.sub("…", CELL_FILE.sub("<cell>", "".join(error.format()))).strip())


def names_of(source: str, notebook: Notebook) -> Names:
    names, hidden = Names({}, {}, {}), notebook.shell.user_ns_hidden
    # Elsewhere a query's words name tables and columns, and a variable that is called the same must not be shared.
    in_queries = any(is_duckdb(value) for _, value in defined(names_used(source), notebook.variables))
    for name, value in defined(names_used(source, in_queries), notebook.variables):
        if name in hidden and hidden[name] is value:
            continue
        if any(is_a(value, library, *kinds) for library, kinds in DATA.items()):
            names.data[name] = value
        elif statement := import_of(name, value):
            names.imports[name] = statement
        else:
            names.others[name] = type(value).__name__
    return names


def is_duckdb(value: Any) -> bool:
    return value is sys.modules.get("duckdb", ...) or is_a(value, "duckdb", "DuckDBPyConnection")


def defined(names: set[str], variables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((name, variables[name]) for name in sorted(names) if name in variables)


def import_of(name: str, value: Any) -> str | None:
    """Write the import that gives `value`, if it is an installed module, or a function or a class of one."""
    if isinstance(value, ModuleType):
        statement, module, own = f"import {value.__name__}", value.__name__, value.__name__
    elif callable(value):
        try:
            module, own = value.__module__, value.__name__
            if getattr(sys.modules[module], own) is not value:
                return None
        except Exception:  # a proxy's `__getattr__` may raise anything
            return None
        statement = f"from {module} import {own}"
    else:
        return None
    return (statement if own == name else f"{statement} as {name}") if is_installed(module) else None
