"""Opens a format-1 log, with a migration that changes a table's columns and rewrites its rows.

Half of the kills are on a log that a crash left with acknowledged events in its tail.
"""

import gzip
import shutil
from collections import Counter
from unittest import mock

import agentnb as nb
from agentnb import events as ev
from agentnb.store import schema
from tests.helpers import ROOT
from tests.kill_campaign.operations import LOG, format_of, kill_during, state_of
from tests.kill_campaign.workers import watched, workers
from tests.store.helpers import fill

# Applied twice, or to some rows only, it shows.
REWRITE = schema.Migration("""
    UPDATE log.events SET payload = '{"was":' || payload || '}' WHERE kind = 'note';
    CREATE TABLE log.wider AS SELECT *, length(payload) AS characters FROM log.events;
    DROP TABLE log.events;
    ALTER TABLE log.wider RENAME TO events;
    ALTER TABLE log.claims ADD COLUMN claimed_at FLOAT8;
""")
FORMATS = [*schema.MIGRATIONS, REWRITE]


def load():
    import agentnb.api.log  # noqa: F401


def work(location):
    schema.MIGRATIONS.append(REWRITE)
    schema.migrate = watched("a migration", schema.migrate)
    watched("opening an older log", nb.Log)(location)


def read(folder):
    """As the version of agentnb that has the log's format would."""
    with mock.patch.object(schema, "MIGRATIONS", FORMATS[: (version := format_of(folder))]):
        return version, state_of(folder)


def rewritten(event):
    return event._replace(body=ev.Emitted({"was": event.payload})) if event.kind == "note" else event


def check(before, now, after):
    assert now in (before, after), "the log is in neither format, or has lost events"


def prepare(folder, with_tail):
    original, path = folder / "original", folder / "source" / LOG
    path.parent.mkdir(parents=True)
    path.write_bytes(gzip.decompress((ROOT / "tests" / "store" / "format-1.duckdb.gz").read_bytes()))
    with nb.Log(path) as log:
        session = log.session("long")
        fill(log._store, session.id, 2000)
        log.close()
        with log._store.db.held():
            if with_tail:
                session.emit("note", {"large": "in the tail " * 1000})
                session.emit("note", {"text": "The last."})
            shutil.copytree(path.parent, original)
    assert bool((original / f"{LOG}.tail").stat().st_size) == with_tail
    return original


def campaign(kills, folder, seed=0):
    inside = Counter()
    with workers(__name__, folder) as start_worker:
        for with_tail in (False, True):
            original, share = prepare(folder / str(with_tail), with_tail), (kills + with_tail) // 2
            counts, (version, after) = kill_during(start_worker, original, share, check, seed, read)
            _, before = read(original)
            sessions = {id: [*map(rewritten, events)] for id, events in before.sessions.items()}
            assert (version, after) == (len(FORMATS), before._replace(sessions=sessions)), "an event was not migrated"
            inside += counts
    return inside
