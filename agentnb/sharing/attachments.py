"""Images and PDFs as blocks for the model. One that the API refused would spoil every later request, so check first."""

import base64
import io
from pathlib import Path
from typing import Any

from agentnb.messages import Json
from agentnb.sharing.figures import LONGEST_SIDE, figure_of, render
from agentnb.sharing.libraries import is_a
from agentnb.support.words import plural, size

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"})
IMAGE_BYTES = 1_000_000  # each is sent again at every step
PDF_BYTES = 10_000_000
PDF_PAGES = 100


def is_picture(value: Any) -> bool:
    is_image = is_a(value, "IPython.core.display", "Image") and isinstance(value.data, bytes)
    return is_image or is_a(value, "PIL.Image", "Image") or figure_of(value) is not None


def value_attachments(value: Any) -> list[Json]:
    try:
        if (figure := figure_of(value)) is not None:
            return [_image_file(io.BytesIO(render(figure, format="png", bbox_inches="tight")))]
        if is_a(value, "PIL.Image", "Image"):
            return [_image(value)]
        if is_a(value, "IPython.core.display", "Image") and isinstance(value.data, bytes):
            return [_image_file(io.BytesIO(value.data))]
    except Exception:  # it cannot be drawn; the sandbox still gets it
        return []
    return []


def file_attachments(path: Path) -> list[Json]:
    try:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            return [_image_file(path)]
        if path.suffix.lower() == ".pdf" and inspect_pdf(path)[1]:
            return [_block("document", "application/pdf", path.read_bytes())]
    except Exception:  # a damaged file, as its summary says
        return []
    return []


def inspect_pdf(path: Path) -> tuple[str, bool]:
    """Return a few words about it, and whether a model can be shown it."""
    if path.stat().st_size > PDF_BYTES:
        return f"PDF, not shown: it is over {size(PDF_BYTES)}", False
    from pypdf import PdfReader

    reader = PdfReader(path)
    if reader.is_encrypted:
        return "PDF, not shown: it is encrypted", False
    pages = len(reader.pages)
    if not 0 < pages <= PDF_PAGES:
        return f"PDF, {plural(pages, 'page')}, not shown: the limit is {PDF_PAGES}", False
    return f"PDF, {plural(pages, 'page')}", True


def _image_file(file: Path | io.BytesIO) -> Json:
    from PIL import Image

    with Image.open(file) as image:
        return _image(image)


def _image(original: Any) -> Json:
    """Make an image's block.

    It is always encoded afresh: that bounds its size, and drops metadata such as where a photograph was taken.
    """
    from PIL import Image, ImageOps

    image: Any = ImageOps.exif_transpose(original)
    if image.mode.startswith(("I", "F")):  # more than 8 bits, which a plain conversion would turn white
        image = image.convert("F")
        low, high = image.getextrema()
        image = image.point(lambda level: (level - low) * (255 / (high - low or 1)))
    image = image.convert("RGBA")
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    if encoded.tell() <= IMAGE_BYTES:
        return _block("image", "image/png", encoded.getvalue())
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=85)
    return _block("image", "image/jpeg", encoded.getvalue())


def _block(kind: str, media_type: str, data: bytes) -> Json:
    return {
        "type": kind,
        "source": {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()},
    }
