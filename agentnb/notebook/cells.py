"""Which cell is running, and what the cells before it showed."""

import re
import secrets
from collections.abc import Iterator
from typing import Any

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

from agentnb.messages import Json, text_block

MAX_CELL_CHARS = 6000
MAX_IMAGES = 4
# Colours, and what changes each time that a cell runs: its number and the addresses of objects.
NOISE = re.compile(r"\x1b\[[0-9;]*[a-zA-Z]")
UNSTABLE = re.compile(r"(?<=In\[)\d+(?=\])|(?<= at 0x)[0-9a-fA-F]+|(?<=ipykernel_)\d+")
MAGIC_IN_A_LOOP = re.compile(r"^(for|while)\b.*\n(?:[ \t].*\n|\n)*?[ \t]+([^#\n]*=\s*)?%agent\b", re.MULTILINE)
OURS = re.compile(r"^\s*(\w+\s*=\s*)?%%?agent\b|^\s*%(re)?load_ext agentnb\s*\Z", re.MULTILINE)


class Cells:
    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.id: str | None = self._request().get("metadata", {}).get("cellId")
        self.seen: set[str] = {self.id} if self.id else set()
        self._execution = secrets.token_hex(8)
        self.magics = 0

    def watch(self) -> None:
        self.shell.events.register("pre_run_cell", self._begin)

    def unwatch(self) -> None:
        self.shell.events.unregister("pre_run_cell", self._begin)

    def _begin(self, info: ExecutionInfo) -> None:
        # A cell that `%%capture` or `%rerun` runs is still part of the cell that the front end sent.
        request = self._request()
        execution = request.get("header", {}).get("msg_id") or secrets.token_hex(8)
        if execution != self._execution:
            self._execution, self.magics = execution, 0
            self.id = info.cell_id or request.get("metadata", {}).get("cellId")
            self.seen.update([self.id] if self.id else [])

    def is_over(self, result: ExecutionResult) -> bool:
        """Whether it is of the whole cell that the front end sent, and not of a part that `%%capture` ran."""
        return result.info is not None and result.info.cell_id == self.id

    def has_magics(self, result: ExecutionResult) -> bool:
        """Whether it ran any, or has one in a loop that had no turns."""
        return bool(self.magics or (result.info and MAGIC_IN_A_LOOP.search(result.info.raw_cell or "")))

    def _request(self) -> Json:
        request: Json = getattr(self.shell, "parent_header", None) or {}
        return request

    @property
    def is_batch(self) -> bool:
        """nbclient and papermill send no cell ids, and can take no input."""
        return not self.id and self._request().get("content", {}).get("allow_stdin") is False

    def next_magic(self) -> str:
        """Names this magic of this cell. Without cell ids, no two executions are the same cell."""
        self.magics += 1
        return f"{self.id or self._execution}#{self.magics}"

    def last(self, count: int) -> list[Json]:
        """The last cells that were not the agent's, with their outputs and tracebacks, for the model."""
        history: Any = self.shell.history_manager
        sources = list(enumerate(history.input_hist_raw))[1:]
        chosen = [(number, source) for number, source in sources if not OURS.search(source)][-count:] if count else []
        blocks: list[Json] = []
        for number, source in chosen:
            outputs = history.outputs.get(number, [])
            shown = "\n".join(self._texts(outputs, history.exceptions.get(number)))
            shown = UNSTABLE.sub("…", NOISE.sub("", shown)).strip()
            parts = f"<cell>\n{bounded(source)}\n</cell>\n<output>\n{bounded(shown)}\n</output>"
            blocks.append(text_block(f"A cell that the user ran in the notebook:\n{parts}"))
            blocks += [image for output in outputs[-MAX_IMAGES:] for image in images_in(output.bundle)]
        return blocks

    def _texts(self, outputs: list[Any], error: Json | None) -> Iterator[str]:
        for output in outputs:
            yield "".join(output.bundle.get("stream", ())) or str(output.bundle.get("text/plain", ""))
        yield from error["traceback"] if error else ()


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
