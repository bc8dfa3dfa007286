"""Forks, wakes, the prompt cache, replay, sub-agents and interrupts: `python -m benchmarks.core [--write]`."""

import itertools
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Literal

import agentnb as nb
from benchmarks.peers import races
from benchmarks.peers.api import Api
from benchmarks.peers.contenders.ours import AGENT, Contender
from benchmarks.peers.environment import aim_only_at
from benchmarks.peers.job import new_prompt
from benchmarks.peers.tables import figure, publish, table
from tests.helpers import prompt_of, wait_until
from tests.kernels import Kernel
from tests.standin import StandIn, call, search, turn

LONG_STEPS = 2501  # four events a step
DEPTH, HELPERS, LATENCY = 50, 8, 0.5
RECORDS = """invoice customer order shipment ticket contract employee expense product supplier warehouse refund campaign
    lead meeting project milestone incident deployment dashboard report subscription payment quote asset"""
ACTIONS = ("create", "update", "archive", "search", "export", "approve", "assign", "audit")


def ms(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - began) * 1000


def in_ms(label, value):
    return [label, f"{figure(value)} ms"]


def forks_and_wakes(folder):
    api, prompt = Api(), new_prompt(LONG_STEPS)
    aim_only_at(api.url)

    def wake():
        began, arrived = races.killed(api, "ours", "wake", folder, prompt)
        return (arrived - began) * 1000

    with closing(Contender(folder)) as ours:
        session = ours.session(prompt)
        session.run(prompt, AGENT, steps=LONG_STEPS - 1)
        for depth in (0, DEPTH):
            for _ in range(depth):
                session.rewind(len(session)).emit("note")
            what = f"{len(session):,} events, {depth} forks deep" if depth else f"{len(session):,} events"
            yield in_ms(f"Fork of {what}", median(ms(session.fork, -1 - back) for back in range(15)))
            steps = (ms(lambda: session.wake(AGENT, steps=0)) for _ in range(5))
            yield in_ms(f"Wake of {what}, again in one process, to its pause", median(steps))
            ours.close()
            yield in_ms(f"Wake of {what}, in a new process", median(wake() for _ in range(5)))


def cache_reads(api, folder):
    api.script(*(call("read_page", number=number) for number in range(99)), "Done.")
    usage = nb.Log(folder / "log.duckdb").session().run("Read the report.", AGENT).usage
    share = 100 * usage.cache_read_tokens / usage.context_tokens
    yield ["Cache reads among a 100-step run's input tokens", f"{share:.1f}%"]


def sub_agents(api, folder):
    def respond(body):
        if not (prompt := prompt_of(body)).isdigit():
            return turn("Helped.", delay=LATENCY)
        return "Done." if body["messages"][1:] else [call("helper", prompt=f"Part {n}.") for n in range(int(prompt))]

    def delegate(helpers):
        assert len(log.session().run(str(helpers), lead).children) == helpers

    api.respond = respond
    log, lead = nb.Log(folder / "log.duckdb"), nb.Agent(tools=[nb.Agent(name="helper")])
    one, many = map(median, zip(*((ms(delegate, 1), ms(delegate, HELPERS)) for _ in range(3)), strict=True))
    label = f"{HELPERS} sub-agents ({figure(many)} ms) against one ({figure(one)} ms)"
    yield [label, f"{many / one:.2f} times"]


def business_tool(record, action):
    def tool(
        workspace: str,
        ids: list[str],
        fields: dict[str, str] | None = None,
        status: Literal["draft", "open", "closed"] = "open",
        dry_run: bool = False,
    ) -> str:
        return "Done."

    tool.__name__ = f"{action}_{record}"
    tool.__doc__ = f"""{action.title()} {record} records, and return each with its owner and its latest change.

    Args:
        workspace: The workspace that holds the {record} records.
        ids: Which records to {action}, at most 100.
        fields: Values by field name. Dates are in ISO 8601.
        status: Only {record} records in this state.
        dry_run: Report what would happen, and change nothing.
    """
    return tool


def tool_search(api, folder):
    catalogue = list(itertools.starmap(business_tool, itertools.product(RECORDS.split(), ACTIONS)))
    log, use = nb.Log(folder / "log.duckdb"), call("approve_refund", workspace="shop", ids=["R-7"])

    def last_request(tools, *first_turn):
        api.script(first_turn, "Approved.")
        log.session().run("Approve refund R-7.", nb.Agent(tools=tools))
        return sum(count for kind, count in api.usages[-1].items() if kind.endswith("input_tokens"))

    loaded, deferred = last_request(catalogue, use), last_request([nb.ToolSearch(catalogue)], search("refund"), use)
    label = f"Context saved by `ToolSearch` over {len(catalogue)} tools, after one search"
    yield [label, f"{1 - deferred / loaded:.0%}: {deferred:,} tokens for {loaded:,}"]


def interrupts(api, folder):
    started = folder / "started"
    nap = f'def nap() -> None:\n    "Wait."\n    open({str(started)!r}, "w").close()\n    __import__("time").sleep(60)'
    waits = {
        "a model call": lambda body: started.touch() or turn("Late.", delay=60),
        "a function tool": lambda body: call("nap"),
    }

    def interrupt():
        started.unlink(missing_ok=True)
        request = kernel.send("%%agent -t nap\nTake your time.")
        wait_until(started.exists)
        time.sleep(0.1)
        return ms(lambda: (kernel.interrupt(), kernel.collect(request)))

    kernel = Kernel(folder)
    try:
        kernel.run(nap)
        for wait, api.respond in waits.items():
            yield in_ms(f"Interrupt in {wait}, to an idle kernel", median(interrupt() for _ in range(5)))
    finally:
        kernel.stop()


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows = list(forks_and_wakes(Path(folder)))
    for measure in (cache_reads, sub_agents, tool_search, interrupts):
        with tempfile.TemporaryDirectory() as folder, StandIn() as api:
            aim_only_at(api.url)
            rows += measure(api, Path(folder))
            assert not api.refused, api.refused
    publish("core", table(["Measure", "Result"], rows))


if __name__ == "__main__":
    main()
