"""The newest events of a DuckDB log, on their way into its table.

DuckDB takes milliseconds to attach a file, commit an insert and let go; a synced line in a plain file takes a fraction
of one. So an append is a line here, and the lines go into the table together, before anything reads it.
"""

import json
import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path

from agentnb.errors import LogError
from agentnb.store.database import Row
from agentnb.store.duckdb.blob_folder import sync_folder
from agentnb.store.duckdb.file_locks import open_private
from agentnb.store.payloads import encode


def write_line(file: FileIO, rows: Sequence[Row], contents: Mapping[str, str]) -> int:
    """Add a whole line or nothing to a tail's file, and return the line's size."""
    batch = encode([rows, contents])
    line, written = b"%08x %b\n" % (zlib.crc32(batch), batch), 0
    try:
        while written < len(line):
            written += file.write(line[written:])
    except OSError:
        with suppress(OSError):
            file.truncate(file.seek(0, os.SEEK_END) - written)
        raise
    return written


class Tail:
    """The tail of an attached log. `rows` and `contents` are what its file holds."""

    def __init__(self, path: Path) -> None:
        is_new = not path.exists()
        self.rows: list[Row] = []
        self.contents: dict[str, str] = {}
        self.size = 0
        self._file = open(path, "a+b", buffering=0, opener=open_private)  # noqa: SIM115
        try:
            if is_new:
                sync_folder(path.parent)
            self._read(path)
        except BaseException:
            self.close()
            raise

    def add(self, rows: Sequence[Row], contents: Mapping[str, str]) -> None:
        self._note(rows, contents, write_line(self._file, rows, contents))

    def clear(self) -> None:
        self.rows, self.contents, self.size = [], {}, 0
        self._file.truncate(0)

    def close(self) -> None:
        self._file.close()

    def _note(self, rows: Sequence[Row], contents: Mapping[str, str], size: int) -> None:
        self.rows += rows
        self.contents |= contents
        self.size += size

    def _read(self, path: Path) -> None:
        self._file.seek(0)
        lines = self._file.readall().splitlines(keepends=True)
        for number, line in enumerate(lines, 1):
            if line[:9] == b"%08x " % zlib.crc32(line[9:-1]):
                rows, contents = json.loads(line[9:])
                self._note(rows, contents, len(line))
            elif number == len(lines) and (b"\0" in line or not line.endswith(b"\n")):  # torn, so never acknowledged
                self._file.truncate(self.size)
            else:
                raise LogError(f"Line {number} of {path} is damaged. Delete the file to give up the events in it.")
