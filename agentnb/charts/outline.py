"""What a chart shows, whichever library it is for: enough to describe it, list its data and sketch it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from agentnb.messages import Json
from agentnb.support.words import listed, plural, shortened

Mark = Literal["points", "line", "area", "bar", "histogram", "box", "heatmap", "pie", "rule", "label"]
MOST_NAMED = 12
MOST_ROWS, MOST_COLUMNS, LONGEST_CELL = 20, 30, 200


@dataclass
class Series:
    kind: str  # in the library's word
    mark: Mark | None  # None if a sketch would not be true to it
    data: pd.DataFrame  # for a mark: x and y; z too for a heatmap; labels and values for a pie
    name: str = ""
    panel: tuple[Any, str] = (None, "")  # what tells its panel from the others, and that panel's heading
    titles: dict[str, str] = field(default_factory=dict)  # of the data's columns
    is_horizontal: bool = False
    stacking: Literal["stack", "group", "overlay"] = "stack"
    log_axes: str = ""  # "x", "y" or both
    unreduced: str = ""  # a column that the chart sums or averages, so that its range is not the axis's
    is_source: bool = False  # the data is what the chart starts from, under its own column names


@dataclass
class Outline:
    title: str = ""
    series: list[Series] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def description(self) -> str:
        """Say what is drawn: the kind, the axes with their ranges, and the series with their sizes."""
        if not self.series:
            return "empty"
        panels = len({series.panel for series in self.series})
        kinds = each_once([series.kind for series in self.series]) + (f" in {panels} panels" if panels > 1 else "")
        sizes: Counter[str] = Counter()
        is_mixed = len({series.kind for series in self.series}) > 1
        for series in self.series:
            sizes[f"{series.name} {series.kind}" if is_mixed else series.name] += len(series.data)
        named = each_once([f"{brief(name) or 'unnamed'} ({plural(size, 'point')})" for name, size in sizes.items()])
        counted = f"{len(sizes)} series: {named}" if len(sizes) > 1 else plural(sum(sizes.values()), "point")
        counted += " before its own transforms" if any(series.is_source for series in self.series) else ""
        axes = list(dict.fromkeys(axis for series in self.series for axis in series.titles.items()))[:MOST_NAMED]
        return "; ".join([kinds, *(self._axis(*axis) for axis in axes), counted, *self.remarks])

    def _axis(self, role: str, title: str) -> str:
        along = [one for one in self.series if one.titles.get(role) == title and role in one.data and len(one.data)]
        columns = [one.data[role] for one in along if role != one.unreduced and not one.is_source]
        title = brief(title)
        values = pd.concat(columns).dropna() if columns else pd.Series([])
        if values.empty:
            return f"{role}: {title or 'untitled'}"
        if values.dtype.kind in "iufM":
            extent = " to ".join(dict.fromkeys([cell(values.min()), cell(values.max())]))
        else:
            distinct = values.astype(str).unique()
            extent = ", ".join(map(brief, distinct[:5])) + (f"… {len(distinct):,} in all" if len(distinct) > 5 else "")
        return f"{role}: {title} ({extent})" if title else f"{role}: {extent}"

    def table(self) -> Json | None:
        """Give the first rows of the data, as text. Each series has its share of them."""
        filled = [series for series in self.series if len(series.data)]
        if not filled:
            return None
        total, rows = sum(len(series.data) for series in filled), []
        each = MOST_ROWS if total <= MOST_ROWS else max(MOST_ROWS // len(filled), 1)
        for series in filled[:MOST_ROWS]:
            name = " ".join(filter(None, [series.name, series.panel[1]])) or series.kind
            for row in series.data.iloc[:each, :MOST_COLUMNS].to_dict("records"):
                named = {heading(series, str(role)): value for role, value in row.items()}
                rows.append({"series": name} | named if len(filled) > 1 else named)
        columns = list(dict.fromkeys(column for row in rows for column in row))
        return {
            "columns": [column[:LONGEST_CELL] for column in columns[:MOST_COLUMNS]],
            "rows": [[cell(row.get(column, "")) for column in columns[:MOST_COLUMNS]] for row in rows],
            "shape": [total, len(columns)],
        }


def heading(series: Series, role: str) -> str:
    title = None if series.is_source or role == series.unreduced else series.titles.get(role)
    return title if title and list(series.titles.values()).count(title) == 1 else role


def each_once(words: list[str]) -> str:
    return listed(list(dict.fromkeys(words)), MOST_NAMED)


def brief(text: str) -> str:
    return shortened(" ".join(text.split()), 80)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
    return str(value).removesuffix(" 00:00:00")[:LONGEST_CELL]


def column(values: Any) -> "pd.Series[Any]":
    """Make a column of JSON values, in which dates are text."""
    made: pd.Series[Any] = pd.Series(values).infer_objects()
    first = next(iter(made.dropna()), None)
    if isinstance(first, str) and first[:4].isdigit() and first[4:5] == first[7:8] == "-":
        try:
            return pd.to_datetime(made, format="ISO8601").dt.tz_localize(None)
        except (ValueError, TypeError, AttributeError):  # not all are dates, or their offsets differ
            pass
    return made
