"""Gives format 1's events the facts that they held only as words. Nothing that a model was sent changes."""

import re
from collections.abc import Iterator

from agentnb.messages import Json
from agentnb.store import payloads
from agentnb.store.format_1.history import History, Rows, load_payload

DEFAULT_RESULT_CHARS = 30_000
INTERRUPTED = "The user interrupted this call. It may have done part of its work."
# The harness closed these calls itself, and gave them no time. A tool's own error may have the same words.
OUTCOMES = {
    r"The user denied this call(\.|: .*)": "denied",
    r"This call was not run: the user moved on\.": "skipped",
    r"This call was not run to its end: the user moved on\.": "interrupted",
    r"The process stopped during this call, so its outcome is unknown\. .*": "unknown",
    r"The transcript has no result for this call\.": "unknown",
}
STEP_FAILURES = {  # the first that is found counts
    r"^Interrupted\.$": "interrupted",
    r"^The process stopped before the reply was stored\.$": "died",
    r"^(The output limit cut a tool call off|Middleware asked again)\.": "discarded",
    r"^\S+ declined to answer": "refusal",
    r"^The reply from \S+ broke off|^\S+ called a tool with arguments that are not": "stream",
    r"^\S+ answered (429|529)": "rate_limited",
    r"^The reply ran past the end|^\S+ answered 413|is too long|context.(length|window|limit|size)": "overflow",
    r"^\S+ answered (402|408|5\d\d)|^Cannot reach ": "unavailable",
    r"^\S+ answered 400.*(thinking|different conversation|encrypted_content|reasoning)": "thinking_rejected",
}
RUN_FAILURES = {  # the error's class stood first
    r"^ModelUnavailable: \S+ answered (429|529)": "rate_limited",
    r"^ModelUnavailable:": "unavailable",
    r"^StreamError:": "stream",
    r"^ContextOverflow:": "overflow",
    r"^ThinkingRejected:": "thinking_rejected",
    r"^Refusal:": "refusal",
    r"^ModelError:": "model",
    r"^SandboxError:": "sandbox",
    r"^(LogError|Conflict):": "log",
}
EVENTS_WITH_FACTS = """
    SELECT session_id, position, kind, run_id, created_at, payload FROM log.events
    WHERE kind IN ('run_started', 'run_paused', 'run_failed', 'step_failed', 'tool_failed', 'context_edited')
        OR kind IN ('approval_requested', 'approval_decided')
    ORDER BY session_id, position
"""
SUMMARIES = """
    SELECT opening.session_id, coalesce(closing.created_at, 0), closing.payload
    FROM log.events AS opening JOIN log.events AS closing USING (run_id)
    WHERE opening.parent_run_id IS NOT NULL AND strpos(opening.payload, '"parent_tool_call_id":') = 0
        AND closing.kind = 'run_completed'
"""
TAKEN_KINDS = "kind = 'run_scored'"  # ours now, so an old event of this kind is a user's own
NEW_COLUMNS = ("outcome", "failure", "withdrawn")
UPDATE = """
    UPDATE log.events SET payload = new.payload, has_contents = strpos(new.payload, chr(1)) > 0,
        outcome = new.outcome, failure = new.failure, withdrawn = new.withdrawn
    FROM (
        SELECT unnest(?::text[]) AS session_id, unnest(?::integer[]) AS position, unnest(?::text[]) AS payload,
            unnest(?::text[]) AS outcome, unnest(?::text[]) AS failure, unnest(?::boolean[]) AS withdrawn
    ) AS new
    WHERE events.session_id = new.session_id AND events.position = new.position
"""


def migrate(rows: Rows, history: History) -> None:
    if rows(f"SELECT 1 FROM log.events WHERE {TAKEN_KINDS} LIMIT 1"):
        rows(f"UPDATE log.events SET kind = 'emitted_' || kind WHERE {TAKEN_KINDS}")
    contents: dict[str, str] = {}  # a payload that grows may come to have parts that are stored apart
    changed = [
        (session_id, position, payloads.without_large_parts(fields, contents), *map(fields.get, NEW_COLUMNS))
        for session_id, position, fields in with_facts(rows, history)
    ]
    for stored, _ in rows(payloads.CONTENTS, [*contents]) if contents else ():
        contents.pop(stored, None)
    if contents:
        rows("INSERT INTO log.contents SELECT unnest(?::text[]), unnest(?::text[])", [*contents], [*contents.values()])
    if changed:
        rows(UPDATE, *map(list, zip(*changed, strict=True)))


def with_facts(rows: Rows, history: History) -> Iterator[tuple[str, int, Json]]:
    """Yield the session, the position and the new payload of each event that gains a field."""
    summaries: dict[str, list[tuple[float, str]]] = {}  # by text: when it was written, and in which session
    for session_id, written_at, payload in rows(SUMMARIES):
        summaries.setdefault(load_payload(rows, payload)["text"], []).append((written_at, session_id))
    waiting: dict[str, set[object]] = {}  # by run: the slots of calls that wait, and the ids of those whose child does
    broken: set[str] = set()  # the runs that a tool's own fault is about to fail
    for session_id, position, kind, run_id, created_at, payload in rows(EVENTS_WITH_FACTS):
        fields, facts, waits = load_payload(rows, payload), {}, waiting.setdefault(run_id, set())
        if kind == "approval_requested":
            waits.add(fields["slot"])
        elif kind == "approval_decided":
            waits.discard(fields["slot"])
        elif kind == "run_paused":
            broken.discard(run_id)
            waiting[run_id] = {request.get("within", request.get("slot")) for request in fields.get("approvals", ())}
        elif kind == "tool_failed":
            facts = call_facts(fields, waits)
            broken |= {run_id} if fields.get("again") else set()
        elif kind == "step_failed":
            facts = {"failure": first_match(STEP_FAILURES, fields["error"]) or "model"}
        elif kind == "run_failed":
            facts = {"failure": first_match(RUN_FAILURES, fields["error"]) or ("tool" if run_id in broken else "other")}
            broken.discard(run_id)
        elif kind == "context_edited" and fields["operation"] == "compact":
            # Sessions may have the same summary, as a scripted model's do. This one's was written just before it.
            before = [found for found in summaries.get(fields.get("text", ""), ()) if found[0] <= (created_at or 0)]
            facts = {"names_first_gap": True} | ({"summary_session_id": max(before)[1]} if before else {})
        elif kind == "run_started" and fields.get("agent") and (setup := history.setup_of(session_id, run_id)):
            limit = setup["max_result_chars"]
            facts = {"agent": fields["agent"] | {"max_result_chars": limit}} if limit != DEFAULT_RESULT_CHARS else {}
        if facts:
            yield session_id, position, fields | facts


def call_facts(closing: Json, waiting: set[object]) -> Json:
    error = closing["error"]
    found = (outcome for words, outcome in OUTCOMES.items() if re.fullmatch(words, error, re.DOTALL))
    outcome = next(found, "failed") if closing["ms"] is None else "interrupted" if error == INTERRUPTED else "failed"
    was_waiting = not waiting.isdisjoint((closing["slot"], closing["tool_call_id"]))
    waiting.discard(closing["slot"])
    return {"outcome": outcome} | ({"withdrawn": True} if was_waiting and error.endswith("the user moved on.") else {})


def first_match(patterns: dict[str, str], text: str) -> str | None:
    return next((kind for pattern, kind in patterns.items() if re.search(pattern, text)), None)
