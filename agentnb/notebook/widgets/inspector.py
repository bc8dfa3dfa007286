"""What the model and the sandbox held at a position."""

from collections.abc import Sequence

from agentnb import events as ev
from agentnb.context import custom_requests
from agentnb.context.transcript import Transcript
from agentnb.messages import Json, Usage
from agentnb.notebook.widgets.history import History
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.support.cycle_collector import collector_slowed
from agentnb.tools.code import sandbox_progress
from agentnb.views.formatting import duration
from agentnb.views.lines import Part, event_line
from agentnb.views.request import RequestView
from agentnb.views.request_changes import changes_between, settings_of

KEPT_REQUESTS = 3
SHORTEST_CACHE_SECONDS = 300
MOST_EDITS = 5


class Inspector:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._history = History(store)
        self._requests: dict[int, Json] = {}  # the latest that were rebuilt, by the id of the step's event

    @collector_slowed()
    def request(self, end: Point) -> RequestView | str:
        """Return the latest request before `end`, beside the one before it; or why there is none."""
        events = self._history.until(end)
        steps = (event for event in reversed(events) if isinstance(event.body, ev.StepStarted))
        step, previous = next(steps, None), next(steps, None)
        if not step:
            return "No request had been sent yet."
        first_setup = next((event for event in events if getattr(event.body, "setup", None)), None)
        if not first_setup:
            return "The source of this run did not record its requests."
        request = self._sent(events, step)
        setup = next(filter(None, (getattr(events[at].body, "setup", None) for at in range(step.position, -1, -1))))
        view = RequestView(request["system"], request["tools"], request["messages"])
        view.title = f"Step {step.payload['step']}: session.request({step.position})"
        view.settings = {"model": request["model"]} | settings_of(request)
        view.absent = "none recorded" if setup.get("foreign") else view.absent
        view.notes = [*cache_notes(events, step, previous), *source_notes(setup, request)]
        if previous and previous.position >= first_setup.position:
            view.changes = changes_between(self._sent(events, previous), request)
            view.changes.sentences += edits_among(events[previous.position : step.position])
        return view

    @collector_slowed()
    def context(self, end: Point) -> RequestView:
        layout = Transcript.of(self._history.until(end)).layout()
        title = f"After position {end.length - 1}"
        return RequestView(layout.setup["system"], layout.setup["tools"], layout.messages(), title)

    @collector_slowed()
    def variables(self, end: Point) -> list[Part]:
        """List the names in the sandbox."""
        from agentnb.sandbox.stored import contents_of

        progress, title = sandbox_progress(self._history.until(end)), f"After position {end.length - 1}"
        blobs = self._store.blobs
        if progress.snapshot and not blobs.has(progress.snapshot):
            return [Part(title, "This snapshot is not in the log: it was freed, or never imported.", "plain")]
        variables, files = contents_of(blobs, progress.snapshot, whole=True) if progress.snapshot else ({}, {})
        listed = {
            "Variables": sorted(variables),
            "Files": [path for path in files if not path.endswith("/")],
            "Shared, for the next call": [share["name"] for share in progress.shares],
            "Not in the snapshot": [f"{name} ({why})" for name, why in progress.lost.items()],
        }
        parts = [Part(kind, "\n".join(names)) for kind, names in listed.items() if names]
        return [Part(title, "The sandbox holds:" if parts else "The sandbox holds nothing.", "plain"), *parts]

    def _sent(self, events: Sequence[ev.Event], step: ev.Event) -> Json:
        request = self._requests.pop(step.id, None) or custom_requests.sent_request(events[: step.position + 1])
        self._requests = dict([*self._requests.items(), (step.id, request)][-KEPT_REQUESTS:])
        return request


def cache_notes(events: Sequence[ev.Event], step: ev.Event, previous: ev.Event | None) -> list[str]:
    """Say what the provider counted, which is the only evidence of what its cache did."""
    ends = (event.body for event in events[step.position :] if isinstance(event.body, ev.StepEnd))
    usage = Usage.of(end.usage if (end := next(ends, None)) else None)
    if not usage.context_tokens:
        return []
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    notes = [
        f"The provider counted {usage.context_tokens:,} tokens: {read:,} read from its cache, {written:,} written."
    ]
    waited = step.timestamp - previous.timestamp if previous and previous.timestamp and step.timestamp else 0
    if waited > SHORTEST_CACHE_SECONDS and read < usage.context_tokens / 2:
        notes.append(f"It came {duration(1000 * waited)} after the step before, so the cache may have expired.")
    return notes


def source_notes(setup: Json, request: Json) -> list[str]:
    if setup.get("foreign"):
        return ["Another program sent this request. It is rebuilt from what was imported or recorded, and may differ."]
    if "parameters" not in request and request["model"] != "scripted":
        return ["The settings are those that were chosen. The defaults for thinking and caching were not recorded."]
    return []


def edits_among(events: Sequence[ev.Event]) -> list[str]:
    lines = [event_line(event) for event in events if event.kind == "context_edited"]
    told = [f"At position {line.position}: {line.label} {line.gist}".strip() for line in lines[-MOST_EDITS:]]
    return [f"{len(lines)} edits came between, the last of them these.", *told] if len(lines) > MOST_EDITS else told
