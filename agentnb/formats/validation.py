"""Checks a bundle from a file, so that every view and fold works on what gets into the log."""

import re
import string
from collections.abc import Mapping
from functools import cache
from types import GenericAlias
from typing import Annotated, Any, NotRequired, get_type_hints

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from agentnb import events as ev
from agentnb.context.preview import preview
from agentnb.context.rendering import PHRASES
from agentnb.formats.bundle import Bundle, Part
from agentnb.formats.readers import fields
from agentnb.formats.readers.conversation import Malformed
from agentnb.formats.readers.json_files import check_depth
from agentnb.messages import Json, Usage
from agentnb.state.progress import Progress
from agentnb.state.trace import Trace
from agentnb.store.sessions import check_name
from agentnb.tools.function import explain

ID = re.compile(r"[\w-]{1,100}", re.ASCII)
MAX_RUN_DEPTH = 50


def block(value: Json) -> Json:
    fields.check_block(value)
    return value


def function(tool: Json) -> Json:
    """Check that an inherited tool is a plain definition. A provider's own tool would act."""
    if tool.keys() - {"description"} != {"name", "input_schema"} or not isinstance(tool["name"], str):
        raise ValueError("an inherited tool is not a function's definition")
    return tool


def placeholders(phrase: str) -> set[tuple[str, str | None, str | None]]:
    return {(name, spec, how) for _, name, spec, how in string.Formatter().parse(phrase) if name is not None}


def phrases(given: dict[str, str]) -> dict[str, str]:
    """Check a setup's phrases. As format strings, they could reach into objects or ask for a gigabyte of padding."""
    if not all(name in given and placeholders(given[name]) <= placeholders(ours) for name, ours in PHRASES.items()):
        raise ValueError("a phrase is missing, or has a placeholder that it may not")
    return given


def record(**members: Any) -> Any:
    return TypedDict("Record", members)  # type: ignore[operator]


def records(**members: Any) -> Any:
    return GenericAlias(list, record(**members))


Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")]
Index = Annotated[int, Field(ge=0, lt=2**31)]
Amount = Annotated[float, Field(ge=0, le=1e15)]
Tokens = Annotated[int, Field(ge=0, le=fields.MAX_COUNT)]
Span = Annotated[list[Index], Field(min_length=2, max_length=2)]
Block = Annotated[Json, AfterValidator(block)]
Picture = record(
    media_type=Annotated[str, Field(pattern=f"^({'|'.join(fields.IMAGE_TYPES)})$")],
    data=Annotated[str, Field(pattern=f"^{fields.BASE64.pattern}$")],
)
Table = record(
    columns=list[str],
    rows=list[list[str]],
    shape=Annotated[list[Tokens], Field(min_length=2, max_length=2)],
    caption=NotRequired[str],
)

# What a field of this name must be, in any kind of event, where its annotation says less.
NARROWER: Json = {
    **dict.fromkeys(("step", "started", "slot", "estimated_tokens"), Index),
    **dict.fromkeys(("ms", "first_token_ms", "cost", "retry_in"), Amount | None),
    **dict.fromkeys(("parent_run_id", "parent_tool_call_id", "continues_run_id", "summary_session_id"), Id | None),
    **dict.fromkeys(("content", "preamble"), list[Block]),
    "tool_call_id": Id,
    "target": Index | None,
    "usage": record(**dict.fromkeys(Usage.__slots__, NotRequired[Tokens | None])) | None,
    "ranges": list[Annotated[list[Index], Field(min_length=2, max_length=2)]],
    "approvals": records(tool_call_id=Id, name=str, input=Json),
    "shares": records(kind=str, name=str, parcel=str, fingerprint=str | None, caption=NotRequired[str]),
    "images": GenericAlias(list, Picture),
    "tables": GenericAlias(list, Table),
    # A spec is only text here. It is rebuilt from the allow-list each time that it is shown.
    "charts": records(
        kind=str,
        **dict.fromkeys(("title", "description", "spec", "refusal"), NotRequired[str]),
        image=NotRequired[Picture],
        table=NotRequired[Table],
    ),
    "bulk": record(blob=str, characters=Tokens) | None,
    "sandbox": record(
        confinement=NotRequired[str],
        snapshot=NotRequired[str],
        blobs=NotRequired[str],
        lost=NotRequired[dict[str, str]],
        notice=NotRequired[str],
    )
    | None,
    "sent": record(kept=Index, added=GenericAlias(list, Span | record(role=str, content=list[Block]))) | None,
    "setup": record(
        system=str,
        tools=records(name=NotRequired[str]),
        settings=Json,
        phrases=Annotated[dict[str, str], AfterValidator(phrases)],
        max_result_chars=Index,
        inherited=NotRequired[
            record(system=str, tools=GenericAlias(list, Annotated[Json, AfterValidator(function)]), called=list[str])
        ],
    )
    | None,
    "agent": record(
        name=str,
        models=list[str],
        system=str | None,
        instructions=NotRequired[str | None],
        tools=list[str],
        sandbox=bool | str,
        max_steps=float | None,
        budget=float | None,
        approve=bool,
        retries=NotRequired[Amount],
        max_result_chars=NotRequired[Amount | None],
        origin=record(model=NotRequired[str], approve=NotRequired[bool]) | None,
        custom=NotRequired[bool],
        plain=bool,
    )
    | None,
}


@cache
def checker(kind: str) -> TypeAdapter[Any]:
    members = {name: NotRequired[NARROWER.get(name, hint)] for name, hint in get_type_hints(ev.BODIES[kind]).items()}
    return TypeAdapter(records(**members), config=ConfigDict(strict=True))


def check(bundle: Bundle, known_runs: Mapping[str, tuple[str, str | None]]) -> None:
    """Raise `Malformed` unless a bundle is sound. `known_runs` has the session and parent of each run in the log."""
    runs, seen = dict(known_runs), set[str]()
    for part in bundle.parts.values():
        if part.fork_of and not (part.fork_of.session_id in seen and bundle.has(part.fork_of)):
            raise Malformed(f"session {part.session_id!r:.60} forks from events that the file does not have")
        seen.add(part.session_id)
        check_part(part, runs)
        if part.events:
            check_history(from_last_prompt(bundle.history(part.session_id), part.first))
    for run_id in runs.keys() - known_runs.keys():
        above: str | None = run_id
        for _ in range(MAX_RUN_DEPTH):
            above = runs[above][1] if above in runs else None
        if above:
            raise Malformed(f"run {run_id} is its own ancestor, or nests deeper than the limit of {MAX_RUN_DEPTH}")


def check_part(part: Part, runs: dict[str, tuple[str, str | None]]) -> None:
    if not (ID.fullmatch(part.session_id) and part.session_id.startswith("ses_")):
        raise Malformed(f"{part.session_id!r:.60} is not a session's id")
    if part.name is not None:
        check_name(part.name)
    own_runs: set[str | None] = set()
    for position, event in enumerate(part.events, part.first):
        try:
            if (event.session_id, event.position) != (part.session_id, position):
                raise Malformed("the event is out of place")
            check_event(event)
            if isinstance(event.body, ev.RunStarted):
                run = (part.session_id, event.body.parent_run_id)
                if not event.run_id or event.run_id in own_runs or runs.setdefault(event.run_id, run) != run:
                    raise Malformed("its run's id is missing, or is another run's")
                own_runs.add(event.run_id)
            elif event.run_id not in own_runs and (
                event.run_id or not isinstance(event.body, ev.Emitted | ev.ContextEdited | ev.CredentialUsed)
            ):
                raise Malformed("the event belongs to no run of its session")
        except (Malformed, ValueError) as error:
            cause = explain(error).removeprefix("0.") if isinstance(error, ValidationError) else error
            raise Malformed(f"session {part.session_id}, position {position}: {cause!s:.300}") from None


def check_event(event: ev.Event) -> None:
    if event.run_id is not None and not ID.fullmatch(event.run_id):
        raise Malformed("its run's id is not valid")
    if event.timestamp is not None and not 0 <= event.timestamp <= fields.LAST_SECOND:
        raise Malformed("its time is not valid")
    if type(event.id) is not int:
        raise Malformed("it has no id")
    payload = event.stored_payload
    check_depth(payload)
    if isinstance(event.body, ev.Emitted):
        ev.user_body(event.kind, payload)
    else:
        checker(event.kind).validate_python([payload])


def from_last_prompt(history: list[ev.Event], forked_at: int) -> list[ev.Event]:
    """Cut a fork's history to the run that it forks from. What came before was checked with its parent."""
    for event in reversed(history[:forked_at]):
        if ev.is_prompt(event):
            return history[event.position :]
    return history


def check_history(events: list[ev.Event]) -> None:
    """Check that events are in an order that can happen, by running the folds over them."""
    progress = Progress()
    for event in events:
        body = event.body
        try:
            if isinstance(body, ev.StepEnd) and (not progress.open_step or progress.open_step.position != body.started):
                raise KeyError(body.started)
            progress.apply(event)
        except (KeyError, AssertionError):
            where = f"session {event.session_id}, position {event.position}"
            raise Malformed(f"{where}: a {event.kind} event cannot come here") from None
    try:
        preview(events)
        Trace.of(events)
    except (LookupError, AssertionError, AttributeError, TypeError, ValueError) as error:
        raise Malformed(f"session {events[-1].session_id} is no history that can happen ({error!r:.100})") from None
