"""Plotly figures, Altair charts and pandas Stylers as plain data. The kernel uses this too, for what a tool returns."""

import copy
import json
import re
import sys
from typing import Any

from .wire import Refused

VALUE_CLASS = re.compile(r"(foot\d+_)*data|col_heading|blank col")  # of a cell in a Styler's table
MAX_ALTAIR_ROWS = 100_000  # more would pass the limit on a chart's size, after a long wait
MAX_STYLED_CELLS = 200_000  # that can be pulled; pandas shows about as many


def chart_json(value: Any) -> tuple[str, str] | None:
    """Return a chart's library and its JSON, with its data inline. None for any other value."""
    if (plotly := sys.modules.get("plotly.basedatatypes")) and isinstance(value, plotly.BaseFigure):
        return "Plotly", value.to_json()
    if (altair := sys.modules.get("altair")) and isinstance(value, altair.TopLevelMixin):
        try:
            with altair.data_transformers.enable("default", max_rows=MAX_ALTAIR_ROWS):
                return "Altair", json.dumps(value.to_dict(), default=str)
        except altair.MaxRowsError:
            raise Refused(f"it has over {MAX_ALTAIR_ROWS:,} rows (aggregate or sample its data)") from None
    return None


def is_styler(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas.io.formats.style"), "Styler", ()))


def styled_parts(styler: Any) -> tuple[Any, list[list[str]], str | None, bool]:
    """Return what `pull` keeps of a Styler: the data that shows, its text, the caption and whether the index shows."""
    rows = sorted(set(range(len(styler.index))).difference(styler.hidden_rows))
    columns = sorted(set(range(len(styler.columns))).difference(styler.hidden_columns))
    if len(rows) * len(columns) > MAX_STYLED_CELLS:
        raise Refused(f"a Styler may have {MAX_STYLED_CELLS:,} cells. Pull its data instead")
    data = styler.data.iloc[rows, columns]
    texts = [
        [str(styler._display_funcs[row, column](value)) for column, value in zip(columns, values, strict=True)]
        for row, (_, *values) in zip(rows, data.itertuples(name=None), strict=True)
    ]
    return data, texts, str(styler.caption) if styler.caption else None, not all(styler.hide_index_)


def plain_head(styler: Any, rows: int) -> Any:
    """Copy a Styler's first rows without their colours. Laying it out would otherwise visit every cell."""
    head = copy.copy(styler)
    head.data = styler.data.iloc[: rows + len(styler.hidden_rows)]
    head.index, head._todo = head.data.index, []
    head.concatenated = [plain_head(footer, rows) for footer in styler.concatenated]
    return head


def styled_cells(styler: Any, rows: int, columns: int) -> tuple[list[str], list[list[str]], list[int]]:
    """Return the headings, the first rows and the shape of a Styler's table, as it formats them."""
    laid_out = plain_head(styler, rows)._render(False, False, rows, columns)

    def texts(row: list[Any]) -> tuple[list[str], list[str]]:
        """Split what shows of a row into its labels and its values."""
        shown = [cell for cell in row if cell["is_visible"] and "_trim" not in cell["class"]]
        labels = sum(not VALUE_CLASS.match(cell["class"]) for cell in shown)
        words = [str(cell["display_value"]).replace("&nbsp;", "") for cell in shown]
        return words[:labels], words[labels:]

    def joined(words: Any) -> str:
        return ", ".join(filter(None, words))

    body = [[*([joined(labels)] if labels else []), *values] for labels, values in map(texts, laid_out["body"])]
    body = [row for row in body if row][:rows]
    head = [joined(levels) for levels in zip(*(texts(row)[1] for row in laid_out["head"]), strict=False)]
    width = len(body[0]) if body else len(head)
    names = zip(styler.index.names, styler.hide_index_, strict=True)
    index = joined(str(name) for name, is_hidden in names if name is not None and not is_hidden)
    head = [index, *head] if width == len(head) + 1 else head or [""] * width
    height = sum(len(table.index) - len(table.hidden_rows) for table in (styler, *styler.concatenated))
    return head, body, [height, len(styler.columns) - len(styler.hidden_columns)]
