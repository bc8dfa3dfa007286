"""Made `format-1.duckdb.gz`, which every later version must open. Never make it again: add one for a new format."""

import gzip
import sys
import tempfile
from pathlib import Path

import agentnb as nb
from tests.store.helpers import with_a_child

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with nb.Log(Path(folder, "log.duckdb")) as log:
            session, agent = log.session("main"), with_a_child()
            session.run("Ask the helper.", agent, key="first")
            session.fork(5, name="fork").wake(agent)
            session.edit(0, "Ask the helper, please.")
            session.emit("note", {"large": "é" * 5000, "odd": "\0\ud800"})
            session.emit("note", {"text": "Left behind."})
            session.rewind(-1)
            log.session("paused").run("Ask the helper.", agent, steps=1)
        with open(sys.argv[1], "xb") as file:
            file.write(gzip.compress(Path(log.path).read_bytes(), mtime=0))
