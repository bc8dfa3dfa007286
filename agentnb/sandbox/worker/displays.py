"""What one call shows besides text."""

import base64
import io
import sys
from typing import Any

from .wire import MAX_CELL, MAX_COLUMNS, MAX_DISPLAYS, MAX_PIXELS, MAX_ROWS, Message, reason

TABLE = "application/vnd.agentnb.table+json"
MAX_IMAGE_BYTES = 3_500_000  # as base64, this stays under the 5 MB that model providers accept


class Displays:
    def __init__(self) -> None:
        self.images: list[str] = []
        self.tables: list[Message] = []

    def show(self, bundle: dict[str, Any]) -> None:
        if text := bundle.get("text/markdown") or bundle.get("text/plain"):
            print(text)
        if TABLE in bundle and len(self.tables) < MAX_DISPLAYS:
            self.tables.append(bundle[TABLE])
        if image := bundle.get("image/png") or bundle.get("image/jpeg"):
            self._add_image(image)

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
