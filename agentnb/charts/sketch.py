"""Draws an outline with matplotlib, for wherever the chart itself cannot be drawn."""

import io
import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, rcParams
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from agentnb.charts.outline import Outline, Series, brief
from agentnb.support.words import shortened

MOST_PANELS, MOST_SERIES, MOST_BARS, MOST_TICKS, MOST_NAMED = 12, 200, 1500, 30, 12
MOST_CELLS = 10**6
LONGEST_LINE = 20_000  # one that doubles back takes seconds to draw past this, and its points look the same
BINS = 20


def sketch(outline: Outline, format: str) -> bytes | None:
    """Draw the chart's data, or nothing if any part of it would be missing."""
    if rcParams["text.usetex"]:  # the chart's words would be run by TeX
        return None
    panels: dict[tuple[Any, str], list[Series]] = {}
    for series in outline.series:
        if series.mark != "label" and len(series.data):
            panels.setdefault(series.panel, []).append(series)
    is_too_much = len(panels) > MOST_PANELS or len(outline.series) > MOST_SERIES
    if not panels or is_too_much or not all(series.mark for series in outline.series):
        return None
    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    names = list(dict.fromkeys(series.name for series in outline.series))
    figure = Figure((min(5 + 2 * columns, 10), 1.6 + 2.4 * rows), dpi=90, layout="constrained")
    FigureCanvasAgg(figure)
    drawn = []
    for number, ((_, heading), members) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.set_title(label(heading), fontsize=9)
        drawn.append(panel := Panel(axes, members, names))
        panel.draw()
    share_limits(drawn)
    legend = {
        name: handle for axes in figure.axes for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if 1 < len(legend) <= MOST_NAMED:
        figure.legend(legend.values(), legend, loc="outside right center", frameon=False, fontsize=9)
    figure.suptitle(label(outline.title, 80))
    figure.supxlabel(
        "; ".join(["A sketch of the chart's data", *outline.remarks]), fontsize=7, color="gray", x=0.99, ha="right"
    )
    options = {"pil_kwargs": {"quality": 90, "subsampling": 0}} if format == "jpeg" else {}
    figure.savefig(picture := io.BytesIO(), format=format, dpi=90, **options)  # type: ignore[arg-type]
    return picture.getvalue()


def share_limits(panels: list["Panel"]) -> None:
    """Give facets the same range where they measure the same thing, so that they can be compared by eye."""
    for role in "xy":
        titles = {panel.first.titles.get(role) for panel in panels}
        if len(titles) == 1 and all(titles) and all(panel.scales[role].categories is None for panel in panels):
            ends = [end for panel in panels for end in getattr(panel.axes, f"get_{role}lim")()]
            for panel in panels:
                panel.axes.set(**{f"{role}lim": (min(ends), max(ends))})


def label(text: object, length: int = 40) -> str:
    return shortened(brief(str(text)), length).replace("$", r"\$")


class Scale:
    """Places a panel's numbers, dates or categories along one axis."""

    def __init__(self, members: list[Series], role: str, as_categories: bool) -> None:
        values = pd.concat([series.data[role] for series in members if role in series.data] or [pd.Series([0])])
        self.role, self.is_dates = role, values.dtype.kind == "M"
        self.categories = None
        if as_categories or values.dtype.kind not in "iufM":
            self.categories = pd.Index(values.astype(str).unique())

    def of(self, series: Series) -> Any:
        if self.role not in series.data:
            return np.zeros(len(series.data))
        values = series.data[self.role]
        if self.categories is not None:
            return self.categories.get_indexer(pd.Index(values.astype(str))).astype(float)
        return dates.date2num(values.to_numpy()) if self.is_dates else values.to_numpy(float)  # type: ignore[no-untyped-call]

    def mark(self, axis: Any) -> None:
        if self.categories is not None:
            every = math.ceil(len(self.categories) / MOST_TICKS)
            names = [label(name.removesuffix(" 00:00:00"), 24) for name in map(str, self.categories[::every])]
            slanted = {"rotation": 40, "ha": "right"} if self.role == "x" and sum(map(len, names)) > 40 else {}
            axis.set_ticks(range(0, len(self.categories), every), names, **slanted)
        elif self.is_dates:
            axis.set_major_locator(locator := dates.AutoDateLocator(maxticks=8))  # type: ignore[no-untyped-call]
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


class Panel:
    """One pair of axes, with the series that it holds."""

    def __init__(self, axes: Any, members: list[Series], names: list[str]) -> None:
        self.axes, self.members, self.names = axes, members, names
        self.first = members[0]
        self.along, self.across = "yx" if self.first.is_horizontal else "xy"
        discrete = {"heatmap": "xy", "box": self.along}.get(self.first.mark or "", "")
        self.scales = {role: Scale(members, role, role in discrete) for role in "xy"}
        self.heights: dict[tuple[float, bool], float] = {}  # of the stack at each place, above and below zero

    def draw(self) -> None:
        if self.first.mark == "pie":
            self._pie(self.first.data)
            return
        for series in self.members:
            style = {"color": f"C{self.names.index(series.name) % 10}", "label": label(series.name or series.kind)}
            getattr(self, f"_{series.mark}")(series, style)
        for role, scale in self.scales.items():
            if role in self.first.log_axes:
                self.axes.set(**{f"{role}scale": "log"})
            scale.mark(getattr(self.axes, f"{role}axis"))
            if role != self.across and not any(role in series.data for series in self.members):
                self.axes.set(**{f"{role}ticks": []})
            self.axes.set(**{f"{role}label": label(self.first.titles.get(role, ""))})
        self.axes.spines[["top", "right"]].set_visible(False)
        self.axes.tick_params(labelsize=8)

    def _xy(self, series: Series) -> tuple[Any, Any]:
        return self.scales["x"].of(series), self.scales["y"].of(series)

    def _points(self, series: Series, style: dict[str, Any]) -> None:
        self.axes.plot(*self._xy(series), "o", markersize=4 if len(series.data) < 2000 else 1, alpha=0.7, **style)

    def _line(self, series: Series, style: dict[str, Any]) -> None:
        if len(series.data) > LONGEST_LINE:
            self._points(series, style)
            return
        self.axes.plot(*self._xy(series), marker="." if len(series.data) == 1 else None, **style)

    def _rule(self, series: Series, style: dict[str, Any]) -> None:
        (role,) = series.data.columns
        for place in np.unique(self.scales[role].of(series))[:MOST_BARS]:
            (self.axes.axvline if role == "x" else self.axes.axhline)(place, color="gray")

    def _area(self, series: Series, style: dict[str, Any]) -> None:
        if len(series.data) > LONGEST_LINE:
            raise ValueError("too many points")
        x, y = self._xy(series)
        base = self._stacked(series, x, y)
        self.axes.fill_between(x, base, base + y, alpha=0.7, **style)

    def _bar(self, series: Series, style: dict[str, Any]) -> None:
        amounts = series.data[self.across].to_numpy(float) if self.across in series.data else np.ones(len(series.data))
        totals = pd.Series(amounts).groupby([self.scales[self.along].of(series), amounts < 0]).sum()
        gaps = np.diff(np.unique(np.concatenate([self.scales[self.along].of(other) for other in self._like(series)])))
        width = 0.8 * (np.nanmin(gaps) if len(gaps) else 1)
        self._bars(series, totals.index.get_level_values(0).to_numpy(), totals.to_numpy(), width, style)

    def _histogram(self, series: Series, style: dict[str, Any]) -> None:
        scale = self.scales[self.along]
        if scale.categories is not None:
            self._bar(series, style)
            return
        everything = np.concatenate([scale.of(other) for other in self._like(series)])
        edges = np.histogram_bin_edges(everything[np.isfinite(everything)], BINS)
        weights = series.data[self.across].fillna(0) if self.across in series.data else None
        counts, _ = np.histogram(scale.of(series), edges, weights=weights)
        self._bars(series, (edges[:-1] + edges[1:]) / 2, counts, edges[1] - edges[0], style)

    def _bars(self, series: Series, places: Any, amounts: Any, width: float, style: dict[str, Any]) -> None:
        if len(self.axes.patches) + len(places) > MOST_BARS:
            raise ValueError("too many bars")
        base = self._stacked(series, places, amounts)
        if series.stacking == "group":
            places, width = self._side_by_side(series, places, width)
        draw = self.axes.barh if series.is_horizontal else self.axes.bar
        draw(places, amounts, width, base, alpha=0.6 if series.stacking == "overlay" else 1, **style)

    def _box(self, series: Series, style: dict[str, Any]) -> None:
        values = series.data[self.across].astype(float)
        groups = dict(list(values.groupby(self.scales[self.along].of(series))))
        if len(groups) > MOST_SERIES:
            raise ValueError("too many boxes")
        places, width = self._side_by_side(series, np.array(list(groups)), 0.7)
        if series.is_horizontal:  # the keyword for this changed in matplotlib 3.10
            style |= (
                {"orientation": "horizontal"} if "orientation" in (self.axes.boxplot.__doc__ or "") else {"vert": False}
            )
        self.axes.boxplot(
            [group.dropna() for group in groups.values()],
            positions=places,
            widths=0.9 * width,
            manage_ticks=False,
            patch_artist=True,
            boxprops={"facecolor": style.pop("color")},
            medianprops={"color": "black"},
            **style,
        )

    def _heatmap(self, series: Series, style: dict[str, Any]) -> None:
        x, y = (places.astype(int) for places in self._xy(series))
        if (x.max() + 1) * (y.max() + 1) > MOST_CELLS:
            raise ValueError("too many cells")
        cells = np.full((y.max() + 1, x.max() + 1), np.nan)
        cells[y, x] = series.data["z"].to_numpy(float)
        self.axes.figure.colorbar(self.axes.imshow(cells, aspect="auto"), label=label(series.titles.get("z", "")))

    def _pie(self, data: pd.DataFrame) -> None:
        totals = data.groupby("labels")["values"].sum() if "values" in data else data["labels"].value_counts()
        if len(totals) > MOST_TICKS:
            raise ValueError("too many slices")
        self.axes.pie(totals, labels=[label(name) for name in totals.index], autopct="%.0f%%")

    def _like(self, series: Series) -> list[Series]:
        return [other for other in self.members if other.mark == series.mark]

    def _side_by_side(self, series: Series, places: Any, width: float) -> tuple[Any, float]:
        """Share out the width, unless each series has places of its own."""
        others = self._like(series)
        taken = np.concatenate([np.unique(self.scales[self.along].of(other)) for other in others])
        if series.mark != "histogram" and len(np.unique(taken)) == len(taken):
            return places, width
        number = next(number for number, other in enumerate(others) if other is series)
        return places + width * ((number + 0.5) / len(others) - 0.5), width / len(others)

    def _stacked(self, series: Series, places: Any, amounts: Any) -> Any:
        """Put the amounts on their stacks, and return where each begins."""
        base = np.zeros(len(places))
        if series.stacking == "stack":
            for index, (place, amount) in enumerate(zip(places, np.nan_to_num(amounts), strict=True)):
                base[index] = self.heights.get((place, amount < 0), 0)
                self.heights[place, amount < 0] = base[index] + amount
        return base
