"""What the model and the sandbox held at a position."""

from collections.abc import Sequence

from agentnb import events as ev
from agentnb.context import custom_requests
from agentnb.context.transcript import Transcript
from agentnb.state.progress import Progress
from agentnb.store.store import Store
from agentnb.support.words import plural
from agentnb.views.context import message_parts
from agentnb.views.lines import Part, as_json


def request_at(events: Sequence[ev.Event]) -> list[Part]:
    """Return the latest request among `events`."""
    step = next((event.position for event in reversed(events) if event.kind == "step_started"), None)
    if step is None:
        return [Part("Request", "No request had been sent yet.", "plain")]
    if not any(getattr(event.body, "setup", None) for event in events[: step + 1]):
        return [Part("Request", "The source of this run did not record its requests.", "plain")]
    return [Part(f"session.request({step})", as_json(custom_requests.sent_request(events[: step + 1])), "json")]


def context_at(events: Sequence[ev.Event]) -> list[Part]:
    messages = Transcript.of(events).layout().messages()
    heading = Part(f"After position {len(events) - 1}", plural(len(messages), "message"), "plain")
    return [heading, *message_parts(messages)]


def variables_at(events: Sequence[ev.Event], store: Store) -> list[Part]:
    """List the names in the sandbox."""
    from agentnb.sandbox.stored import names_in

    progress, title = Progress.of(events), f"After position {len(events) - 1}"
    if progress.snapshot and not store.blobs.has(progress.snapshot):
        return [Part(title, "This snapshot is not in the log: it was freed, or never imported.", "plain")]
    variables, files = names_in(store.blobs, progress.snapshot) if progress.snapshot else ([], [])
    listed = {
        "Variables": variables,
        "Files": files,
        "Shared, for the next call": [share["name"] for share in progress.shares],
        "Not in the snapshot": [f"{name} ({why})" for name, why in progress.lost.items()],
    }
    parts = [Part(kind, "\n".join(names)) for kind, names in listed.items() if names]
    return [Part(title, "The sandbox holds:" if parts else "The sandbox holds nothing.", "plain"), *parts]
