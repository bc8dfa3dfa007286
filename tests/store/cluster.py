"""A PostgreSQL server of the tests' own, on loopback, in a temporary folder."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.helpers import wait_until

USER, PASSWORD = "teacher", "dummy-database-password"


def programs():
    """Debian keeps the server's programs off the path."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Cluster:
    def __init__(self):
        self._numbers = itertools.count()
        # The server refuses to run as root.
        self._account = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.getuid() == 0 else {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="agentnb-postgresql-"))
        self.data = self.folder / "data"
        if self._account:
            shutil.chown(self.folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (self.folder / "password").write_text(PASSWORD)
        self._run("initdb", "-D", self.data, "-U", USER, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N")
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "-D", self.data, "-l", "server.log", "start")

    def crash(self):
        """With no checkpoint, so that the next start must recover."""
        self._run("pg_ctl", "-D", self.data, "-m", "immediate", "stop")

    def url(self):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def empty_database(self):
        """One database serves all, as making one is slow. A new address gets a new store, as in a new process."""
        self.drop_connections()
        self.execute("DROP SCHEMA IF EXISTS log CASCADE")
        return f"{self.url()}?application_name=agentnb_{next(self._numbers)}"

    def drop_connections(self):
        ours = "FROM pg_stat_activity WHERE application_name LIKE 'agentnb%'"
        self.execute(f"SELECT pg_terminate_backend(pid) {ours}")
        wait_until(lambda: not self.execute(f"SELECT pid {ours}"))

    def _run(self, program, *arguments):
        command = [programs() / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, env={"LC_ALL": "C"}, capture_output=True, **self._account)
        assert done.returncode == 0, done.stderr.decode()
