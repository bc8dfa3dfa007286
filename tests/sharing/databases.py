"""Real databases, and a second process as the witness for their locks."""

import sqlite3
import subprocess
import sys

import duckdb

KINDS = ["duckdb", "sqlite-wal", "sqlite-delete"]
# The operating system is asked, since a connection would also wait, and recover what it found.
IS_LOCKED = """
import fcntl, sys
try:
    fcntl.lockf(open(sys.argv[1], "r+b"), fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    print("locked")
"""


def connect(kind, path):
    """Each statement commits, unless a transaction is begun."""
    if kind == "duckdb":
        return duckdb.connect(path)
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.execute(f"PRAGMA journal_mode = {kind.removeprefix('sqlite-')}")
    connection.execute("PRAGMA secure_delete = OFF")  # SQLite's own default, which some builds change
    return connection


def checkpoint(kind, connection):
    connection.execute("CHECKPOINT" if kind == "duckdb" else "PRAGMA wal_checkpoint(TRUNCATE)")


def with_rows(kind, path):
    """An open connection to a table whose `n` sum to 111, of which only 1 has been checkpointed."""
    connection = connect(kind, path)
    connection.execute("CREATE TABLE t (n INTEGER, note TEXT)")
    connection.execute("INSERT INTO t VALUES (1, 'one')")
    checkpoint(kind, connection)
    connection.execute("INSERT INTO t VALUES (10, 'ten'), (100, NULL)")
    return connection


def is_locked(path):
    return bool(subprocess.check_output([sys.executable, "-S", "-c", IS_LOCKED, path]))
