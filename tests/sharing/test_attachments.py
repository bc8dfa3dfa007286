import base64
import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from pypdf import PdfWriter

from agentnb.sharing import offer_path, offer_variable


def shown_image(offer):
    [block] = offer.attachments()
    image = Image.open(io.BytesIO(base64.b64decode(block["source"]["data"])))
    assert (block["type"], block["source"]["media_type"]) == ("image", image.get_format_mimetype())
    return image


def test_figures_axes_and_images_are_shown(blobs):
    axes = Figure(figsize=(40, 2)).add_subplot(title="Mass")
    assert 1000 < shown_image(offer_variable("figure", axes.figure)).width <= 1568
    assert "title 'Mass'" in offer_variable("axes", axes).store(blobs)["summary"]
    assert shown_image(offer_variable("image", Image.new("RGBA", (3, 2)))).getpixel((0, 0)) == (255, 255, 255)


def test_an_image_is_sent_upright_within_the_limits_whatever_its_name(tmp_path):
    orientation = Image.Exif()
    orientation[0x0112] = 6
    Image.new("CMYK", (9000, 90)).save(tmp_path / "photo.png", "JPEG", exif=orientation)
    assert shown_image(offer_path("photo.png", tmp_path)).size == (16, 1568)


def test_a_detailed_image_is_compressed():
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(700, 700, 3), dtype="u1"))
    assert shown_image(offer_variable("noise", noise)).format == "JPEG"


def test_a_16_bit_image_keeps_its_contrast(tmp_path):
    Image.fromarray(np.array([[1000, 3000]], "u2")).save(tmp_path / "cells.tif")
    assert np.asarray(shown_image(offer_path("cells.tif", tmp_path)))[0, :, 0].tolist() == [0, 255]


@pytest.mark.parametrize(
    ("pages", "password", "words", "shown"),
    [(2, None, "PDF, 2 pages", True), (101, None, "the limit is 100", False), (1, "dummy", "encrypted", False)],
)
def test_a_pdf_is_shown_only_if_a_model_accepts_it(tmp_path, blobs, pages, password, words, shown):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    if password:
        writer.encrypt(password)
    writer.write(tmp_path / "report.pdf")
    offer = offer_path("report.pdf", tmp_path)
    data = base64.b64encode((tmp_path / "report.pdf").read_bytes()).decode()
    block = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}
    assert offer.attachments() == [block] * shown
    assert words in offer.store(blobs)["summary"]


@pytest.mark.parametrize("name", ["broken.png", "broken.pdf"])
def test_a_damaged_file_is_copied_but_not_shown(tmp_path, blobs, name):
    (tmp_path / name).write_text("<html>Not found</html>")
    offer = offer_path(name, tmp_path)
    assert offer.attachments() == []
    assert "cannot be read" in offer.store(blobs)["summary"]
