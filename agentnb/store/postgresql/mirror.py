"""A copy of a PostgreSQL log in DuckDB's memory, so that the same views and the same dialect answer for both."""

from duckdb import DuckDBPyConnection

from agentnb.store import payloads, schema
from agentnb.store.database import Database
from agentnb.store.duckdb import tables

LAST_ERASURE = "SELECT max(serial) FROM log.records WHERE topic = 'erasure'"
LENGTHS = """SELECT session_id, (SELECT max(position) + 1 FROM log.events WHERE session_id = sessions.session_id)
    FROM log.sessions"""
NEWER_EVENTS = """SELECT events.* FROM unnest(?::text[], ?::integer[]) AS copied (session_id, length)
    JOIN log.events USING (session_id) WHERE position >= length"""
SESSIONS_AT_A_TIME = 200


class Mirror:
    """Keeps the copy up to date. The log only grows until something is forgotten, so it fetches only what is new."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._copy: DuckDBPyConnection | None = None
        self._erasure = None

    def refreshed(self) -> DuckDBPyConnection:
        [(erasure,)] = self._db.rows(LAST_ERASURE)
        if not self._copy or erasure != self._erasure:
            self._copy, self._erasure = tables.connect(), erasure
            self._copy.execute("ATTACH ':memory:' AS log")
            schema.migrate(self._copy.execute, 0, self._db.location)
        with tables.transaction(self._copy):
            self._copy_events(self._copy)
            for table in ("names", "sessions"):
                [(last,)] = self._copy.execute(f"SELECT coalesce(max(serial), 0) FROM log.{table}").fetchall()
                tables.insert(self._copy, table, self._db.rows(f"SELECT * FROM log.{table} WHERE serial > ?", last))
        return self._copy

    def _copy_events(self, copy: DuckDBPyConnection) -> None:
        copied = dict(copy.execute("SELECT session_id, max(position) + 1 FROM log.events GROUP BY ALL").fetchall())
        grown = [id for id, length in self._db.rows(LENGTHS) if (length or 0) > copied.get(id, 0)]
        for start in range(0, len(grown), SESSIONS_AT_A_TIME):
            some = grown[start : start + SESSIONS_AT_A_TIME]
            rows = self._db.rows(NEWER_EVENTS, some, [copied.get(id, 0) for id in some])
            tables.insert_events(copy, rows, dict(self._db.rows(payloads.CONTENTS, payloads.hashes_in_rows(rows))))
