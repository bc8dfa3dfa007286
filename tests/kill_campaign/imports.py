"""Imports a folder of transcripts, one of which has grown since the last time, and an export with blobs."""

import importlib

import agentnb as nb
from agentnb import events as ev
from agentnb.formats import importer, merging, validation
from agentnb.models import prices
from agentnb.store.store import Store
from tests.formats.transcripts import MODEL, ClaudeCode, chat, write_lines
from tests.kill_campaign.operations import LOG, kill_during, state_of, work_in_a_sandbox
from tests.kill_campaign.workers import watched, workers
from tests.store.helpers import with_a_child


def load():
    for module in ("pandas", "tqdm.auto", "agentnb.api.log", "agentnb.sandbox.local.snapshots"):
        importlib.import_module(module)
    prices.cost("anthropic", MODEL, nb.Usage())
    for kind in ev.BODIES:
        validation.checker(kind)


def work(location):
    importer.BATCH_BYTES = 100_000  # so that there are several commits
    importer.Importer.commit = watched("a transcripts' commit", importer.Importer.commit)
    merging.merge = watched("an export's merge", merging.merge)
    Store.append_many = watched("a write of events", Store.append_many)
    assert not watched("an import", nb.Log(location).import_)("given").failed


def transcript(name, exchanges):
    """With a rewind, and results that are large enough to be stored apart."""
    lines = ClaudeCode(name, second=1000 * len(name))
    start = lines.exchange(f"Start {name}")
    lines.exchange("A wrong turn")
    lines.at = start
    for number in range(exchanges):
        lines.exchange(f"Question {number}", output=f"{name} {number} " * 1000)
    return lines.lines


def prepare(folder):
    given = folder / "given"
    with nb.Log(folder / "original" / LOG) as log:
        log.session("mine").emit("note")
        log.import_(write_lines(given / "a-grown.jsonl", transcript("a-grown", 2)))
    for name in ("a-grown", "b", "d-last"):
        write_lines(given / f"{name}.jsonl", transcript(name, 12))
    write_lines(given / "e-chats.jsonl", [chat(f"Question {number}") for number in range(30)])
    with nb.Log(folder / "source" / LOG) as source:
        work_in_a_sandbox(source.session("noisy"))
        source["noisy"].fork(5, name="fork").emit("note")
        source.session("nested").run("Ask the helper.", with_a_child())
        source.export(given / "c-export.duckdb")
    return state_of(folder / "source")


def campaign(kills, folder, seed=0):
    exported = prepare(folder)

    def check(before, now, after):
        for id in before.sessions | now.sessions:
            assert now.sessions[id] in (before.sessions.get(id), after.sessions[id]), "a session is there in part"
        assert now.blobs == (exported.blobs if now.sessions.keys() & exported.sessions.keys() else set())

    with workers(__name__, folder, {"TQDM_DISABLE": "1"}) as start_worker:
        inside, after = kill_during(start_worker, folder / "original", kills, check, seed)
    for id, events in exported.sessions.items():
        assert [event.id for event in after.sessions[id]] == [event.id for event in events]
    assert exported.blobs == after.blobs
    assert len(after.sessions) == 1 + 3 * 2 + 30 + len(exported.sessions)
    return inside
