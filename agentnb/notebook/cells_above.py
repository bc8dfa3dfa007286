"""`--cells N`: the code cells above, with their outputs and tracebacks, as the model is shown them."""

import re
from typing import Any

from agentnb.messages import Json, text_block
from agentnb.notebook.executions import Execution
from agentnb.notebook.notebook import Notebook
from agentnb.replay.notices import quoted
from agentnb.replay.page import Cell
from agentnb.support.digests import normalized

MAX_CELL_CHARS = 6000
MAX_IMAGES = 4
# Colours, and what changes each time that a cell runs: its number and the addresses of objects.
NOISE = re.compile(r"\x1b\[[0-9;]*[a-zA-Z]")
UNSTABLE = re.compile(r"(?<=In\[)\d+(?=\])|(?<= at 0x)[0-9a-fA-F]+|(?<=ipykernel_)\d+")
AGENTNB_CELL = re.compile(r"^\s*(\w+\s*=\s*)?%%?agent\b|^\s*%(re)?load_ext agentnb\s*\Z", re.MULTILINE)
NOT_RUN = "[It has not been run as it now stands.]"
NOT_KEPT = "[It has been run, but its output was not kept.]"


def cells_above(notebook: Notebook, count: int) -> list[Json]:
    """Return the last `count` cells that are not the agent's.

    Where the page does not have them, those that ran last.
    """
    if not count:
        return []
    history: Any = notebook.shell.history_manager
    kept = notebook.executions.outputs
    page, executions = notebook.cell.page, notebook.executions.all
    if page.is_whole:
        chosen: list[tuple[str, Cell | int]] = [
            (cell.source, cell) for cell in page.cells[: page.index] if not notebook.cell.above.is_agent_cell(cell)
        ]
    else:
        agents = {execution.number for execution in executions if execution.magics or execution is executions[-1]}
        chosen = [(source, number) for number, source in enumerate(history.input_hist_raw) if number not in agents]
    blocks: list[Json] = []
    for source, cell in [pair for pair in chosen if pair[0].strip() and not AGENTNB_CELL.search(pair[0])][-count:]:
        number = cell if isinstance(cell, int) else last_number(cell, executions, history.input_hist_raw)
        outputs = kept.bundles_of(number) if number else None
        if not number:
            shown = NOT_RUN
            notebook.cell.notices.append(f"Sent without outputs, as not run in this kernel: {quoted(source)}.")
        elif outputs is None:
            shown = NOT_KEPT
            notebook.cell.notices.append(f"Sent without outputs, as run before %load_ext agentnb: {quoted(source)}.")
        else:
            shown = "\n".join([*map(text_of, outputs), *kept.traceback_of(number)])
            shown = UNSTABLE.sub("…", NOISE.sub("", shown)).strip()
        parts = f"<cell>\n{bounded(source.rstrip(chr(10)))}\n</cell>\n<output>\n{bounded(shown)}\n</output>"
        blocks.append(text_block(f"A cell that the user ran in the notebook:\n{parts}"))
        blocks += [image for output in (outputs or [])[-MAX_IMAGES:] for image in images_in(output)]
    return blocks


def last_number(cell: Cell, executions: list[Execution], inputs: list[str]) -> int | None:
    """Return the number of the last execution of the cell's present source: its own if the ids tell, else any."""
    alike = [n for n, source in enumerate(inputs) if normalized(source) == normalized(cell.source)]
    own = {execution.number for execution in executions if cell.id and execution.id == cell.id}
    return max(own.intersection(alike) or alike, default=None)


def text_of(bundle: Json) -> str:
    return "".join(bundle.get("stream", ())) or str(bundle.get("text/plain", ""))


def bounded(text: str) -> str:
    half = MAX_CELL_CHARS // 2
    return (
        text
        if len(text) <= MAX_CELL_CHARS
        else f"{text[:half]}\n[… {len(text) - 2 * half} characters …]\n{text[-half:]}"
    )


def images_in(bundle: Json) -> list[Json]:
    import base64
    import io

    from PIL import Image

    from agentnb.sharing import offer_variable

    if not (data := bundle.get("image/png") or bundle.get("image/jpeg")):
        return []
    picture = Image.open(io.BytesIO(base64.b64decode(data) if isinstance(data, str) else data))
    return offer_variable("figure", picture).attachments()
