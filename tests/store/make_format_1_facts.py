"""Made `format-1-facts.tar.gz` with the first release: each way in which a call, a step and a run can end.

Never make it again. A session's name says what it holds, and `requests.json` has every request that was sent.
"""

import contextlib
import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import agentnb as nb
from tests.helpers import agent
from tests.standin import StandIn, call, cut_stream, http_error, turn

pay = nb.tool(lambda: "Paid.", name="pay", approve=True)


def work(how: str) -> str:
    """End in the way that is asked."""
    errors = {"mimic": nb.ToolError("The user denied this call."), "crash": KeyError(), "stop": KeyboardInterrupt()}
    raise errors[how]


BOSS = agent(pay, work, agent(pay, name="clerk"), retries=0)


def record(api, log, folder):
    def run(name, *turns, then=lambda session: None, using=BOSS, **options):
        api.script(*turns)
        with contextlib.suppress(nb.ModelError, KeyError, KeyboardInterrupt):
            log.session(name).run("Go. " * 2000, using, **options)
        then(log[name])

    def move_on(session):
        session.run("Never mind.", BOSS)

    run("denied", call("pay"), "So.", then=lambda s: s.deny(s.last_run.approvals[0]["tool_call_id"], "No.", BOSS))
    run("skipped", call("pay"), "So.", then=move_on)
    run("child withdrawn", call("clerk", prompt="Pay."), call("pay"), "So.", then=move_on)
    run("waiting", call("pay"))
    run("mimic", call("work", how="mimic"), "So.")
    run("crash", call("work", how="crash"))
    run("interrupted", call("work", how="stop"))
    run("rate_limited", http_error(429))
    run("unavailable", http_error(500))
    run("stream", cut_stream())
    run("refusal", turn("No.", stop_reason="refusal"))
    run("compacted", "So.", "A summary. " * 500, then=lambda session: session.compact(BOSS))
    run("short results", call("recall", position=0), using=agent(max_result_chars=90), steps=1)
    asked = {"role": "assistant", "content": "", "tool_calls": [{"id": "a", "function": {"name": "f"}}]}
    messages = [{"role": "user", "content": "Go."}, asked, {"role": "user", "content": "Well?"}]
    (folder / "unknown.json").write_text(json.dumps(messages))
    log.import_(folder / "unknown.json")
    steps = log.sql("select session_id, position from steps order by all").itertuples(index=False)
    requests = [[id, position, log.session(id).request(position)] for id, position in steps]
    (folder / "requests.json").write_text(json.dumps(requests))
    log.export(folder / "export.duckdb")


def scrubbed(member):
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, StandIn() as api, tarfile.open(sys.argv[1], "x:gz") as archive:
        os.environ.update(api.env)
        with nb.Log(Path(name, "log.duckdb")) as log:
            record(api, log, Path(name))
        for kept in ("log.duckdb", "export.duckdb", "requests.json"):
            archive.add(Path(name, kept), kept, filter=scrubbed)
