"""Reads an open SQLite connection."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from agentnb.sandbox.worker.connections import plain_cursor
from agentnb.sharing.connections.source import Facts, refuse_if_large
from agentnb.sharing.databases.engine import Table, Unreadable, quoted
from agentnb.sharing.databases.sqlite import COLUMNS, SQLite, plain_table, rowid_of

ROWS_AT_A_TIME = 10_000
# The temporary ones come last, since they hide others of the same name.
RELATIONS = """
    SELECT 'main', name FROM main.sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'
    UNION ALL SELECT 'temp', name FROM sqlite_temp_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'
    ORDER BY 1, 2
"""


@contextmanager
def reading(connection: sqlite3.Connection) -> Iterator["SQLiteSource"]:
    with plain_cursor(connection) as cursor:
        yield SQLiteSource(cursor)


class SQLiteSource:
    def __init__(self, cursor: sqlite3.Cursor) -> None:
        self._cursor = cursor
        self.facts = facts = Facts()
        files = {name: file for _, name, file in cursor.execute("PRAGMA database_list").fetchall()}
        self.file = Path(files["main"]).resolve() if files["main"] else None
        facts.left_behind += [f"the attached database {name}" for name in files if name not in ("main", "temp")]
        collations = {name for _, name in cursor.execute("PRAGMA collation_list")} - {"BINARY", "NOCASE", "RTRIM"}
        facts.left_behind += [f"the collation {name}" for name in sorted(collations)]
        facts.setup += ["PRAGMA foreign_keys = ON"] if cursor.execute("PRAGMA foreign_keys").fetchall()[0][0] else []
        if cursor.connection.in_transaction and self.file:
            facts.left_behind.append("what its open transaction has changed")
        elif cursor.connection.in_transaction:  # no other connection can see the database without that
            facts.remarks.append("carries what its open transaction has changed")

    def write(self, target: Path) -> None:
        [(length,)] = self._cursor.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        refuse_if_large(length)
        pages = target.with_name("pages")  # which still hold deleted rows
        pages.write_bytes(self._cursor.connection.serialize() if length else b"")
        try:
            SQLite().rewrite(pages, target)
        except Unreadable:  # it needs a function or a collation of its owner's
            target.unlink(missing_ok=True)
            self.facts.left_behind += ["its constraints and indexes", *SQLite().copy_rows(pages, target)]
        pages.unlink()

    def add_rows(self, target: Path | None, present: list[Table]) -> None:
        usable = {table.name for table in present if not table.reads_outside}
        taken = {table.name.lower() for table in present}
        for database, name in self._cursor.execute(RELATIONS).fetchall():
            is_uncommitted = self.file and self._cursor.connection.in_transaction and name.lower() not in taken
            if database == "main" and (name in usable or is_uncommitted):
                continue
            if target and self._write_rows(database, name, target):
                self.facts.as_rows.append(name)
                if database == "temp" and name.lower() in taken:
                    self.facts.left_behind.append(f"the {name} that the temporary one hides")
            else:
                self.facts.left_behind.append(f"the rows of {name}")

    def _write_rows(self, database: str, name: str, target: Path) -> bool:
        """Copy a table or a view as a table. Returns false for a view that its owner cannot read either."""
        try:
            columns = self._cursor.execute(COLUMNS, [name, database]).fetchall()
            creation = plain_table(self._cursor, database, name, columns)
            names = [*rowid_of(self._cursor, database, name, columns), *(quoted(column) for column, _, _ in columns)]
            # An expression has no declared type, so no converter of the owner's changes its values.
            values = ", ".join(f"+{column} AS c{number}" for number, column in enumerate(names))
            self._cursor.execute(f"SELECT {values} FROM {quoted(database, name)}")
        except sqlite3.OperationalError:
            return False
        insert = f"INSERT INTO {quoted(name)} ({', '.join(names)}) VALUES ({', '.join('?' for _ in names)})"
        with closing(sqlite3.connect(target)) as copy, copy:
            earlier = "SELECT type FROM sqlite_master WHERE name = ? COLLATE NOCASE AND type != 'trigger'"
            copy.execute("PRAGMA secure_delete = ON")
            for (kind,) in copy.execute(earlier, [name]).fetchall():
                copy.execute(f"DROP {kind} {quoted(name)}")
            copy.execute(creation)
            while rows := self._cursor.fetchmany(ROWS_AT_A_TIME):
                copy.executemany(insert, rows)
                refuse_if_large(target.stat().st_size)
        return True
