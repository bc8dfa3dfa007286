"""Opens a log that the first release wrote. Every real migration runs, and then one that changes a table's columns.

Half of the kills are on a log that a crash left with acknowledged events in its tail.
"""

import shutil
import tarfile
from collections import Counter
from functools import partial
from unittest import mock

import agentnb as nb
from agentnb.store import payloads, schema
from agentnb.store.format_1.events import NEW_COLUMNS
from agentnb.store.store import scratch_store
from tests.helpers import ROOT
from tests.kill_campaign.operations import LOG, copy_of, format_of, kill_during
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
NOTES = 2000


def load():
    import agentnb.api.log
    import agentnb.store.format_1.events
    import agentnb.store.format_1.records  # noqa: F401


def work(location):
    schema.MIGRATIONS[:] = [
        step._replace(rewrite=step.rewrite and watched(f"the rewrite to format {number}", step.rewrite))
        for number, step in enumerate(FORMATS, 1)
    ]
    schema.migrate = watched("a migration", schema.migrate)
    watched("opening an older log", nb.Log)(location)


def as_of(version):
    """As the version of agentnb that has this format."""
    return mock.patch.object(schema, "MIGRATIONS", FORMATS[:version])


def read(folder, version=None):
    """Every table's rows, the tail's included, in the log's own format or in a later one."""
    with as_of(version or format_of(folder)), copy_of(folder) as path, scratch_store(path) as store, store.exclusive():
        tables = store.db.rows("SHOW TABLES FROM log")
        return {table: store.db.rows(f"FROM log.{table} ORDER BY ALL") for (table,) in tables}


def check(formats, before, now, after):
    assert now in formats, "the log is between two formats, or has lost rows"


def prepare(folder, with_tail):
    original, path = folder / "original", folder / ".agentnb" / LOG
    with tarfile.open(ROOT / "tests" / "replay" / "released.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    columns = {name: fit for name, fit in payloads.COLUMN_FIELDS.items() if name not in NEW_COLUMNS}
    with as_of(1), mock.patch.object(payloads, "COLUMN_FIELDS", columns), nb.Log(path) as log:
        session = log.session("long")
        fill(log._store, session.id, NOTES)
        log.close()
        with log._store.exclusive():
            if with_tail:
                session.emit("note", {"large": "in the tail " * 1000})
                session.emit("note", {"text": "The last."})
            shutil.copytree(path.parent, original)
    assert format_of(original) == 1
    assert bool((original / f"{LOG}.tail").stat().st_size) == with_tail
    return original


def campaign(kills, folder, seed=0):
    inside = Counter()
    with workers(__name__, folder) as start_worker:
        for with_tail in (False, True):
            original, share = prepare(folder / str(with_tail), with_tail), (kills + with_tail) // 2
            formats = [read(original, version) for version in range(1, len(FORMATS) + 1)]
            assert formats[0]["records"] != formats[1]["records"], "format 2 had nothing to rewrite"
            counts, after = kill_during(start_worker, original, share, partial(check, formats), seed, read)
            assert after == formats[-1] and len(after["events"]) == len(formats[0]["events"])
            rewritten = sum(str(value).startswith('{"was":') for row in after["events"] for value in row)
            assert rewritten == NOTES + 2 * with_tail, "an event was not migrated"
            inside += counts
    return inside
