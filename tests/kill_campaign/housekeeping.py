"""Forgets one session, and then frees the older snapshots of another."""

import agentnb as nb
from agentnb.store import erasure
from agentnb.store.duckdb.blob_folder import BlobFolder
from tests.kill_campaign.operations import LOG, kill_during, state_of, work_in_a_sandbox
from tests.kill_campaign.workers import watched, workers
from tests.store.helpers import fill


def load():
    import agentnb.api.log
    import agentnb.sandbox.local.snapshots  # noqa: F401


def work(location):
    erasure.erase = watched("a rewrite of the file", erasure.erase)
    BlobFolder.keep_only = watched("a sweep of blobs", BlobFolder.keep_only)
    log = nb.Log(location)
    if "doomed" in log:
        watched("forget", log.forget)("doomed", confirm=True)
    watched("gc", log.gc)(history=True)


def check(before, now, after):
    assert now in (before, after), "a session is there in part, or has lost its data"


def campaign(kills, folder, seed=0):
    with nb.Log(folder / "original" / LOG) as log:
        work_in_a_sandbox(kept := log.session("kept"))
        fill(log._store, kept.id, 1000)
        log.close()
        expected = state_of(folder / "original")
        work_in_a_sandbox(log.session("doomed"))
        log["doomed"].fork(5).emit("note")
    with workers(__name__, folder) as start_worker:
        inside, after = kill_during(start_worker, folder / "original", kills, check, seed)
    assert after == expected
    return inside
