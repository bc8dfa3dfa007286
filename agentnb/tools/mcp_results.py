"""What an MCP tool returned, as the model reads it."""

import base64
import io
import json
from collections.abc import Sequence

from agentnb.messages import Json
from agentnb.sandbox.worker.displays import fitted_png
from agentnb.sandbox.worker.wire import MAX_DISPLAYS
from agentnb.tools.protocol import ToolResult

IMAGE_FORMATS = ["PNG", "JPEG", "GIF", "WEBP"]


def result_of(result: Json) -> ToolResult:
    texts: list[str] = []
    images: list[Json] = []
    for block in result.get("content", []):
        content = block.get("resource", block)
        kind = content.get("mimeType") or block["type"]
        if "text" in content:
            texts.append(content["text"])
        elif block["type"] == "resource_link":
            texts.append(f"[A link to {block['name']}: {block['uri']}]")
        elif kind.startswith("image/") and len(images) < MAX_DISPLAYS and (png := redrawn(content)):
            images.append({"media_type": "image/png", "data": png})
        else:
            texts.append(f"[Content of type {kind} was left out.]")
    structured = result.get("structuredContent")
    if structured is not None and not repeats(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    if result.get("isError"):
        return ToolResult(error="\n".join(texts) or "The tool failed.", images=images)
    return ToolResult("\n".join(texts), images=images)


def repeats(structured: object, texts: list[str]) -> bool:
    """Servers usually send the value as text too: whole or an item a block, and a bare one without its wrapper."""
    forms: list[Sequence[object]] = [[parsed(text) for text in texts], texts]
    return any(structured in ({"result": form}, *form, *({"result": item} for item in form)) for form in forms)


def parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def redrawn(content: Json) -> str | None:
    """A PNG of a size that providers accept, or None if it is no picture."""
    from PIL import Image

    try:
        data = base64.b64decode(content.get("data") or content["blob"])
        Image.open(io.BytesIO(data), formats=IMAGE_FORMATS).close()
        return base64.b64encode(fitted_png(data)).decode()
    except Exception:
        return None
