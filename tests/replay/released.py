"""Work whose log and lesson the first release wrote, as `released.tar.gz`. Never make that file again.

It was made with that release on the path: python tests/replay/released.py OUTPUT
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

SETUP = """
import pandas as pd
df, notes, item = pd.DataFrame({"mass": [3, 4]}), "Weighed in May.", "first"
def unit() -> str: return "kg"
@nb.tool(approve=True)
def pay(n: int) -> str: return "paid"
helper = nb.Agent(nb.ScriptedModel(["Fine."]), name="helper", system="Be brief.", sandbox=False)
def ask(words):
    %agent ask Consider @words
"""
CELLS = [
    SETUP,
    "%%agent -t unit -t helper\nSum @df and read @data.csv. Call python.",
    "%agent pull total",
    "print('so far')",
    "%%agent --cells 1\nWhat was that?",
    "for item in 'ab':\n    %agent ask Is @item good?",
    "ask('this')",
    "%agent retry",
    "%agent slice 0:8,12:",
    "%%agent edit 0\nSum it. " + "Really. " * 40,
    "%agent compact the sums",
    "%%agent -t unit --steps 1 -m claude-opus-5-6,claude-haiku-5-5\nGo on. Call unit.",
    "%agent step",
    "%agent ask --fresh -s side On the side.",
    "%agent rewind -4",
    "%agent fork idea --at 8",
    "%%agent -a helper\nAnd you?",
    "%agent new",
    "%agent ask Afresh.",
    "%agent new named",
    "%agent ask -t pay Call pay twice.",
    "%agent approve CALL",
    "%agent use analysis",
    "%%agent\nLast.",
]
PYTHON = """
log, agent = nb.Log(), nb.Agent(tools=[unit], sandbox=False)
keyed = [log.session("keyed").run(f"Call unit {n}.", agent, key=f"k{n}", variables={"n": n}) for n in range(3)]
table = log.map(["One.", "Two."], agent, n=2, variables={"df": df}, progress=False)
forks = log.map(None, agent, fork="keyed", at=1, name="forks", progress=False)
"""


def respond(body):
    from tests.standin import call

    turns = [message["content"][-1] for message in body["messages"] if message["role"] == "user"]
    prompt = next(block["text"] for block in reversed(turns) if block["type"] == "text")
    made = next(n for n, block in enumerate(reversed(turns)) if block["type"] == "text")
    if "Call python" in prompt and not made:
        return call("python", code="total = int(df.mass.sum())")
    if "Call unit" in prompt and not made:
        return call("unit")
    if "Call pay" in prompt and made < 2:
        return call("pay", n=made)
    return f"answer-{os.urandom(4).hex()}."


def record(folder):
    from tests.kernels import Kernel
    from tests.standin import StandIn

    (folder / "data.csv").write_text("a\n1\n")
    with StandIn() as api:
        api.respond, shown = respond, []
        kernel = Kernel(folder, env=api.env)
        try:
            kernel.run(SETUP, "cell0")
            kernel.run("%agent ask A question that was then changed.", "cell1")
            for number, source in enumerate(CELLS):
                if number == len(CELLS) - 1:
                    kernel.run("nb.Log()['analysis'].run('From Python.')")
                for _ in range(1 + ("CALL" in source)):  # one cell approves both calls
                    waiting = "CALL" in source and kernel.value("nb.Log()['named'].last_run.approvals")
                    typed = source.replace("CALL", waiting[0]["tool_call_id"]) if waiting else source
                    text = kernel.run(typed, f"cell{number}").text
                shown.append({"source": typed, "shown": text})
            kernel.run("%agent export lesson.duckdb")
            kernel.run(PYTHON + "log.close()")
        finally:
            kernel.stop()
    (folder / "cells.json").write_text(json.dumps(shown))


def scrubbed(member):
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="released-") as name, tarfile.open(sys.argv[1], "x:gz") as archive:
        record(Path(name))
        for kept in ("cells.json", "data.csv", "lesson.duckdb", ".agentnb/log.duckdb", ".agentnb/log.duckdb.blobs"):
            archive.add(Path(name, kept), kept, filter=scrubbed)
