"""Writes a session as a plain notebook: its prompts and answers, and between them its code, run anew."""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from agentnb import events as ev
from agentnb.errors import SandboxError, UsageError
from agentnb.messages import Json
from agentnb.reproduction.checking import Checker, Verdict
from agentnb.reproduction.inputs import Input, Inputs, has_files
from agentnb.reproduction.program import Program
from agentnb.reproduction.results import everything
from agentnb.reproduction.script import Script
from agentnb.reproduction.search import shortest
from agentnb.sandbox.protocol import Execution, Sandbox
from agentnb.sandbox.scratch import Scratch
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.paths import written_aside
from agentnb.support.redaction import redact
from agentnb.support.words import shortened
from agentnb.views.charts import chart_bundle
from agentnb.views.markup import markdown

LISTING = "README.txt"  # in the inputs' folder. It also marks the folder as one that an export may replace
LISTING_STARTS = "The inputs of the report"
# Markdown that a notebook could turn into a request, a script or maths.
ACTIVE = re.compile(r"<[\w/!?]|\]\s*[(\[:]|!\[|\$|\\[(\[]|\\begin")
FIGURE_IN_WORDS = re.compile(r"^<Figure size .*>\n", re.MULTILINE)
LONGEST_RESULT = 2000
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


@dataclass(frozen=True, repr=False)
class Report:
    """A notebook that was written, and whether running it gave the agent's results."""

    path: Path
    inputs: Sequence[str]  # the files beside it, with what each is
    checked: bool
    verdict: str

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        beside = [f"Pass it on with the folder {inputs_of(self.path).name}, which holds:"] if self.inputs else []
        heading = f"Exported to {self.path.name}, which runs without agentnb."
        return "\n".join([heading, self.verdict, *beside, *(f"- {label}" for label in self.inputs)])


def inputs_of(report: Path) -> Path:
    return report.with_name(f"{report.stem}_inputs")


def write_report(store: Store, at: Point, sandbox: Sandbox, path: Path, overwrite: bool) -> Report:
    folder = inputs_of(path)
    if folder.exists() and not (overwrite and is_ours(folder)):
        way = (
            "To replace it: --force, or overwrite=True"
            if is_ours(folder)
            else "No export made it, so choose another name"
        )
        raise UsageError(f"{folder} already exists. {way}.")
    events = store.read(at)
    if not any(map(ev.is_prompt, events)):
        raise UsageError("This session has no prompt to report on.")
    program = Program(store.blobs, events)
    result = everything(program, with_glances=True)
    with Scratch(sandbox, store.blobs) as scratch:
        checker = Checker(store, at.session_id, sandbox, program, result, scratch)
        inputs = Inputs(scratch, folder.name)

        def loading(script: Script) -> tuple[list[Input], str, str]:
            checker.require_stored(script.inputs.values())
            needed = inputs.of(script.inputs.values())
            uses_files = any(map(has_files, needed)) or any(call.files != set() for call in program.calls)
            run_folder = f"{path.stem}_run_" if uses_files else ""
            first = "\n".join([script.futures, inputs.loading_cell(needed, run_folder), script.setup])
            return needed, first.strip(), run_folder

        def check(script: Script) -> Verdict:
            needed, first, run_folder = loading(script)
            cells = [(cell.source, cell if cell.call.is_last_of_run else None) for cell in script.cells]
            share = inputs.as_share(needed)
            return checker.check([share], [(first, None), *cells], run_folder)

        if program.calls:
            script, verdict = shortest(program, result, check)
        else:
            script, verdict = Script(program, []), Verdict(obstacle="the agent ran no code.")
        if program.calls and verdict.obstacle:
            raise SandboxError(f"No report was written, since its code could not be run. {verdict.obstacle}")
        needed, first, _ = loading(script)
        listing = [one.label for one in needed]
        with written_aside(path) as draft:
            inputs.write(needed, new_folder := draft.with_name(folder.name))
            draft.write_text(redact(json.dumps(notebook_of(events, first, script, verdict), indent=1)) + "\n")
            if folder.exists():
                shutil.rmtree(folder)
            if new_folder.exists():
                (new_folder / LISTING).write_text("\n".join([f"{LISTING_STARTS} {path.name}:", *listing, ""]), "utf-8")
                new_folder.rename(folder)
    return Report(path, listing, verdict.is_checked, str(verdict))


def is_ours(folder: Path) -> bool:
    return (folder / LISTING).is_file() and (folder / LISTING).read_bytes().startswith(LISTING_STARTS.encode())


def notebook_of(events: Sequence[ev.Event], first: str, script: Script, verdict: Verdict) -> Json:
    outputs = iter(verdict.outputs)
    about = f"An agent wrote the code and the answers. The outputs are from running this notebook. {verdict}"
    cells = [code_cell(first, next(outputs, None)), markdown_cell(about)]
    by_position = {cell.call.opening.position: cell for cell in script.cells}
    asked = {e.body.tool_call_id: e.body.input for e in events if isinstance(e.body, ev.ToolStarted)}
    for event in events:
        body = event.body
        if isinstance(body, ev.RunStarted) and not body.continues_run_id:
            cells.append(markdown_cell(f"---\n\n**Prompt**\n\n{body.prompt}"))
        elif isinstance(body, ev.RunCompleted):
            cells.append(markdown_cell(f"**Answer**\n\n{body.text}"))
        elif isinstance(body, ev.ToolCompleted) and body.shares:
            cells.append(markdown_cell(tool_table(body, asked.get(body.tool_call_id, {}))))
        elif cell := by_position.get(event.position):
            cells.append(code_cell(cell.source, next(outputs, None)))
    ran = [cell for cell in cells if cell["cell_type"] == "code"][: len(verdict.outputs)]
    for number, ran_cell in enumerate(ran, 1):
        ran_cell["execution_count"] = number
    cells = [cell | {"id": f"cell-{number}", "metadata": {}} for number, cell in enumerate(cells, 1)]
    return {"cells": cells, "metadata": {"kernelspec": KERNEL}, "nbformat": 4, "nbformat_minor": 5}


def tool_table(call: ev.ToolCompleted, arguments: Json) -> str:
    """Tell where a table came from, such as a query: the report cannot make that call again."""
    names = ", ".join(f"`{share['name']}`" for share in call.shares)
    asked = "\n".join(f"{name}: {value}" for name, value in arguments.items())
    shown = "\n\n".join(filter(None, [asked, shortened(call.output, LONGEST_RESULT)]))
    return (
        f"**The tool `{call.name}`** returned {names}. This notebook does not call it again.\n\n{indent(shown, '    ')}"
    )


def markdown_cell(text: str) -> Json:
    """Make a cell of the text. If it has markup that could act, it goes in as our own cleaned HTML, on one line."""
    if ACTIVE.search(text):
        html = re.sub(r"(<[^>]*>)|\$|\\", lambda found: found[1] or f"<span>&#{ord(found[0])};</span>", markdown(text))
        text = "<div>" + html.strip().replace("\n", "&#10;") + "</div>"
    return {"cell_type": "markdown", "source": text}


def code_cell(source: str, done: Execution | None) -> Json:
    outputs = list(outputs_of(done)) if done else []
    return {"cell_type": "code", "source": source, "execution_count": None, "outputs": outputs}


def outputs_of(done: Execution) -> Iterator[Json]:
    if printed := FIGURE_IN_WORDS.sub("", done.output):
        yield {"output_type": "stream", "name": "stdout", "text": printed}
    bundles = [{image["media_type"]: image["data"], "text/plain": "A figure"} for image in done.images]
    for bundle in [*bundles, *map(chart_bundle, done.charts)]:
        yield {"output_type": "display_data", "data": bundle, "metadata": {}}
    if done.error:
        kind, _, message = done.error.strip().splitlines()[-1].partition(": ")
        yield {"output_type": "error", "ename": kind, "evalue": message, "traceback": done.error.splitlines()}
