"""The log file's tables. The format version is the number of migrations applied; a released one never changes."""

from pathlib import Path

from duckdb import DuckDBPyConnection

from agentnb.errors import LogError

# No index and no constraint: DuckDB has had faults in replaying those from its write-ahead log.
MIGRATIONS = [
    """
    CREATE TABLE log.agentnb (format INTEGER);
    CREATE TABLE log.sessions (
        serial BIGINT, session_id VARCHAR, parent_session_id VARCHAR, forked_at INTEGER, created_at DOUBLE,
        inherited STRUCT(session_id VARCHAR, length INTEGER)[]
    );
    CREATE TABLE log.names (serial BIGINT, name VARCHAR, session_id VARCHAR, created_at DOUBLE);
    CREATE TABLE log.events (
        session_id VARCHAR, position INTEGER, kind VARCHAR, run_id VARCHAR, created_at DOUBLE, event_id BIGINT,
        payload VARCHAR, has_contents BOOLEAN,
        parent_run_id VARCHAR, step INTEGER, started INTEGER, model VARCHAR, tool_call_id VARCHAR, name VARCHAR,
        input_tokens BIGINT, output_tokens BIGINT, cache_read_tokens BIGINT, cache_write_tokens BIGINT,
        first_token_ms DOUBLE, ms DOUBLE, cost DOUBLE
    );
    CREATE TABLE log.contents (hash VARCHAR, text VARCHAR);
    CREATE TABLE log.claims (session_id VARCHAR, epoch INTEGER);
    CREATE TABLE log.records (serial BIGINT, topic VARCHAR, key VARCHAR, payload VARCHAR);
    """,
]


def format_of(connection: DuckDBPyConnection, path: Path) -> int:
    from duckdb import CatalogException

    try:
        version: int = connection.execute("SELECT max(format) FROM log.agentnb").fetchall()[0][0]
    except CatalogException:
        raise LogError(f"{path} is a DuckDB database, but not an agentnb log. Choose another path.") from None
    if version > len(MIGRATIONS):
        raise LogError(
            f"{path} has log format {version}, and this agentnb reads up to {len(MIGRATIONS)}. Upgrade agentnb."
        )
    return version


def migrate(connection: DuckDBPyConnection, version: int) -> None:
    """Each migration commits together with its version, so a crash leaves the log in one format or the next."""
    for number, statements in enumerate(MIGRATIONS[version:], version + 1):
        connection.begin()
        try:
            connection.execute(statements)
            connection.execute("INSERT INTO log.agentnb VALUES (?)", [number])
        except BaseException:
            connection.rollback()
            raise
        connection.commit()
        connection.execute("CHECKPOINT log")
