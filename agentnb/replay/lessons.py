"""Recordings: the entries that an export carries, and how a notebook replays them under `%agent replay`."""

import difflib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from agentnb.errors import UsageError
from agentnb.formats.bundle import Bundle
from agentnb.formats.readers.json_files import Refused
from agentnb.messages import Json
from agentnb.replay import entries
from agentnb.replay.commands import Command
from agentnb.replay.memo import Memo, Notebook
from agentnb.replay.reading import RECORDING, PageReader, label_of
from agentnb.replay.reads import Inputs, Reads
from agentnb.replay.records import Base, Entry, MemoRecord, NewNotebook
from agentnb.replay.rule import in_words, judge
from agentnb.store.sessions import Point
from agentnb.support.digests import digest, normalized
from agentnb.views.text import readable

LOCAL_INPUTS = "the files and environment variables of the machine that recorded it"


@dataclass(frozen=True)
class Recording:
    """What an export keeps of one notebook."""

    home: str
    auto_names: list[str]
    bases: dict[str, Point]
    entries: list[Entry]


def recording_of(notebook: Notebook, chosen: Iterable[Entry], bundle: Bundle) -> Json:
    """Make a notebook's `Recording`, as JSON: the entries whose events the bundle has, less what is this machine's."""
    carried = [portable(entry) for entry in chosen if entry.happened and is_within(entry, bundle)]
    bases = {entry.session: entry.start for entry in reversed(carried)}
    home = next((e.session for e in carried if e.session in (notebook.home, *notebook.homes)), notebook.home)
    return asdict(Recording(home, notebook.auto_names, bases, carried))


def portable(entry: Entry) -> Entry:
    """Return an entry without what belongs to this machine: absolute paths, its environment, the model's address."""

    def is_local(part: str) -> bool:
        return part.startswith("environment:") or os.path.isabs(part.partition(":")[2])

    def shared(parts: dict[str, Any]) -> dict[str, Any]:
        return {part: value for part, value in parts.items() if not is_local(part)}

    has_local = any(map(is_local, entry.reads.values))
    reads = Reads(shared(entry.reads.values), entry.reads.unchecked) | Reads({}, [LOCAL_INPUTS] if has_local else [])
    asked = {part: value for part, value in entry.asked.items() if part != "address"}
    return replace(entry, asked=asked, reads=reads, left=shared(entry.left), found=shared(entry.found))


def is_within(entry: Entry, bundle: Bundle) -> bool:
    return all(bundle.has(point) for point in (entry.start, entry.begin, entry.end) if point.length)


def take_in(memo: Memo, bundle: Bundle, path: Path) -> tuple[str, int]:
    """Add an imported export's recordings to the memo. Returns their id, and the first one's number of entries."""
    recording, records, counts = RECORDING + digest(bundle.recordings), list[MemoRecord](), []
    if not bundle.recordings:
        raise UsageError(f"{path} has no notebook's cells. Write it with %agent export, in the notebook to replay.")

    def own(point: Point) -> Point:
        """Keep a recording's empty starts apart from the user's own, which a file may not name."""
        return point if point.length else Point(f"{recording}/{point.session_id}", 0)

    try:
        for number, stored in enumerate(msgspec.convert(bundle.recordings, list[Recording])):
            given, bases = stored.entries, stored.bases
            if not all(is_within(e, bundle) and 0 <= e.first <= e.end.length and "text" in e.asked for e in given):
                raise ValueError("a cell's events are not in the file")
            if not all(base.length == 0 or bundle.has(base) for base in bases.values()):
                raise ValueError("a session's start is not in the file")
            id, anchor = f"{recording}/{number}", next(iter(bundle.parts))
            records.append(
                NewNotebook(id, stored.home, auto_names=stored.auto_names, recording=recording, session_id=anchor)
            )
            records += [Base(id, name, own(base), name == stored.home, anchor) for name, base in bases.items()]
            for entry in map(portable, given):
                entry = replace(entry, start=own(entry.start), begin=own(entry.begin), end=own(entry.end))
                entry = replace(entry, id=f"{recording}/{entry.id}", session_id=entry.end.session_id, state="closed")
                records.append(entry)
            counts.append(len(given))
    except (LookupError, TypeError, ValueError, StopIteration, msgspec.ValidationError):
        raise Refused(path, "its record of a notebook's cells is damaged") from None
    if f"{recording}/0" not in memo.notebooks:
        memo.add(*records)
    return recording, counts[0]


def is_recorded(entry: Entry) -> bool:
    return entry.id.startswith(RECORDING)


def next_recorded(reader: PageReader, session: str, starts: Sequence[Point]) -> Entry | None:
    """Find the recording's next cell in this session, if it has one."""
    if not reader.recording:
        return None
    ahead = (entry for start in starts for entry in reversed(reader.memo.starting_at(start)))
    recorded = (e for e in ahead if e.id.startswith(reader.recording) and e.id not in reader.used)
    return next((entry for entry in recorded if entry.session == session), None)


def mismatch(reader: PageReader, command: Command, recorded: Entry) -> UsageError:
    lines = ["This cell does not match the recording.", *differences(reader, command, recorded)]
    return UsageError(readable("\n".join([*lines, "To run cells live: %agent replay off"])))


def differences(reader: PageReader, command: Command, recorded: Entry) -> Iterator[str]:
    store = reader.memo.store
    run, asked = entries.run_of(store, recorded), command.parts(recorded.begin)
    others = (e for e in reader.memo.entries.values() if e.id.startswith(str(reader.recording)))
    if asked["text"] != recorded.asked["text"] or command.kind != recorded.kind:
        if any(other.asked["text"] == asked["text"] and other.id not in reader.used for other in others):
            yield f"It comes later. First run: {label_of(recorded)}"
        elif run and command.kind == recorded.kind == "prompt":
            then, now = (normalized(text).split("\n") for text in (run.prompt, command.text))
            yield from ["The prompt differs:", *difflib.unified_diff(then, now, "recorded", "now", lineterm="")]
        else:
            yield f"The recorded cell is: {label_of(recorded)}"
        return
    agent = command.agent_at(recorded.begin)
    verdict = judge(recorded.fingerprint, asked, Inputs(store, agent) if agent else None)
    for part in [*verdict.differs, *verdict.changed]:
        yield f"This differs: {'the content of ' if part.startswith('share:') else ''}{in_words(part)}."
    if run and {"model", "tools"} & {*verdict.differs}:
        models, tools = (", ".join(names or ["none"]) for names in (run.agent.get("models"), run.agent.get("tools")))
        yield f"It was recorded with the model {models}, and the tools {tools}."
