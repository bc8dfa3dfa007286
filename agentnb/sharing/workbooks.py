"""What the model is told about a workbook. It comes from the cells, since programs state a sheet's size wrongly."""

import itertools
import warnings
from pathlib import Path
from typing import Any

from agentnb.sharing.wording import clip, lines_within, one_line, some
from agentnb.support.words import plural

SHEETS = 5
SHEET_ROWS = 8
SHEET_COLUMNS = 20
MOST_CELLS = 50_000  # that are read of a workbook


def workbook_details(path: Path) -> list[str]:
    import openpyxl

    # The warnings are about styles, which are not read.
    with warnings.catch_warnings(action="ignore"), path.open("rb") as one, path.open("rb") as other:
        book = openpyxl.load_workbook(one, read_only=True)
        saved = openpyxl.load_workbook(other, read_only=True, data_only=True)
        sheets = book.worksheets[:SHEETS]
        lines = [f"Workbook with {plural(len(book.sheetnames), 'sheet')}: {some([*map(repr, book.sheetnames)], 20)}"]
        for sheet in sheets:
            lines += lines_within(_sheet(sheet, saved[sheet.title], MOST_CELLS // len(sheets)), 3000 // len(sheets))
    return lines


def _sheet(sheet: Any, saved: Any, room: int) -> list[str]:
    """Describe a sheet's first rows, numbered and as they stand, so that a title above the header shows as one."""
    sheet.reset_dimensions()
    saved.reset_dimensions()
    saved_rows, read = saved.iter_rows(), 0  # only as far as the last formula
    lines: list[str] = []
    unsaved: list[str] = []
    height = width = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if (room := room - max(len(cells), 1)) < 0:
            break
        if not (filled := [index for index, cell in enumerate(cells) if cell.value not in (None, "")]):
            continue
        height, width = number, max(width, filled[-1] + 1)
        texts = ["" if cell.value is None else one_line(cell.value) for cell in cells[: filled[-1] + 1]]
        if formulas := [index for index in filled if cells[index].data_type == "f"]:
            results, read = next(itertools.islice(saved_rows, number - read - 1, None)), number
            for index in formulas:
                formula, result = one_line(getattr(cells[index].value, "text", cells[index].value), 80), results[index]
                if result.value is None and result.data_type != "str":  # which is a formula's empty text
                    texts[index] = formula
                    unsaved.append(f"{cells[index].coordinate} {formula}")
                else:
                    texts[index] = (
                        f"{formula} [saved as {'empty text' if result.value is None else one_line(result.value)}]"
                    )
        if len(lines) < SHEET_ROWS:
            more = " | …" if len(texts) > SHEET_COLUMNS else ""
            lines.append(clip(f"  row {number}: {' | '.join(texts[:SHEET_COLUMNS])}{more}", 400))
    at_least = "at least " if room < 0 else ""
    size = f", {at_least}{height:,} × {width:,}" if height else ""
    heading = [f"Sheet {sheet.title!r}{size}{'' if sheet.sheet_state == 'visible' else ', hidden'}:"]
    if unsaved:
        count = f"{at_least}{plural(len(unsaved), 'formula')}"
        heading.append(f"  No value is saved for {count}, so pandas reads them as missing: {some(unsaved, 3)}")
    return [*heading, *(lines or ["  (nothing in its first rows)" if at_least else "  (empty)"])]
