"""What a function returned, as the model reads it."""

from collections.abc import Iterator
from typing import Any

from agentnb.sharing import offer_variable
from agentnb.sharing.libraries import is_a
from agentnb.tools.protocol import ToolResult

PICTURES = (("matplotlib.figure", "Figure"), ("PIL.Image", "Image"))


def result_of(value: Any) -> ToolResult:
    if isinstance(value, str):
        return ToolResult(value)
    if is_a(value, "pandas", "DataFrame", "Series"):
        return ToolResult(value.to_csv())
    if is_a(value, "polars", "DataFrame"):
        return ToolResult(value.write_csv())
    if any(is_a(value, *kind) for kind in PICTURES):
        sources = [block["source"] for block in offer_variable("result", value).attachments()]
        return ToolResult(images=[{"media_type": source["media_type"], "data": source["data"]} for source in sources])
    from pydantic_core import PydanticSerializationError, to_json

    if isinstance(value, Iterator):  # here, so that what a generator raises is the tool's error
        value = list(value)
    try:
        return ToolResult(to_json(value, fallback=plain).decode())
    except (PydanticSerializationError, ValueError):
        return ToolResult(repr(value))


def plain(value: Any) -> Any:
    if is_a(value, "pandas", "DataFrame"):
        return value.to_csv()
    if is_a(value, "pandas", "Series"):
        return {str(label): item for label, item in value.items()} if value.index.is_unique else value.to_csv()
    if is_a(value, "numpy", "ndarray", "generic") and value.dtype.kind in "Mm":  # or times become bare numbers
        value = value.astype(str)
    return value.tolist() if hasattr(value, "tolist") else repr(value)
