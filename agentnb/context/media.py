"""Images and PDFs in a request: how much of its limits they take, and the notes that stand in for them."""

import base64
import io
from collections.abc import Iterable, Mapping
from functools import lru_cache

from agentnb.messages import Json, text_block

MEDIA = ("image", "document")
# The smallest of the providers' limits on one request. Each page of a PDF counts as a picture.
MAX_MEDIA_BYTES = 20_000_000
MAX_PICTURES = 100

UNREADABLE = {
    "image": "[An image is left out here, because you cannot be shown images. Do not guess at what it shows.]",
    "document": "[A PDF is left out here, because you cannot be shown PDFs. Do not guess at what it says.]",
}
TOO_MANY = "[An image or a PDF is left out here, because one request cannot hold so many. Do not guess at its content.]"


def notes_for(unreadable: Iterable[str]) -> dict[str, str]:
    return {kind: UNREADABLE[kind] for kind in sorted(unreadable)}


def pictures_in(block: Json) -> int:
    source = block["source"]
    return _pages(source["data"]) if source.get("media_type") == "application/pdf" and "data" in source else 1


def readable(blocks: list[Json], notes: Mapping[str, str]) -> list[Json]:
    """Put a note in the place of each image or PDF that the model cannot read, or that one request cannot hold."""
    for block in blocks:
        if block["type"] in MEDIA or isinstance(block.get("content"), list):
            return _with_notes(blocks, notes)
    return blocks


def _with_notes(blocks: list[Json], notes: Mapping[str, str]) -> list[Json]:
    pictures = size = 0

    def checked(block: Json) -> Json:
        nonlocal pictures, size
        if block["type"] == "tool_result" and isinstance(block["content"], list):
            return block | {"content": list(map(checked, block["content"]))}
        if block["type"] not in MEDIA:
            return block
        if block["type"] in notes:
            return text_block(notes[block["type"]])
        totals = pictures + pictures_in(block), size + len(block["source"].get("data", ""))
        if totals[0] > MAX_PICTURES or totals[1] > MAX_MEDIA_BYTES:
            return text_block(TOO_MANY)
        pictures, size = totals
        return block

    return list(map(checked, blocks))


@lru_cache(maxsize=8)
def _pages(data: str) -> int:
    from pypdf import PdfReader

    try:
        return len(PdfReader(io.BytesIO(base64.b64decode(data))).pages)
    except Exception:  # an imported log may hold anything
        return 1
