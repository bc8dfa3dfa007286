"""A story as one HTML page that needs nothing else, and runs no script."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentnb import events as ev
from agentnb.context.turns import is_server_block
from agentnb.messages import Json
from agentnb.support.digests import digest
from agentnb.support.words import listed, plural, size
from agentnb.views.formatting import spent
from agentnb.views.html import render, stylesheet
from agentnb.views.lines import Part, as_json, event_line
from agentnb.views.story import Story
from agentnb.views.text import Space, gist


class Tool(NamedTuple):
    name: str
    description: str
    schema: Part


class Setup(NamedTuple):
    """A request apart from its messages."""

    system: str
    tools: Sequence[Tool]
    settings: Part

    @classmethod
    def of(cls, setup: Json) -> "Setup":
        settings = setup.get("settings", {}) | {"max_result_chars": setup["max_result_chars"]}
        return cls(setup["system"], [*map(tool_of, setup["tools"])], Part("Settings", as_json(settings), "json"))


def tool_of(declared: Json) -> Tool:
    rest = {key: value for key, value in declared.items() if key not in ("name", "description")}
    name = declared.get("name") or declared.get("type")
    return Tool(
        str(name), str(declared.get("description") or ""), Part("Schema", json.dumps(rest, ensure_ascii=False), "json")
    )


class Repeats:
    """Lets a page show a system prompt, a tool or an image once, and link to it from wherever else it is."""

    def __init__(self) -> None:
        self._anchors: dict[str, str] = {}

    def place(self, value: object) -> tuple[str, bool]:
        """Give the value's anchor, and whether this is the first time that the page has it."""
        is_new = (key := digest(value)) not in self._anchors
        return self._anchors.setdefault(key, f"r{len(self._anchors)}"), is_new


def page(title: str, story: Story) -> str:
    """Draw the page."""
    times = [event.created_at for event in story.events if event.created_at]
    days = dict.fromkeys(f"{time.day} {time:%B %Y}" for time in ((min(times), max(times)) if times else ()))
    return render(
        "page",
        title=title,
        story=story,
        days=" to ".join(days),
        left_out=list(left_out(story)),
        stylesheet=stylesheet() + stylesheet("page.css"),
        space=Space.unlimited(),
        repeats=Repeats(),
        setup_of=Setup.of,
        line_of=event_line,
        spent=spent,
        json=as_json,
        document_size=lambda block: size(len(str(block["source"].get("data", ""))) * 3 // 4),
    )


def left_out(story: Story) -> Iterator[str]:
    """Name what the log has of these sessions and the page has not."""
    bodies = [event.body for event in story.events]
    starts = [body for body in bodies if isinstance(body, ev.RunStarted)]
    replies = [block for body in bodies if isinstance(body, ev.StepCompleted) for block in body.content]
    results = [body for body in bodies if isinstance(body, ev.CallEnd)]
    givers = [body for body in bodies if isinstance(body, ev.RunStarted | ev.ToolCompleted)]
    if shared := list({gist(share["name"], 60): None for body in givers for share in body.shares}):
        yield f"the shared data itself ({listed(shared)})"
    if documents := {digest(b) for start in starts for b in start.preamble if b["type"] == "document"}:
        yield f"{plural(len(documents), 'document')} that the model was sent"
    if any(result.charts for result in results):
        yield "the interactive form of charts"
    if any((result.sandbox or {}).get("snapshot") for result in results):
        yield "the sandbox's variables and files"
    if any(block["type"] == "redacted_thinking" or block.get("encrypted_content") for block in replies):
        yield "thinking that the provider encrypted"
    if any(map(is_server_block, replies)):
        yield "the full results of the provider's own tools"
    if any(isinstance(body, ev.StepStarted) and body.sent for body in bodies):
        yield "the exact messages of requests that other code put together"
    for job in story.jobs:
        if job.absent:
            yield f"{plural(job.absent, 'other session')} of the job {gist(job.name, 60)}"
    runs = {event.run_id for event in story.events}
    for experiment in story.experiments.values():
        if experiment.run_id in runs and not story.job_called(experiment.job):
            yield f"the trials of {experiment.job}"
