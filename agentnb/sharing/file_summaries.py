"""What the model is told about a file: enough to choose how to read it, with no guess at what it means."""

import itertools
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentnb.sharing.attachments import IMAGE_SUFFIXES, inspect_pdf
from agentnb.sharing.databases.engine import Table
from agentnb.sharing.value_summaries import ROWS, arrow_details
from agentnb.sharing.wording import clip, lines_within, one_line, row, some
from agentnb.support.words import plural

PEEK_BYTES = 1 << 16
PEEK_LINES = 20
SHEETS = 5
SHEET_ROWS = 8
SHEET_COLUMNS = 20


def peek(path: Path) -> list[str]:
    suffix = path.suffix.lower()
    try:
        return READERS.get(suffix, _start)(path)
    except Exception as error:  # each reader has errors of its own for a damaged or misnamed file
        return [f"It cannot be read as {suffix} ({type(error).__name__}).", *_start(path)]


def database_details(tables: list[Table]) -> list[str]:
    described = []
    for name, columns, rows in tables[:100]:
        count = "" if rows is None else f", {plural(rows, 'row')}"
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


def _workbook(path: Path) -> list[str]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # about styles, which are not read
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = book.worksheets[:SHEETS]
        lines = [f"Workbook with {plural(len(book.sheetnames), 'sheet')}: {some([*map(repr, book.sheetnames)], 20)}"]
        for sheet in sheets:
            lines += lines_within(_sheet(sheet), 3000 // len(sheets))
    return lines


def _sheet(sheet: Any) -> list[str]:
    """Describe a sheet's first rows, numbered and as they stand, so that a title above the header shows as one."""
    size = f", {sheet.max_row:,} × {sheet.max_column:,}" if sheet.max_row and sheet.max_column else ""
    hidden = "" if sheet.sheet_state == "visible" else ", hidden"
    sheet.reset_dimensions()  # some programs state them wrongly
    lines = []
    for number, values in enumerate(itertools.islice(sheet.iter_rows(values_only=True), 200), 1):
        cells = ["" if value is None else value for value in values]
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            more = " | …" if len(cells) > SHEET_COLUMNS else ""
            lines.append(clip(f"  row {number}: {row(cells[:SHEET_COLUMNS])}{more}", 400))
        if len(lines) == SHEET_ROWS:
            break
    return [f"Sheet {sheet.title!r}{size}{hidden}:", *(lines or ["  (nothing in its first rows)"])]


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
        return [f"{image.format} image, {image.width:,} × {image.height:,}, {one_line(image.mode)}"]


READERS: dict[str, Callable[[Path], list[str]]] = {
    ".xlsx": _workbook,
    ".xlsm": _workbook,
    ".parquet": _parquet,
    ".zip": _archive,
    ".pdf": lambda path: [inspect_pdf(path)[0]],
    **dict.fromkeys(IMAGE_SUFFIXES, _image),
}
