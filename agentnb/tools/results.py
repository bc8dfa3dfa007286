"""What a function returned, as the model reads it: text, with its pictures attached and its tables in the sandbox."""

import re
import sys
from collections.abc import Iterator
from typing import Any

from agentnb.errors import UsageError
from agentnb.messages import Json
from agentnb.sharing import offer_variable
from agentnb.sharing.attachments import is_picture, value_attachments
from agentnb.sharing.figures import figure_of
from agentnb.sharing.fingerprints import fingerprint
from agentnb.sharing.libraries import is_a
from agentnb.sharing.tables import computed, csv_within, is_table
from agentnb.sharing.value_summaries import caption_of, details_of
from agentnb.sharing.wording import clip
from agentnb.tools.charts import chart_result
from agentnb.tools.protocol import ToolCall, ToolResult

MOST_IMAGES = 20
SHORTEST_SUMMARY = 300


def result_of(value: Any, call: ToolCall, remark: str = "") -> ToolResult:
    """Make a call's result of any value. The model reads `remark` first."""
    if isinstance(value, str):
        return ToolResult(value)
    parts = Parts(call, remark)
    output = "\n".join(filter(None, [remark, parts.text_of(value)]))
    return ToolResult(output, images=parts.images, tables=parts.tables, charts=parts.charts, shares=parts.shares)


class Parts:
    """Takes the pictures and tables out of one result, wherever in it they are."""

    def __init__(self, call: ToolCall, remark: str) -> None:
        self.images: list[Json] = []
        self.tables: list[Json] = []
        self.charts: list[Json] = []
        self.shares: list[Json] = []
        self._host = call._harness
        self._room = self._host.progress.result_chars - len(remark) - 1
        self._texts: dict[int, tuple[Any, str]] = {}  # by id. Holding the value keeps its id from being used again

    def text_of(self, value: Any) -> str:
        from pydantic_core import PydanticSerializationError, to_json

        if isinstance(value, Iterator) and not is_table(value):  # here, so that what it raises is the tool's error
            value = list(value)
        if is_table(value := without_series_of_axes(value)):
            return self._table(value)
        if (picture := picture_in(value)) is not None:
            label = self._picture(picture)
            return "" if self.images else label
        if shown := self._chart(value):
            return shown
        failures: list[Exception] = []

        def fallback(item: Any) -> Any:
            try:
                return self._plain(item)
            except Exception as error:  # such as a query's, which pydantic would pass off as its own
                failures.append(error)
                return None

        try:
            text = to_json(value, fallback=fallback).decode()
        except (PydanticSerializationError, ValueError):  # it contains itself, or bytes that are not text
            text = repr(value)
            if isinstance(value, dict | list | tuple):
                items = value.values() if isinstance(value, dict) else value
                text = "\n".join([text, *(str(fallback(item)) for item in items if is_table(item) or is_picture(item))])
        if failures:
            raise failures[0]
        return text

    def _plain(self, value: Any) -> Any:
        """Turn what JSON has no form for into what it has."""
        if is_a(value, "pandas", "Series") and len(value) * 10 < self._room and value.index.is_unique:
            return {str(label): item for label, item in value.items()}
        if is_table(value):
            return self._table(value)
        if is_picture(value):
            return self._picture(value)
        if shown := self._chart(value):
            return shown
        if is_a(value, "numpy", "ndarray", "generic") and value.dtype.kind in "Mm":  # or times become bare numbers
            value = value.astype(str)
        if is_a(value, "pyarrow", "Array", "ChunkedArray"):
            return value.to_pylist()
        if is_a(value, "pyarrow", "Scalar"):
            return value.as_py()
        if is_a(value, "sqlite3", "Row") or is_a(value, "sqlalchemy", "RowMapping"):
            return dict(value)
        if is_a(value, "sqlalchemy", "Row"):
            return value._asdict()
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    def _chart(self, value: Any) -> str | None:
        """Attach a chart or a Styler, once, and return what the model is told of it. None for any other value."""
        if id(value) not in self._texts:
            if not (shown := chart_result(value)):
                return None
            self.tables += shown.tables
            self.charts += shown.charts
            self._texts[id(value)] = value, shown.output.strip()
        return self._texts[id(value)][1]

    def _picture(self, value: Any) -> str:
        """Attach a picture, once however many of its parts the result holds, and return what stands for it."""
        picture = value if (figure := figure_of(value)) is None else figure
        if id(picture) not in self._texts:
            if len(self.images) == MOST_IMAGES:
                text = f"[A picture, not shown: a result shows at most {MOST_IMAGES}.]"
            elif blocks := value_attachments(picture):
                self.images.append({key: blocks[0]["source"][key] for key in ("media_type", "data")})
                text = f"[Picture {len(self.images)}]"
            else:
                text = f"[A {type(picture).__name__} that cannot be drawn.]"
            self._texts[id(picture)] = picture, text
            if figure is not None and "matplotlib.pyplot" in sys.modules:  # or the cell would show it a second time
                sys.modules["matplotlib.pyplot"].close(figure)
        return self._texts[id(picture)][1]

    def _table(self, table: Any) -> str:
        if id(table) not in self._texts:
            self._texts[id(table)] = table, self._describe(*computed(table))
            self._room -= len(self._texts[id(table)][1])
        return self._texts[id(table)][1]

    def _describe(self, rows: Any, value: Any) -> str:
        """Store a table, and return it whole if it fits, or else its summary."""
        has_sandbox = self._host.progress.state.agent.get("sandbox")
        whole = csv_within(rows, self._room)
        if whole is not None and not has_sandbox:
            return whole
        caption = caption_of(rows)
        if value is not rows:
            caption = f"{caption_of(value)}, {caption.rpartition(', ')[2]}"
        try:
            name = self._store(rows, value, caption)
        except UsageError as error:
            return f"[The table is in no variable. {error}]\n{csv_within(rows, sys.maxsize)}"
        if has_sandbox:
            heading = f"[Your sandbox has this as `{name}`: {caption}.]"
        else:
            heading = f"[The user can pull this as `{name}`: {caption}. You have no sandbox, so ask for fewer rows.]"
        if whole is not None and len(heading) + len(whole) < self._room:
            return f"{heading}\n{whole}"
        summary = "\n".join(["It is too large to show, so this is a summary.", *details_of(rows, use_repr=True)])
        return f"{heading}\n{clip(summary, max(self._room - len(heading) - 1, SHORTEST_SUMMARY))}"

    def _store(self, rows: Any, value: Any, caption: str) -> str:
        """Put a table in the log, and return its name, which follows from the call's place in its session."""
        asked = self._host.asked
        name = re.sub(r"^(?=\d)|\W", "_", f"{asked.name}_result_{asked.number}")
        name += f"_{len(self.shares) + 1}" if self.shares else ""
        offer, blobs = offer_variable(name, value), self._host.store.blobs
        share = {"kind": "variable", "name": name, "parcel": offer.pack(blobs).store(blobs), "caption": caption}
        self.shares.append(share | {"fingerprint": offer.fingerprint if value is rows else fingerprint(rows)})
        return name


def without_series_of_axes(value: Any) -> Any:
    """Turn what `groupby().plot()` returns, which is no table, into a dict."""
    is_axes = is_a(value, "pandas", "Series") and len(value) and picture_in(value.iloc[0]) is not None
    return {str(label): axes for label, axes in value.items()} if is_axes else value


def picture_in(value: Any) -> Any:
    """Return the one picture that all of a value is, such as the axes of `df.hist()` or the lines of `plt.plot()`."""
    if is_picture(value):
        return value
    if is_a(value, "numpy", "ndarray") and value.dtype == object:
        value = value.ravel().tolist()
    if isinstance(value, list | tuple) and value and (figure := figure_of(value[0])) is not None:
        return figure if all(figure_of(item) is figure for item in value) else None
    return None
