"""Adds an export's sessions to a log, under the ids that they had."""

from agentnb import events as ev
from agentnb.formats import validation
from agentnb.formats.batch import Batch
from agentnb.formats.blob_transfer import BlobTransfer
from agentnb.formats.bundle import Bundle, Part, parts_in, with_whole_outputs, without_keys
from agentnb.formats.readers.conversation import Malformed
from agentnb.state.progress import Progress
from agentnb.store.relations import run_parents
from agentnb.store.store import Store
from agentnb.support.blobs import Blobs


def merge(store: Store, bundle: Bundle, blobs: Blobs) -> tuple[int, BlobTransfer]:
    """Add what the log lacks of a bundle. Returns how many events are new, and the transfer of their blobs."""
    validation.check(bundle, run_parents(store))
    transfer = BlobTransfer(blobs, store.blobs)
    with store.transaction():
        ours, batch = parts_in(store, bundle.parts), Batch(store)
        parts = [without_keys(with_whole_outputs(part, blobs)) for part in bundle.parts.values()]
        rests = [rest_of(part, ours[part.session_id]) if part.session_id in ours else part.events for part in parts]
        for part, rest in zip(parts, rests, strict=True):
            if not (had := ours.get(part.session_id)):
                batch.create(part.session_id, part.fork_of)
            if part.name and (not had or (rest and not had.name)):
                batch.name(part.session_id, part.name)
            unused = unused_approvals(bundle, part)
            batch.events += [transfer.carry(disarmed(event, unused)) for event in rest]
        batch.write()
    return len(batch.events), transfer


def rest_of(part: Part, ours: Part) -> list[ev.Event]:
    if ours.fork_of != part.fork_of or any(a.id != b.id for a, b in zip(ours.events, part.events, strict=False)):
        raise Malformed(
            f"the session {part.name or part.session_id} has gone one way in the file and another in this log."
            " Import it into another log, or forget the session here first"
        )
    return part.events[len(ours.events) :]


def unused_approvals(bundle: Bundle, part: Part) -> set[int]:
    """Find the positions of approvals that would let a call run if the session were woken."""
    decided = [event for event in part.events if isinstance(event.body, ev.ApprovalDecided) and event.body.approved]
    calls = Progress.of(bundle.history(part.session_id)).calls.values() if decided else ()
    return {event.position for event in decided if any(call.decision is event.body for call in calls)}


def disarmed(event: ev.Event, unused_approvals: set[int]) -> ev.Event:
    """Take from an event what a file may not decide: an approval, and notebook variables as an agent and tools."""
    if isinstance(body := event.body, ev.ApprovalDecided) and event.position in unused_approvals:
        return event._replace(body=body._replace(approved=False, reason="Its approval was given in another log."))
    if not isinstance(body, ev.RunStarted) or not body.agent:
        return event
    origin = {key: value for key, value in (body.agent.get("origin") or {}).items() if key in ("model", "approve")}
    return event._replace(body=body._replace(agent=body.agent | {"origin": origin}))
