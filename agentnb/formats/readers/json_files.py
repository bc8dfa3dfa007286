"""JSON and JSON Lines files as values, within limits."""

import codecs
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pydantic_core

from agentnb.errors import UsageError
from agentnb.formats.readers.conversation import Malformed, Notes
from agentnb.support.redaction import redact
from agentnb.support.words import size

MAX_FILE_BYTES = 1_000_000_000
MAX_DEPTH = 100
LINE_SUFFIXES = (".jsonl", ".ndjson")
TOO_DEEP = f"it nests deeper than the limit of {MAX_DEPTH} levels"

# Python writes NaN for a missing number, and JSON has null for that.
DECODER = json.JSONDecoder(parse_constant=lambda name: None)
SPACE = re.compile(r"\s*")
IN_MEMORY = Path("data")  # what messages and names call an object that was given in place of a file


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
    """Read a value for each line, or for each document that spans lines."""
    with reading(path):
        if (length := path.stat().st_size) > MAX_FILE_BYTES:
            raise Refused(path, f"it has {size(length)}, and the limit for one file is {size(MAX_FILE_BYTES)}")
        data = path.read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell's `>` writes
        with suppress(UnicodeError):
            data = data.decode("utf-16").encode()
    data = without_keys(data)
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
                return documents(path, data, number)
            if number < len(lines) or not line.lstrip().startswith((b"{", b"[")):
                raise Refused(path, explained(error), number) from None
            notes.skipped["cut-off last line"] += 1
    return records


def record_of(value: object) -> Record:
    """Read an object in memory as the JSON that its library would save."""
    for method in ("all_messages", "to_input_list"):  # a run's result, in Pydantic AI and the OpenAI Agents SDK
        if callable(messages := getattr(value, method, None)):
            value = messages()
    try:
        return Record(IN_MEMORY, 0, parsed(without_keys(encoded(value))))
    except (Malformed, ValueError, TypeError, RecursionError) as error:
        raise Refused(IN_MEMORY, f"it is neither a path nor data that JSON can hold ({error!s:.200})") from None


def encoded(value: object) -> bytes:
    def plain(member: Any) -> Any:
        if hasattr(member, "get_span_context"):  # an OpenTelemetry span
            return json.loads(member.to_json())
        raise TypeError(f"it has a {type(member).__name__}")

    def default(member: Any) -> Any:
        return pydantic_core.to_jsonable_python(member, bytes_mode="base64", fallback=plain)

    return json.dumps(value, default=default).encode()


def without_keys(data: bytes) -> bytes:
    return redact(data.decode("latin-1")).encode("latin-1")  # byte for byte, but for keys


def lines_in(records: Sequence[Record]) -> Sequence[Record]:
    """Unwrap lines that were saved as one JSON list."""
    is_wrapped = len(records) == 1 and isinstance(records[0].value, list)
    return [Record(records[0].path, records[0].line, line) for line in records[0].value] if is_wrapped else records


def take_each(records: Sequence[Record], take: Callable[[Any], object]) -> None:
    """Call `take` with each value, and name the line of one that it finds malformed."""
    for record in records:
        try:
            take(record.value)
        except Malformed as error:
            raise Refused(record.path, str(error), record.line) from None


def documents(path: Path, data: bytes, first_line: int) -> list[Record]:
    """Read a document that spans lines, or several in a row, as `jq` and console exporters print them."""
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        with suppress(msgspec.DecodeError):
            return [Record(path, first_line, checked(msgspec.json.decode(data)))]
        text, records, line, counted, end = data.decode(), [], 1, 0, 0
        while (start := SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = DECODER.raw_decode(text, start)
            line, counted = line + text.count("\n", counted, start), start
            records.append(Record(path, line, checked(value)))
        return records
    except RecursionError:
        raise Refused(path, TOO_DEEP, first_line) from None
    except json.JSONDecodeError as error:
        raise Refused(path, explained(error), first_line if path.suffix in LINE_SUFFIXES else error.lineno) from None
    except UnicodeDecodeError as error:
        raise Refused(path, explained(error), data.count(b"\n", 0, error.start) + 1) from None
    except (Malformed, ValueError) as error:
        raise Refused(path, str(error), first_line) from None


def explained(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "it is not UTF-8 text" if isinstance(error, UnicodeDecodeError) else str(error)


def parsed(data: bytes) -> Any:
    """Read JSON quickly, or else with the library that takes NaN and lone surrogates, and says what is wrong."""
    try:
        value = msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError):
        return loads(data.decode())
    except RecursionError:
        raise Malformed(TOO_DEEP) from None
    return checked(value) if data.count(b"[") + data.count(b"{") > MAX_DEPTH else value


def loads(text: str) -> Any:
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise Malformed(TOO_DEEP) from None
    return checked(value) if text.count("[") + text.count("{") > MAX_DEPTH else value


def checked(value: Any) -> Any:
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
