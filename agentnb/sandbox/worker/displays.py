"""What one call shows besides text."""

import base64
import html
import io
import json
import re
import sys
from typing import Any

from .charts import styled_cells
from .wire import MAX_CELL, MAX_CHART_CHARACTERS, MAX_COLUMNS, MAX_DISPLAYS, MAX_PIXELS, MAX_ROWS, Message, reason

TABLE = "application/vnd.agentnb.table+json"
CHART = "application/vnd.agentnb.chart"  # a library, and its JSON or else why there is none
BAR = "application/vnd.agentnb.bar"  # the widget of `tqdm.notebook`
SHOWN = ["text/plain", "text/markdown", "image/png", "image/jpeg"]
LIBRARIES = {"application/vnd.plotly.": "Plotly", "application/vnd.vegalite.": "Altair"}
OTHER_KINDS = {  # by a part of the mime type, the most telling first
    "bokeh": "Bokeh",
    "holoviews": "HoloViews",
    "widget": "Widget",
    "vega": "Vega",
    "svg": "SVG",
    "html": "HTML",
    "latex": "LaTeX",
    "javascript": "JavaScript",
    "pdf": "PDF",
    "json": "JSON",
}
PLACEHOLDER = re.compile(r"<[^\n]*>")
CAN_BE_SHOWN = "the sandbox can show text, tables, PNG and JPEG images, and matplotlib, Plotly and Altair charts"
MAX_IMAGE_BYTES = 3_500_000  # as base64, this stays under the 5 MB that model providers accept


class Displays:
    def __init__(self) -> None:
        self.images: list[str] = []
        self.tables: list[Message] = []
        self.charts: list[Message] = []
        self._changing: dict[object, dict[str, Any]] = {}  # what may yet be updated, as it last stood

    def show(self, bundle: dict[str, Any], display_id: str | None = None) -> None:
        if display_id or BAR in bundle:
            self._changing[display_id or object()] = bundle
        else:
            self._show(bundle)

    def finish(self) -> None:
        """Show the last state of what could be updated."""
        for bundle in self._changing.values():
            self._show(bundle)

    def _show(self, bundle: dict[str, Any]) -> None:
        if chart := bundle.get(CHART) or published_chart(bundle):
            self._add_chart(chart)
            return
        if (
            text := last_state(bundle[BAR])
            if BAR in bundle
            else bundle.get("text/markdown") or bundle.get("text/plain")
        ):
            print(text)
        if TABLE in bundle:
            self._add_table(bundle[TABLE])
        if image := bundle.get("image/png") or bundle.get("image/jpeg"):
            self._add_image(image)
        elif not bundle.keys() & {TABLE, BAR, "text/markdown"} and (others := sorted(bundle.keys() - SHOWN)):
            kind = next((kind for part, kind in OTHER_KINDS.items() if part in " ".join(others)), others[0])
            has_text = text and not PLACEHOLDER.fullmatch(str(text))
            self._add_chart(
                {"kind": kind, "refusal": "only its plain text is in the call's output" if has_text else CAN_BE_SHOWN}
            )

    def _add_table(self, table: Message) -> None:
        if len(self.tables) < MAX_DISPLAYS:
            self.tables.append(table)
        else:
            print(f"[The user sees this table only as text: a call shows at most {MAX_DISPLAYS}]")

    def _add_chart(self, chart: Message) -> None:
        size = len(chart.get("spec", ""))
        if chart not in self.charts and size + sum(len(c.get("spec", "")) for c in self.charts) > MAX_CHART_CHARACTERS:
            why = f"a call's charts may have {MAX_CHART_CHARACTERS // 10**6} MB of JSON (aggregate or sample the data)"
            chart = {"kind": chart["kind"], "refusal": why}
        if chart in self.charts:  # as when it is shown, and is the last expression too
            return
        if len(self.charts) < MAX_DISPLAYS:
            self.charts.append(chart)
        else:
            print(f"[This {chart['kind']} output was left out: a call shows at most {MAX_DISPLAYS}]")

    def _add_image(self, image: str | bytes) -> None:
        if len(self.images) == MAX_DISPLAYS:
            print(f"[This image was left out: a call shows at most {MAX_DISPLAYS}]")
            return
        try:
            png = base64.b64encode(fitted_png(base64.b64decode(image) if isinstance(image, str) else image)).decode()
        except Exception as error:
            print(f"[This image was left out: {reason(error)}]")
        else:
            if png not in self.images:  # a figure that is the last expression is also shown when the cell ends
                self.images.append(png)


def published_chart(bundle: dict[str, Any]) -> Message | None:
    """Find a chart that its library has published, as Plotly's `show` does."""
    for mime_type, spec in bundle.items():
        for prefix, library in LIBRARIES.items():
            if mime_type.startswith(prefix) and isinstance(spec, dict):
                return chart_message(
                    library, {name: part for name, part in spec.items() if (library, name) != ("Plotly", "config")}
                )
    return None


def chart_message(library: str, spec: Any) -> Message:
    """Encode a spec, so that equal ones read alike."""
    return {"kind": library, "spec": json.dumps(spec, default=str, separators=(",", ":"))}


def last_state(bar: Any) -> str:
    """Read the texts on either side of a widget's bar. One that has closed itself shows nothing."""
    return (
        ""
        if bar.comm is None
        else html.unescape(" ".join(side.value for side in bar.children[::2])).replace("\u2007", " ")
    )


def styled_table(styler: Any) -> tuple[Message, str]:
    """Return a Styler's corner with its formatted values, and the same as text."""
    head, body, shape = styled_cells(styler, MAX_ROWS, MAX_COLUMNS)
    table: Message = {"columns": cells(head), "rows": [cells(row) for row in body], "shape": shape}
    if styler.caption:
        table["caption"] = cells([styler.caption])[0]
    rows = [table["columns"], *table["rows"]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
    note = f"[A styled table of {shape[0]} rows x {shape[1]} columns, shown with its formats but no colours or bars]"
    return table, "\n".join(filter(None, [table.get("caption"), *lines, note]))


def figure_png(figure: Any) -> bytes:
    figure.savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
    return png.getvalue()


def fitted_png(data: bytes) -> bytes:
    from PIL import Image

    image, side = Image.open(io.BytesIO(data)).convert("RGBA"), MAX_PIXELS
    while True:
        image.thumbnail((side, side))
        image.save(png := io.BytesIO(), "PNG")
        if png.tell() <= MAX_IMAGE_BYTES:
            return png.getvalue()
        side = max(image.size) * 3 // 4


def is_a(value: object, module: str, *names: str) -> bool:
    """Do as `isinstance` does, without importing the library."""
    library = sys.modules.get(module)
    for name in names:  # noqa: SIM110  (`any` is slower, and a snapshot asks this of many objects)
        if isinstance(value, getattr(library, name, ())):
            return True
    return False


def table_corner(value: Any) -> Message | None:
    if is_a(value, "pandas", "DataFrame"):
        corner = value.iloc[:MAX_ROWS, :MAX_COLUMNS]
        columns = [tuple(name for name in corner.index.names if name is not None), *corner.columns]
        rows = list(corner.itertuples(name=None))
    elif is_a(value, "polars", "DataFrame"):
        corner = value[:MAX_ROWS, :MAX_COLUMNS]
        columns, rows = corner.columns, corner.rows()
    else:
        return None
    return {"columns": cells(columns), "rows": [cells(row) for row in rows], "shape": list(value.shape)}


def cells(values: Any) -> list[str]:
    return [cell(value)[:MAX_CELL] for value in values]


def cell(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(cell, value))
    if isinstance(value, float) or is_a(value, "numpy", "floating"):
        return str(round(float(value), 6)) if abs(value) >= 1e-3 else f"{value:.6g}"
    return str(value)
