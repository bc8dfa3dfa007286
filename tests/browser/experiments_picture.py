"""Takes docs/experiments.png from the lesson's cells: `python -m tests.browser.experiments_picture`."""

import io
import shutil
import tempfile
from pathlib import Path

import nbformat
from PIL import Image, ImageOps

from tests.browser.lab import jupyterlab
from tests.browser.screenshots import PAGE
from tests.helpers import ROOT

SHOWN = ["nb.compare(table)", "session.bisect(thorough, score=is_right, concurrency=1, progress=False)"]


def main():
    lesson = nbformat.read(ROOT / "notebooks" / "09-experiments.ipynb", 4)
    cells = [cell.source for cell in lesson.cells if cell.cell_type == "code"][:5]
    with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder), **PAGE) as lab:
        shutil.copy(ROOT / "notebooks" / "lesson.py", folder)
        lab.start("experiments")
        lab.command("application:toggle-left-area")
        lab.page.add_style_tag(content=".jp-cell-toolbar, .jp-Collapser { visibility: hidden }")
        lab.run("\n".join(cells) + ";")
        shots = []
        for source in SHOWN:
            cell = lab.run(source).locator("xpath=ancestor::*[contains(@class, 'jp-CodeCell')]")
            shot = Image.open(io.BytesIO(cell.screenshot()))
            shots.append(ImageOps.crop(shot, 4))  # without the outline of the selected cell
    picture = Image.new("RGB", (shots[0].width, sum(shot.height for shot in shots)), "white")
    picture.paste(shots[0])
    picture.paste(shots[1], (0, shots[0].height))
    picture.save(ROOT / "docs" / "experiments.png", optimize=True)


if __name__ == "__main__":
    main()
