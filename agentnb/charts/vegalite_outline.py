"""Reads the outline of a Vega-Lite spec, working out its aggregates as the browser would."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd

from agentnb.charts.outline import MOST_COLUMNS, Mark, Outline, Series, column
from agentnb.messages import Json

MARKS: dict[str, Mark] = {
    **dict.fromkeys(("point", "circle", "square", "tick"), "points"),
    "line": "line",
    "trail": "line",
    "area": "area",
    "bar": "bar",
    "boxplot": "box",
    "rect": "heatmap",
    "arc": "pie",
    "rule": "rule",
    "text": "label",
}
ROLES = {"heatmap": {"x": "x", "y": "y", "color": "z"}, "pie": {"color": "labels", "theta": "values"}}
AGGREGATES = {name: name for name in ("sum", "mean", "median", "min", "max")} | {
    "average": "mean",
    "count": "size",
    "distinct": "nunique",
    "stdev": "std",
}
PERIODS = {"year": "Y", "yearquarter": "Q", "yearmonth": "M", "yearmonthdate": "D"}
FACETS = ("facet", "row", "column")
MOST_SERIES, MOST_VIEWS, MOST_CHANNELS = 200, 40, 40


class View(NamedTuple):
    """A single mark, with what it inherits from the layers and facets around it."""

    mark: str = ""
    rows: Any = ()
    encoding: Json = {}  # noqa: RUF012  (a named tuple's default, never changed)
    place: tuple[int, ...] = ()
    is_transformed: bool = False


def outline(spec: Json) -> Outline:
    found = list(views(spec, View(), spec.get("datasets", {})))
    series = [one for view in found[:MOST_VIEWS] for one in series_of(view)]
    remarks = [f"only the first {MOST_VIEWS} of {len(found):,} marks"] if len(found) > MOST_VIEWS else []
    titles = (text_of(part.get("title")) for part in (spec, spec.get("spec", {}), *spec.get("layer", ())))
    return Outline(next(filter(None, titles), ""), series, remarks)


def views(spec: Json, outer: View, datasets: Json) -> Iterator[View]:
    data, facet = spec.get("data"), spec.get("facet", {})
    # A filter by a selection lets every row through until something is selected.
    steps = [step for step in spec.get("transform", ()) if step.get("filter") != {"param": param_of(step)}]
    view = outer._replace(
        rows=data.get("values", datasets.get(data.get("name"), ())) if data else outer.rows,
        encoding=outer.encoding | ({"facet": facet} if "field" in facet else facet) | spec.get("encoding", {}),
        is_transformed=outer.is_transformed or bool(steps) or "repeat" in spec,
    )
    if mark := spec.get("mark"):
        yield view._replace(mark=str(mark["type"] if isinstance(mark, dict) else mark))
    for inner in [*spec.get("layer", ()), *([spec["spec"]] if "spec" in spec else ())]:
        yield from views(inner, view, datasets)
    for number, inner in enumerate(spec.get("hconcat") or spec.get("vconcat") or spec.get("concat") or ()):
        yield from views(inner, view._replace(place=(*view.place, number)), datasets)


def param_of(step: Json) -> Any:
    return step["filter"].get("param") if isinstance(step.get("filter"), dict) else ""


def series_of(view: View) -> list[Series]:
    channels = dict(islice(channels_of(view.encoding), MOST_CHANNELS))
    rows = [row for row in view.rows if isinstance(row, dict)]
    fields = [
        channel["field"].replace("\\", "") for channel in channels.values() if isinstance(channel.get("field"), str)
    ]
    first = rows[0] if rows else {}
    names = [*(name for name in fields if name in first), *islice(first, MOST_COLUMNS)]  # those that it shows lead
    table = pd.DataFrame(rows, columns=list(dict.fromkeys(names)))
    try:
        return drawn_series(view, channels, table)
    except (KeyError, TypeError, ValueError, AttributeError):  # it takes more of Vega-Lite than is known here
        titles: dict[str, str] = {
            name: title_of(channels[name]) for name in ("x", "y", "theta", "color") if name in channels
        }
        return [Series(view.mark, None, table, panel=(view.place, ""), titles=titles, is_source=True)]


def channels_of(encoding: Json) -> Iterator[tuple[str, Json]]:
    """Yield the channels that show data. Each field of a list, such as a tooltip's, is one."""
    for name, given in encoding.items():
        for number, channel in enumerate(given if isinstance(given, list) else [given]):
            if isinstance(channel, dict):
                channel = channel["condition"] if "field" in channel.get("condition", ()) else channel
                if channel.keys() & {"field", "aggregate", "datum"}:
                    yield f"{name} {number}" if number else name, channel


def drawn_series(view: View, channels: dict[str, Json], table: pd.DataFrame) -> list[Series]:
    mark = MARKS[view.mark]
    binned = [name for name, channel in channels.items() if channel.get("bin")]
    is_normalised = any(channel.get("stack") in ("normalize", "center") for channel in channels.values())
    if view.is_transformed or is_normalised or channels.keys() & {"x2", "y2"}:
        raise ValueError("the marks are not simply the data")
    data = pd.DataFrame({name: values_of(channel, table) for name, channel in channels.items()})
    roles = ROLES.get(mark, {name: name for name in "xy" if name in channels})
    titles = {role: title_of(channels[name]) for name, role in roles.items()}
    if binned:
        counted = channels["y" if binned[0] == "x" else "x"].get("aggregate") == "count"
        if mark != "bar" or binned[0] not in roles or not counted:
            raise ValueError("not a plain histogram")
        mark, roles = "histogram", {binned[0]: binned[0]}
    else:
        data = aggregated(data, channels)
    is_horizontal = binned == ["y"] or (
        mark in ("bar", "box") and is_amount(channels.get("x")) and not is_amount(channels.get("y"))
    )
    along, across = "yx" if is_horizontal else "xy"
    if along in roles and (order := channels[along].get("sort", "ascending")) is not None:
        by = across if order in (across, f"-{across}") else along
        data = data.sort_values(by, ascending=order not in ("descending", f"-{across}"), kind="stable")
    is_named = "color" in channels and "color" not in roles and channels["color"].get("type") != "quantitative"
    facets = [name for name in FACETS if name in channels]
    keys = [*facets, *(["color"] if is_named else []), *(["detail"] if "detail" in channels else [])]
    groups = data.groupby(keys, dropna=False) if keys else [((), data)]
    if len(groups) > MOST_SERIES:
        raise ValueError("too many series")
    return [
        Series(
            "histogram" if binned else view.mark,
            mark,
            part[list(roles)].rename(columns=roles),
            str(labels[len(facets)]) if is_named else "",
            (view.place, ", ".join(map(str, labels[: len(facets)]))),
            titles,
            is_horizontal,
            "group"
            if f"{along}Offset" in channels
            else "stack"
            if channels.get(across, {}).get("stack", True)
            else "overlay",
            "".join(name for name in "xy" if (channels.get(name, {}).get("scale") or {}).get("type") == "log"),
        )
        for labels, part in groups
    ]


def values_of(channel: Json, table: pd.DataFrame) -> "pd.Series[Any]":
    if channel.get("aggregate") == "count" or "datum" in channel:
        return column([channel.get("datum", 1)] * max(len(table), "datum" in channel))
    values = column(table[channel["field"].replace("\\", "")])
    if unit := channel.get("timeUnit"):
        values = values.dt.month if unit == "month" else values.dt.to_period(PERIODS[unit]).dt.start_time
    return values


def aggregated(data: pd.DataFrame, channels: dict[str, Json]) -> pd.DataFrame:
    """Group by every channel that has no aggregate."""
    functions = {name: AGGREGATES[channel["aggregate"]] for name, channel in channels.items() if "aggregate" in channel}
    if not functions:
        return data
    keys = [name for name in channels if name not in functions]
    return data.groupby(keys or (lambda row: 0), dropna=False, sort=False).agg(functions).reset_index()


def is_amount(channel: Json | None) -> bool:
    return bool(
        channel and not channel.get("bin") and (channel.get("type") == "quantitative" or "aggregate" in channel)
    )


def title_of(channel: Json) -> str:
    if title := text_of(channel.get("title") or (channel.get("axis") or {}).get("title")):
        return title
    name, function = channel.get("field"), channel.get("aggregate") or channel.get("timeUnit")
    name = name.replace("\\", "") if isinstance(name, str) else ""
    return " of ".join(filter(None, [function if isinstance(function, str) else "", name]))


def text_of(title: Any) -> str:
    title = title.get("text") if isinstance(title, dict) else title
    return " ".join(map(str, title)) if isinstance(title, list) else str(title or "")
