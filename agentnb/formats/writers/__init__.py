"""The formats of exports. Each is a module here with `write(bundle, blobs, path)`, and a line in `WRITERS`."""

import importlib
from pathlib import Path
from typing import NamedTuple

from agentnb.errors import UsageError
from agentnb.formats.bundle import Bundle, Carried
from agentnb.support.blobs import Blobs


class Writer(NamedTuple):
    module: str  # imported on first use, since some need large libraries
    what: str

    def write(self, bundle: Bundle, blobs: Blobs, path: Path) -> Carried:
        """Write the file, which is in a folder of its own. Returns what it carries besides events."""
        return importlib.import_module(f"{__name__}.{self.module}").write(bundle, blobs, path) or Carried()


WRITERS = {
    ".duckdb": Writer("log_file", "a log"),
    ".html": Writer("html_page", "a page"),
    ".json": Writer("atif", "an ATIF trajectory"),
    ".jsonl": Writer("atif", "one such a line"),
    ".parquet": Writer("parquet", "a table"),
}


def writer_for(path: Path) -> Writer:
    if path.suffix.lower() not in WRITERS:
        kinds = ", ".join(f"{writer.what} ({suffix})" for suffix, writer in WRITERS.items())
        raise UsageError(f"An export is {kinds} or a report (.ipynb), not {path.name}.")
    return WRITERS[path.suffix.lower()]
