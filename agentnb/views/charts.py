"""A stored chart as an output of its own."""

from collections.abc import Mapping
from typing import Any, cast

from agentnb.charts.chart import LIBRARIES, Chart, rebuilt, summary
from agentnb.charts.refusals import NotAllowed
from agentnb.messages import Json
from agentnb.views.text import gist, readable

MOST_ROWS = 12


def chart_bundle(stored: Mapping[str, Any]) -> Json:
    """Make a chart's mime bundle: itself if it passes the allow-list, its sketch, and its description and data."""
    from agentnb.views.markup import image_url

    chart, bundle = cast(Chart, dict(stored)), {}
    if "spec" in chart:
        try:
            spec = rebuilt(chart["kind"], chart["spec"])
            bundle[LIBRARIES[chart["kind"]].mime_type] = spec | LIBRARIES[chart["kind"]].settings
        except NotAllowed as refusal:
            del chart["spec"]
            chart["refusal"] = str(refusal)
    if (image := chart.get("image")) and image_url(image):
        bundle[image["media_type"]] = image["data"]
    return bundle | {"text/plain": readable("\n".join([summary(chart), *plain_table(chart.get("table"))]))}


def plain_table(table: Json | None) -> list[str]:
    if not table:
        return []
    rows = [[gist(str(cell), 40) for cell in row] for row in (table["columns"], *table["rows"][:MOST_ROWS])]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=False)]
    lines = ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=False)) for row in rows]
    total = table["shape"][0]
    return [*lines, f"({len(rows) - 1} of {total:,} rows)"] if total >= len(rows) else lines
