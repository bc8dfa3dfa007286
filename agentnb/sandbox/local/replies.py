"""The only shapes in which anything is accepted from a worker, which may be running the model's code."""

import base64
import io
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from agentnb.sandbox.local.snapshots import Entry
from agentnb.sandbox.worker.wire import (
    MAX_CELL,
    MAX_CHART_CHARACTERS,
    MAX_COLUMNS,
    MAX_DISPLAYS,
    MAX_PIXELS,
    MAX_REASON,
    MAX_ROWS,
)

MAX_NAMES = 100


def without_surrogates(value: Any) -> Any:
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def clean_png(data: bytes) -> bytes:
    """Encode the image's pixels anew, so that nothing else in the file travels on."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            if max(image.size) > MAX_PIXELS:
                raise ValueError("too large")
            pixels = image.convert("RGBA")
    except Exception as error:
        raise ValueError(f"not a PNG of at most {MAX_PIXELS} px") from error
    pixels.info.clear()
    pixels.save(clean := io.BytesIO(), "PNG")
    return clean.getvalue()


def clean_base64_png(text: str) -> str:
    return base64.b64encode(clean_png(base64.b64decode(text))).decode()


def first_few(reasons: dict[str, str]) -> dict[str, str]:
    more = len(reasons) - MAX_NAMES
    return reasons if more <= 0 else {**dict(list(reasons.items())[:MAX_NAMES]), f"{more} more": "too many to name"}


Text = Annotated[str, BeforeValidator(without_surrogates)]
Reason = Annotated[Text, AfterValidator(lambda text: text[:MAX_REASON])]
Reasons = Annotated[dict[Reason, Reason], AfterValidator(first_few)]
Cell = Annotated[Text, AfterValidator(lambda text: text[:MAX_CELL])]
Row = Annotated[list[Cell], Field(max_length=MAX_COLUMNS + 1)]  # the index comes first
Count = Annotated[int, Field(ge=0, lt=2**63)]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True, arbitrary_types_allowed=True)


class Reply(Strict):
    has_data: ClassVar[bool] = False


class Probed(Reply):
    breaches: list[Reason]


class TableCorner(Strict):
    columns: Row
    rows: Annotated[list[Row], Field(max_length=MAX_ROWS)]
    shape: Annotated[list[Count], Field(min_length=2, max_length=2)]
    caption: Cell | None = None

    @model_validator(mode="after")
    def is_rectangular(self) -> Self:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError("a ragged table")
        return self


class SentChart(Strict):
    """A library's JSON, which is yet to be checked, or why an output has none."""

    kind: Annotated[Text, AfterValidator(lambda text: text[:80])]
    spec: str | None = None
    refusal: Reason = ""


def within_limit(charts: list[SentChart]) -> list[SentChart]:
    if sum(len(chart.spec or "") for chart in charts) > MAX_CHART_CHARACTERS:
        raise ValueError("too much JSON")
    return charts


class Executed(Reply):
    error: Annotated[Text, AfterValidator(lambda text: text[:100_000])] | None
    images: Annotated[list[Annotated[str, AfterValidator(clean_base64_png)]], Field(max_length=MAX_DISPLAYS)]
    tables: Annotated[list[TableCorner], Field(max_length=MAX_DISPLAYS)]
    charts: Annotated[list[SentChart], Field(max_length=MAX_DISPLAYS), AfterValidator(within_limit)] = []


class Loaded(Reply):
    failed: Reasons


class Checked(Reply):
    is_open: bool


class Saved(Reply):
    entries: list[Entry]
    lost: Reasons
    unchecked: Reasons = {}
    cells: Count = 0
    had_children: bool = False
    workspace_full: bool


class Pulled(Reply):
    has_data = True
    refusal: Reason | None
    sizes: list[Count]  # of the parts that `data` is made of
    data: memoryview
