"""Writes format-1.tar.gz: a log whose snapshots are in format 1, and its export. Run it with agentnb at f9b61cc."""

import tarfile
import tempfile
from pathlib import Path

import agentnb as nb

WORK = """
import functools, os, random, sys, numpy as np, pandas as pd
os.makedirs("lib"); open("lib/helper.py", "w").write("RATE = 2"); sys.path.append(os.path.abspath("lib"))
import helper
os.environ["MODE"] = "fast"; os.chdir("lib"); random.seed(1)
frame = pd.DataFrame({"x": np.zeros(10_000), "s": pd.Series(["a", "b"] * 5000, dtype=object)}); same = frame
@functools.cache
def scaled(x): return x * helper.RATE * shared
class Point:
    @functools.cached_property
    def far(self): return scaled(1)
numbers = (n for n in [1])
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with nb.Log(Path(folder, "log.duckdb")) as log:
            model = nb.ScriptedModel([nb.ScriptedModel.call("python", code=WORK), "Done."])
            log.session("main").run("Work.", nb.Agent(model), variables={"shared": 21})
            log.export(Path(folder, "export.duckdb"))
        with tarfile.open(Path(__file__).with_name("format-1.tar.gz"), "w:gz") as archive:
            for name in "log.duckdb", "log.duckdb.blobs", "export.duckdb":
                archive.add(Path(folder, name), name)
