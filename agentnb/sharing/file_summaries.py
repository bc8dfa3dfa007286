"""What the model is told about a file: enough to choose how to read it, with no guess at what it means."""

import itertools
import zipfile
from collections.abc import Callable
from pathlib import Path

from agentnb.sharing.attachments import IMAGE_SUFFIXES, inspect_pdf
from agentnb.sharing.databases.engine import Table
from agentnb.sharing.value_summaries import ROWS, arrow_details
from agentnb.sharing.wording import clip, lines_within, one_line, some
from agentnb.sharing.workbooks import workbook_details
from agentnb.support.words import plural

PEEK_BYTES = 1 << 16
PEEK_LINES = 20


def peek(path: Path) -> list[str]:
    suffix = path.suffix.lower()
    try:
        return READERS.get(suffix, _start)(path)
    except Exception as error:  # each reader has errors of its own for a damaged or misnamed file
        return [f"It cannot be read as {suffix} ({type(error).__name__}).", *_start(path)]


def database_details(tables: list[Table], rows_are_estimates: bool = False) -> list[str]:
    described = []
    for name, columns, rows, _ in tables[:100]:
        count = "" if rows is None else f", {'about ' if rows_are_estimates else ''}{plural(rows, 'row')}"
        described.append(clip(f"  {one_line(name, 80)}{count}: {some(columns, 40)}".removesuffix(": "), 1000))
    lines = lines_within(described, 3000)
    rest = [f"  … and {some([table.name for table in tables[len(lines) :]], 10)}"] if tables[len(lines) :] else []
    return ["Tables and views:", *lines, *rest] if tables else ["It has no tables."]


def _start(path: Path) -> list[str]:
    with path.open("rb") as file:
        start = file.read(PEEK_BYTES)
    if b"\0" in start:
        return [f"First bytes: {start[:64]!r}"]
    # A byte-order mark is spelled out: unseen, it would become a part of the first column's name.
    lines = [line.decode(errors="backslashreplace").replace("\ufeff", r"\ufeff") for line in start.splitlines()]
    width = 500 if len(lines) > 4 else 2500 // max(len(lines), 1)
    shown = lines_within((clip(line, width) for line in lines[:PEEK_LINES]), 3000)
    return ["Its text:" if shown == lines else "It begins:", *shown] if lines else []


def _parquet(path: Path) -> list[str]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        first = next(file.iter_batches(ROWS), None) or file.schema_arrow.empty_table()
        return [
            f"Parquet, {file.metadata.num_rows:,} × {first.num_columns:,}",
            *arrow_details(first, itertools.repeat(0)),
        ]


def _archive(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return [f"Archive of {plural(len(names), 'item')}: {some(names, 30)}"]


def _image(path: Path) -> list[str]:
    from PIL import Image

    with Image.open(path) as image:
        image.load()  # a file that was cut short still has its header
        return [f"{image.format} image, {image.width:,} × {image.height:,}, {one_line(image.mode)}"]


READERS: dict[str, Callable[[Path], list[str]]] = {
    ".xlsx": workbook_details,
    ".xlsm": workbook_details,
    ".parquet": _parquet,
    ".zip": _archive,
    ".pdf": lambda path: [inspect_pdf(path)[0]],
    **dict.fromkeys(IMAGE_SUFFIXES, _image),
}
