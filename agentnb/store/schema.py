"""The log's tables. The format version is the number of migrations applied; a released one never changes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from agentnb.errors import LogError


class Migration(NamedTuple):
    everywhere: str
    # DuckDB gets no index and no constraint: it has had faults in replaying those from its write-ahead log.
    postgresql: str = ""
    rewrite: Callable[[Callable[..., list[Any]]], None] | None = None  # given a way to run statements with parameters


def rewrite_format_1(rows: Callable[..., list[Any]]) -> None:
    from agentnb.store.format_1 import events, records
    from agentnb.store.format_1.history import History

    history = History(rows)
    records.migrate(rows, history)
    events.migrate(rows, history)


MIGRATIONS = [
    Migration(
        """
        CREATE TABLE log.agentnb (format INTEGER);
        CREATE TABLE log.sessions (
            serial BIGINT, session_id TEXT, parent_session_id TEXT, forked_at INTEGER, created_at FLOAT8, inherited TEXT
        );
        CREATE TABLE log.names (serial BIGINT, name TEXT, session_id TEXT, created_at FLOAT8);
        CREATE TABLE log.events (
            session_id TEXT, position INTEGER, kind TEXT, run_id TEXT, created_at FLOAT8, event_id BIGINT,
            payload TEXT, has_contents BOOLEAN,
            parent_run_id TEXT, step INTEGER, started INTEGER, model TEXT, tool_call_id TEXT, name TEXT,
            input_tokens BIGINT, output_tokens BIGINT, cache_read_tokens BIGINT, cache_write_tokens BIGINT,
            first_token_ms FLOAT8, ms FLOAT8, cost FLOAT8
        );
        CREATE TABLE log.contents (hash TEXT, text TEXT);
        CREATE TABLE log.claims (session_id TEXT, epoch INTEGER);
        CREATE TABLE log.records (serial BIGINT, topic TEXT, key TEXT, payload TEXT);
        """,
        postgresql="""
        CREATE TABLE log.blobs (digest TEXT PRIMARY KEY, data BYTEA);
        ALTER TABLE log.sessions ADD PRIMARY KEY (session_id), ADD UNIQUE (serial);
        ALTER TABLE log.names ADD PRIMARY KEY (serial);
        ALTER TABLE log.events ADD PRIMARY KEY (session_id, position);
        ALTER TABLE log.contents ADD PRIMARY KEY (hash);
        ALTER TABLE log.claims ADD PRIMARY KEY (session_id, epoch);
        ALTER TABLE log.records ADD PRIMARY KEY (serial);
        CREATE INDEX ON log.names (name, serial);
        CREATE INDEX ON log.names (session_id);
        CREATE INDEX ON log.events (run_id);
        CREATE INDEX ON log.events (parent_run_id) WHERE parent_run_id IS NOT NULL;
        CREATE INDEX ON log.records (topic, serial);
        """,
    ),
    Migration(
        """
        ALTER TABLE log.events ADD COLUMN outcome TEXT;
        ALTER TABLE log.events ADD COLUMN failure TEXT;
        ALTER TABLE log.events ADD COLUMN withdrawn BOOLEAN;
        """,
        rewrite=rewrite_format_1,
    ),
]
FORMAT = "SELECT max(format) FROM log.agentnb"
STORED_CONTENTS = "SELECT hash FROM log.contents WHERE hash = ANY(?)"


def refuse_newer(version: int, location: str) -> None:
    if version > len(MIGRATIONS):
        raise LogError(
            f"{location} has log format {version}, and this agentnb reads up to {len(MIGRATIONS)}. Upgrade agentnb."
        )


def migrate(execute: Callable[..., Any], version: int, location: str, postgresql: bool = False) -> None:
    """Bring a log up to date. Each migration commits with its version, so a crash leaves no half of one."""
    refuse_newer(version, location)

    def rows(query: str, *parameters: Any) -> list[Any]:
        result = execute(query.replace("?", "%s") if postgresql else query, parameters)
        return list(result.fetchall()) if result.description else []

    for number, migration in enumerate(MIGRATIONS[version:], version + 1):
        execute("BEGIN")
        try:
            for statements in filter(None, [migration.everywhere, postgresql and migration.postgresql]):
                execute(statements)
            if migration.rewrite and version:  # a new log has nothing to rewrite
                migration.rewrite(rows)
            execute(f"INSERT INTO log.agentnb VALUES ({number})")
            execute("COMMIT")
        except BaseException:
            with suppress(Exception):
                execute("ROLLBACK")
            raise
