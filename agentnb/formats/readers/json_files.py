"""JSON and JSON Lines files as values, within limits."""

import codecs
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from agentnb.errors import UsageError
from agentnb.formats.readers.conversation import Malformed, Notes
from agentnb.support.redaction import redact
from agentnb.support.words import size

MAX_FILE_BYTES = 1_000_000_000
MAX_DEPTH = 100
TOO_DEEP = f"it nests deeper than the limit of {MAX_DEPTH} levels"

# Python writes NaN for a missing number, and JSON has null for that.
decode = json.JSONDecoder(parse_constant=lambda name: None).decode


class Record(NamedTuple):
    path: Path
    line: int
    value: Any


class Refused(UsageError):
    """Nothing of this file was imported."""

    def __init__(self, path: Path, cause: str, line: int | None = None) -> None:
        super().__init__(redact(f"Cannot import {path}{f', line {line}' if line else ''}: {cause}."))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(path, error.strerror or str(error)) from None


def records_of(path: Path, notes: Notes) -> list[Record]:
    """A value for each line, or one for a file that is a single document."""
    with reading(path):
        if (length := path.stat().st_size) > MAX_FILE_BYTES:
            raise Refused(path, f"it has {size(length)}, and the limit for one file is {size(MAX_FILE_BYTES)}")
        data = redact(path.read_bytes().decode("latin-1")).encode("latin-1")  # byte for byte, but for keys
    records: list[Record] = []
    lines = data.split(b"\n")
    for number, line in enumerate(lines, 1):
        line = line.removeprefix(codecs.BOM_UTF8)
        if not line or line.isspace():
            continue
        try:
            records.append(Record(path, number, parsed(line)))
        except Malformed as error:
            raise Refused(path, str(error), number) from None
        except ValueError as error:
            if not records:
                return [document(path, data, number)]
            if number < len(lines) or not line.lstrip().startswith((b"{", b"[")):
                raise Refused(path, explained(error), number) from None
            notes.skipped["cut-off last line"] += 1
    return records


def document(path: Path, data: bytes, first_line: int) -> Record:
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return Record(path, first_line, parsed(data))
    except json.JSONDecodeError as error:
        raise Refused(path, explained(error), error.lineno if path.suffix == ".json" else first_line) from None
    except UnicodeDecodeError as error:
        raise Refused(path, explained(error), data.count(b"\n", 0, error.start) + 1) from None
    except (Malformed, ValueError) as error:
        raise Refused(path, str(error), first_line) from None


def explained(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "it is not UTF-8 text" if isinstance(error, UnicodeDecodeError) else str(error)


def parsed(data: bytes) -> Any:
    return loads(data.decode())


def loads(text: str) -> Any:
    try:
        value = decode(text)
    except RecursionError:
        raise Malformed(TOO_DEEP) from None
    if text.count("[") + text.count("{") > MAX_DEPTH:
        check_depth(value)
    return value


def check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            member
            for container in level
            for member in (container.values() if type(container) is dict else container)
            if type(member) is dict or type(member) is list
        ]
        if not level:
            return
    raise Malformed(TOO_DEEP)
