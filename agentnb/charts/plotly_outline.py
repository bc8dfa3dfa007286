"""Reads the outline of a Plotly figure."""

import base64
import html
import re
from typing import Any

import numpy as np
import pandas as pd

from agentnb.charts.outline import MOST_COLUMNS, Mark, Outline, Series, column
from agentnb.messages import Json
from agentnb.support.words import plural

ARRAYS = (
    *("x", "y", "z", "labels", "parents", "values", "r", "theta", "a", "b", "c"),
    *("open", "high", "low", "close", "locations", "lat", "lon"),
)
MARKS: dict[str, Mark] = {
    "bar": "bar",
    "histogram": "histogram",
    "box": "box",
    "violin": "box",
    "heatmap": "heatmap",
    "pie": "pie",
    "scatter": "points",
    "line": "line",
    "area": "area",
}
# With one of these, what is drawn is not simply the data.
RESHAPING = ("base", "cumulative", "groupnorm", "histnorm", "q1", "transpose", "x0", "y0")
MOST_TRACES = 300
TAG = re.compile(r"</?[a-zA-Z][^<>]*>")


def outline(figure: Json) -> Outline:
    layout, frames = figure.get("layout", {}), len(figure.get("frames", ()))
    traces = [trace for trace in figure.get("data", ()) if trace.get("visible", True) is True]
    remarks = [f"the first of {plural(frames, 'frame')}"] if frames else []
    remarks += [f"only the first {MOST_TRACES} of {len(traces):,} traces"] if len(traces) > MOST_TRACES else []
    return Outline(title_of(layout), [series_of(trace, layout) for trace in traces[:MOST_TRACES]], remarks)


def series_of(trace: Json, layout: Json) -> Series:
    kind, data = kind_of(trace), data_of(trace)
    axes = {role: trace.get(f"{role}axis", role) for role in "xy"}
    settings = {role: layout.get(f"{role}axis{name[1:]}", {}) for role, name in axes.items()}
    series = Series(kind, MARKS.get(kind), data, plain(trace.get("name", "")))
    series.titles = dict.fromkeys(map(str, data), "")
    for role, axis in settings.items():
        if title := title_of(axis) or title_of(layout.get(f"{role}axis{axis.get('matches', '')[1:]}", {})):
            series.titles[role] = title
    series.panel = (*axes.values(), str(trace.get("domain"))), heading_of(settings, layout)
    series.is_horizontal = trace.get("orientation") == "h" or list(data) == [
        {"histogram": "y", "box": "x", "violin": "x"}.get(kind)
    ]
    series.log_axes = "".join(role for role, axis in settings.items() if axis.get("type") == "log")
    mode = layout.get("barmode", "group") if kind != "area" else "stack" if trace.get("stackgroup") else "overlay"
    series.stacking = "group" if mode == "group" else "overlay" if mode == "overlay" else "stack"
    if kind == "histogram":
        read_histogram(series, trace)
    is_nested = any(isinstance(value, list) for value in data.head(1).to_numpy().ravel())  # categories in levels
    if is_nested or layout.get("barnorm") or any(trace.get(name) not in (None, "", " ") for name in RESHAPING):
        series.mark = None
    return series


def read_histogram(series: Series, trace: Json) -> None:
    """Keep a histogram's second column only if it is summed. One of categories is a bar chart."""
    along, across = "yx" if series.is_horizontal else "xy"
    function = trace.get("histfunc", "count") if across in series.data else "count"
    if along not in series.data or function not in ("count", "sum"):
        series.mark = None
    elif function == "count":
        series.data = series.data[[along]]
    series.unreduced = across


def kind_of(trace: Json) -> str:
    kind = str(trace.get("type", "scatter"))
    if kind not in ("scatter", "scattergl"):
        return kind
    if trace.get("stackgroup") or trace.get("fill") == "tozeroy":
        return "area"
    return "line" if "lines" in trace.get("mode", "lines") else "scatter"


def data_of(trace: Json) -> pd.DataFrame:
    arrays = {name: array(trace[name]) for name in ARRAYS if isinstance(trace.get(name), dict | list)}
    if dimensions := trace.get("dimensions"):
        arrays = {
            plain(one.get("label", n)): array(one.get("values", [])) for n, one in enumerate(dimensions[:MOST_COLUMNS])
        }
    elif cells := trace.get("cells", {}).get("values"):
        names = dict(enumerate(trace.get("header", {}).get("values", ())))
        arrays = {plain(names.get(n, n)): array(values) for n, values in enumerate(cells[:MOST_COLUMNS])}
    elif links := trace.get("link"):
        arrays = {name: array(links.get(name, [])) for name in ("source", "target", "value")}
    elif "value" in trace and not arrays:
        arrays = {"value": [trace["value"]]}
    if len(arrays.get("z", ())) and np.ndim(arrays["z"][0]) == 1:
        return grid(arrays)
    data = pd.DataFrame(
        {name: column(list(values) if np.ndim(values[:1]) > 1 else values) for name, values in arrays.items()}
    )
    if kind_of(trace) in ("scatter", "line", "area", "bar") and len(data.columns) == 1:
        data["y" if "x" in data else "x"] = range(len(data))
    return data


def grid(arrays: Json) -> pd.DataFrame:
    """Give a row to each cell of a matrix."""
    z = np.array(arrays["z"], dtype=float)
    x, y = (
        column(arrays[name] if np.shape(arrays.get(name, [])) == (size,) else range(size))
        for name, size in zip("xy", z.shape[::-1], strict=True)
    )
    return pd.DataFrame({"x": np.tile(x, len(y)), "y": np.repeat(y.to_numpy(), len(x)), "z": z.ravel()})


def array(values: Any) -> Any:
    """Read a list, or a NumPy array as Plotly encodes it."""
    if isinstance(values, list):
        return [plain(value) if isinstance(value, str) else value for value in values]
    numbers = np.frombuffer(base64.b64decode(values["bdata"]), values["dtype"].removesuffix("c"))
    shape = [int(size) for size in str(values.get("shape", -1)).split(",")]
    return numbers.reshape(shape) if numbers.size else numbers


def with_arrays(value: Any) -> Any:
    """Copy part of a figure, with NumPy arrays in place of their encodings."""
    if isinstance(value, dict):
        return array(value) if "bdata" in value else {name: with_arrays(item) for name, item in value.items()}
    return [with_arrays(item) for item in value] if isinstance(value, list) else value


def heading_of(axes: dict[str, Json], layout: Json) -> str:
    """Find a facet's or a subplot's heading: the annotations on the page that stand above or beside it."""
    (left, right), (bottom, top) = (axis.get("domain", (0, 1)) for axis in axes.values())
    found = []
    for note in layout.get("annotations", ())[:MOST_TRACES]:
        if note.get("xref") == note.get("yref") == "paper" and note.get("showarrow") is False:
            x, y = note.get("x", 0.5), note.get("y", 0.5)
            is_above = abs(x - (left + right) / 2) < 0.01 and note.get("yanchor") == "bottom" and y > top - 0.01
            is_beside = abs(y - (bottom + top) / 2) < 0.01 and note.get("textangle") == 90
            if is_above or is_beside:
                found.append((is_beside, y, plain(note.get("text", ""))))
    nearest = {is_beside: text for is_beside, _, text in sorted(found, reverse=True)}
    return ", ".join(reversed(nearest.values()))


def title_of(owner: Json) -> str:
    title = owner.get("title", "")
    return plain(title.get("text", "") if isinstance(title, dict) else title)


def plain(text: object) -> str:
    """Take Plotly's markup out of a text."""
    text = str(text)
    return html.unescape(TAG.sub("", text.replace("<br>", " "))) if "<" in text or "&" in text else text
