"""Migrates format 1's records of notebooks, keyed runs, jobs and lessons.

Their fingerprints were single digests, so each part that the events tell is worked out afresh. The rest is left out,
and a replay names it as not checked.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from agentnb.messages import Json
from agentnb.store import payloads
from agentnb.store.format_1.history import History, Rows
from agentnb.support.digests import Parts, digest, text_digest

Record = tuple[str, Json]  # its topic and its fields
KINDS = {"resume": "resume", "step": "step", "approve": "decision", "deny": "decision", "retry": "retry"}
KINDS |= {"rewind": "branch", "fork": "branch"}
NO_READS: Json = {"values": {}, "unchecked": []}


def migrate(rows: Rows, history: History) -> None:
    query = "SELECT topic, key, payload FROM log.records WHERE topic IN ('line', 'map', 'export') ORDER BY serial"
    if not (old := [(topic, key, json.loads(payload)) for topic, key, payload in rows(query)]):
        return
    lines = defaultdict(list)
    new: list[tuple[str, str, Json]] = []
    for topic, key, record in old:
        if topic == "line":
            lines[key].append(record)
        elif topic == "export":
            recordings = [recording_of(history, line) for line in record.pop("lines")]
            new.append((topic, key, record | {"recordings": recordings}))
        elif row := row_of(history, record):
            new.append(("job_row", key, row))
    new += [(topic, "", record) for line, changes in lines.items() for topic, record in memo_of(history, line, changes)]
    [(last,)] = rows("SELECT max(serial) FROM log.records")
    rows("DELETE FROM log.records WHERE topic IN ('line', 'map', 'export')")
    columns = zip(*((topic, key, payloads.dumps(record)) for topic, key, record in new), strict=True)
    if new:
        values = "unnest(?::bigint[]), unnest(?::text[]), unnest(?::text[]), unnest(?::text[])"
        rows(f"INSERT INTO log.records SELECT {values}", [*range(last + 1, last + 1 + len(new))], *map(list, columns))


def asked_by(history: History, session_id: str, run_id: str, started: Json) -> Parts:
    """Work out the parts of a run's fingerprint that its events tell."""
    shares, agent = started.get("shares", ()), started.get("agent") or {}
    cells = takewhile(lambda b: not b.get("text", "").startswith("The user shares the "), started.get("preamble", ()))
    parts: Parts = {
        "text": text_digest("" if started.get("continues_run_id") else started["prompt"]),
        "shared": digest(sorted([share["kind"], share["name"]] for share in shares)),
        "fresh": digest(started.get("fresh", False)),
        "cells": digest([text_digest(block.get("text") or block["source"]["data"]) for block in cells]),
        **{f"share:{share['name']}": share["fingerprint"] or "none" for share in shares},
        "model": digest(agent["models"]),
        "system": digest(None) if agent["system"] is None else text_digest(agent["system"]),
        "tools": digest([name for name in agent["tools"] if re.fullmatch(r"[\w-]+", name)]),
        "sandbox": digest(bool(agent["sandbox"])),
    }
    if len(agent["models"]) == 1 and (setup := history.setup_of(session_id, run_id)):
        parts["settings"] = digest([setup["settings"]])
    return parts


def row_of(history: History, record: Json) -> Json | None:
    """Convert a job's row, if its run had begun."""
    session_id, inherited = record["session_id"], history.inherited.get(record["session_id"], [])
    found = history.first(session_id, "run_started", inherited[-1][1] if inherited else 0)
    if not found or not record["key"]:
        return None
    start = digest(inherited[-1] if inherited else None, found[2].get("parent_tool_call_id"))
    asked = asked_by(history, session_id, *found[1:]) | {"start": start}
    nth = int(record["key"].rpartition(":")[2])
    return {"session_id": session_id, "asked": asked, "nth": nth, "reachable": "", "is_partial": True}


def entry_of(history: History, old: Json, entry_id: str) -> Json | None:
    """Convert an entry. None for `new`, which needs none, and for a prompt whose run never began."""
    verb, (session_id, length), first = old["label"].partition(" ")[0], old["end"], old["first"]
    kind = "prompt" if old["is_prompt"] else KINDS.get(verb, "edit")
    asked: Parts = {"text": text_digest(old["label"]) if len(old["label"]) < 200 else None}
    if kind == "prompt":
        found = history.first(session_id, "run_started", first)
        if not found or found[0] >= length > first or not old["fingerprint"]:
            return None
        asked = asked_by(history, session_id, *found[1:])
    elif verb == "new":
        return None
    elif verb == "edit" and (found := history.first(session_id, "context_edited", first)):
        asked = {"text": text_digest(f"edit {old['label'].split()[1]} {found[2].get('text')}")}
    asked |= {"position": str(first)} if kind in ("branch", "retry") else {}
    asked |= {"options": None} if kind != "prompt" and (old["has_run"] or verb == "compact") else {}
    start = history.canonical(old["start"])
    return {
        "id": entry_id,
        "kind": kind,
        "label": old["label"],
        "session": old["name"],
        "start": start,
        "begin": start,
        "session_id": session_id,
        "first": first,
        "end": history.canonical(old["end"]),
        "asked": asked,
        "state": "stopped" if old["has_run"] else "closed",
        "reads": NO_READS,
        "is_partial": True,
        "writes": old["writes"],
    }


def chained(history: History, line: str, olds: list[Json]) -> Iterator[tuple[Json, Json | None]]:
    """Pair each old entry of a line with its new one, which starts where the one before it ended."""
    ends: dict[str, Json] = {}
    for number, old in enumerate(olds):
        entry, before = entry_of(history, old, f"{line}/{number}"), ends.get(old["source"])
        if entry and before and before["end"] != entry["start"]:
            # Its run went on after its end was recorded, or turns came from no page.
            if (
                before["state"] == "stopped"
                and history.canonical([entry["start"][0], before["end"][1]]) == before["end"]
            ):
                after = max(before["end"][1], before["first"] + (before["kind"] == "prompt"))
                prompt = history.first(entry["start"][0], "run_started", after)
                before["end"] = history.canonical([entry["start"][0], min(entry["start"][1], (prompt or [2**31])[0])])
            entry["start"] = before["end"]
        if entry:
            ends[old["name"]] = entry
        yield old, entry


def auto_names_of(home: str, olds: list[Json]) -> list[str]:
    """List the names that a bare `new` made up."""
    made = (old["name"] for old in olds if old["source"] is None)
    return [name for name in made if re.fullmatch(rf"{re.escape(home)}-\d+", name)]


def recording_of(history: History, line: Json) -> Json:
    entries = [entry for _, entry in list(chained(history, "entry", line["entries"])) if entry]
    bases = {entry["session"]: entry["start"] for entry in reversed(entries)}
    return {
        "home": line["home"],
        "auto_names": auto_names_of(line["home"], line["entries"]),
        "bases": bases,
        "entries": entries,
    }


def memo_of(history: History, line: str, changes: list[Json]) -> Iterator[Record]:
    """Convert a line, which was format 1's record of a notebook or of a session's keys, to the memo's records."""
    on_line: dict[tuple[str, str], Json] = {}
    ever: dict[str, Json] = {}
    about: Json = {}
    switches: Json = {}
    for change in changes:
        for cell, name in change.get("cut", ()):
            on_line.pop((cell, name), None)
        for old in change.get("put", ()):
            on_line[old["cell"], old["name"]] = ever[digest(old["start"], old["fingerprint"], old["end"][0])] = old
        about |= change.get("about", {})
        switches |= change.get("switches", {})
    current = list(chained(history, line, list(on_line.values())))
    standing = {id(old) for old in on_line.values()}
    cut = [entry_of(history, old, f"{line}/cut-{n}") for n, old in enumerate(ever.values()) if id(old) not in standing]
    entries = [*filter(None, cut), *(entry for _, entry in current if entry)]
    if line.startswith("keys:"):
        yield from (("entry", entry) for entry in entries)
        for old, entry in current:
            if entry:
                call = ["work", None, None, None, entry["id"], False]
                yield answer_of(entry["id"], line, None, old["cell"], [call], entry["session_id"])
        return

    home, path = about.get("home", "default"), about.get("notebook")
    auto_names = auto_names_of(home, list(on_line.values()))
    yield "notebook", {"id": line, "home": home, "path": path, "auto_names": auto_names}
    unnamed = (old for old, _ in current if old["source"] is None and old["name"] in auto_names)
    labels = {(old["end"][0], 0): [f"{line}:#{auto_names.index(old['name'])}", 0] for old in unnamed}
    for entry in entries:
        entry["start"] = labels.get(tuple(entry["start"]), entry["start"])
        yield "entry", entry
    yield from answers_of(line, home, current, switches, auto_names)


def answers_of(
    line: str, home: str, current: list[tuple[Json, Json | None]], switches: Json, auto_names: list[str]
) -> Iterator[Record]:
    """Yield each cell's answer, known by the cell's id, and where each session began and ended."""
    cells: dict[str, dict[int, list[Any]]] = defaultdict(dict)
    for cell, name in switches.items():
        if found := re.fullmatch(r"(.*)#(\d+)", cell):
            cells[found[1]][int(found[2])] = ["use", None, None, name, None, False]
    first: dict[str, Json] = {}
    last: dict[str, Json] = {}
    written: dict[str, str] = {}
    for old, entry in current:
        cell, _, nth = old["cell"].partition("/")[0].rpartition("#")
        verb = "new" if old["source"] is None else "work" if old["source"] == old["name"] else "fork"
        target = None if verb == "work" or (verb == "new" and old["name"] in auto_names) else old["name"]
        chosen = old["source"] if old["via"] == "" else None
        if entry or verb == "new":
            cells[cell][int(nth)] = [verb, chosen, None, target, entry and entry["id"], False]
        if entry:
            written[cell] = entry["session_id"]
            first.setdefault(old["source"], entry)
            last[old["name"]] = entry
    for cell, calls in cells.items():
        yield answer_of(f"{line}/{cell}", line, cell, "", [calls[nth] for nth in sorted(calls)], written.get(cell, ""))
    for name, entry in first.items():
        base = {"point": entry["start"], "is_home": name == home, "session_id": entry["session_id"]}
        yield "base", {"notebook": line, "name": name, **base}
    for name, entry in last.items():
        yield "tip", {"notebook": line, "name": name, "entry": entry["id"], "session_id": entry["session_id"]}


def answer_of(answer_id: str, line: str, cell: str | None, source: str, calls: list[Any], session_id: str) -> Record:
    return "answer", {"answer": [answer_id, line, cell, source, False, calls], "session_id": session_id}
