"""How often the experiments are right, and what they cost: python -m benchmarks.experiments [--seeds N] [PART...]

The searches are simulated on known rates of success. `real` confirms them with whole runs on a log, and `state` times
a call that changes one field of a large state.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import agentnb as nb
from agentnb.experiments import falls, subsets
from agentnb.experiments.statistics import difference_of, mean_of, rate_of

MAX_RUNS = 100


class Coin:
    """Makes trials that succeed at `rate(what)`, up to a limit."""

    def __init__(self, rate, seed, most=MAX_RUNS):
        self.rate, self.random, self.most, self.made = rate, np.random.default_rng(seed), most, 0

    def __call__(self, batch):
        batch = batch[: self.most - self.made]
        self.made += len(batch)
        return [bool(self.random.random() < self.rate(what)) for what in batch]


def simulated_bisect(rates, seed):
    coin = Coin(rates.__getitem__, seed)
    return falls.search(len(rates), coin)[0], coin.made


def simulated_ablate(count, harmful, needed, low, high, seed):
    coin = Coin(lambda dropped: high if harmful <= dropped and not needed & dropped else low, seed)
    return subsets.Search(coin).run(range(count)), coin.made


def show(rows):
    print(pd.DataFrame(rows).fillna(0).to_string(index=False, float_format="{:.3g}".format), end="\n\n")


def bisect(seeds):
    rows, claims = [], []
    planted = [
        (30, 0.8, 0.1),
        (30, 1, 0),
        (30, 0.95, 0.4),
        (30, 0.6, 0.1),
        (30, 0.5, 0.1),
        (5, 0.8, 0.1),
        (100, 0.8, 0.1),
    ]
    for steps, before, after in planted:
        ends, runs = Counter(), []
        for seed in range(seeds):
            step = seed % (steps - 1)
            finding, made = simulated_bisect([before if at <= step else after for at in range(steps)], seed)
            ends["exact" if finding.place == step else "wrong step" if finding.verdict == "step" else "other"] += 1
            runs.append(made)
            claims.append((finding.confidence, finding.likeliest == step))
        shares = {name: ends[name] / seeds for name in ("exact", "wrong step", "other")}
        rows.append({"steps": steps, "before": before, "after": after, **shares, "runs": statistics.median(runs)})
    show(rows)
    blameless = {f"flat {rate}": [rate] * 30 for rate in (0, 0.1, 0.3, 0.5, 0.8, 0.95)}
    blameless |= {"0.9 to 0.1 evenly": np.linspace(0.9, 0.1, 30), "0.5, then 0.4": [0.5] * 15 + [0.4] * 15}
    blameless |= {"0.9 to 0.1 over 6 steps": np.interp(range(30), [11, 17], [0.9, 0.1])}
    rows = []
    for name, rates in blameless.items():
        found = [simulated_bisect(rates, seed) for seed in range(seeds // 2)]
        claims += [(finding.confidence, finding.likeliest is None) for finding, _ in found]
        verdicts = Counter(finding.verdict for finding, _ in found)
        shares = {name: verdicts[name] / len(found) for name in ("step", "from_start", "not_reproduced", "undecided")}
        rows.append({"no step to blame": name, **shares, "runs": statistics.median(made for _, made in found)})
    show(rows)
    claimed = pd.DataFrame(claims, columns=["confidence", "right"])
    bins = pd.cut(claimed.confidence, [0, 0.6, 0.8, 0.9, 0.97, 0.99, 1])
    show(
        claimed.groupby(bins, observed=True).agg(
            n=("right", "size"), said=("confidence", "mean"), right=("right", "mean")
        )
    )


def ablate(seeds):
    rows = []
    cases = [(64, 1, 0, 0.05, 0.95), (64, 2, 0, 0.05, 0.95), (64, 1, 1, 0.05, 0.95), (64, 1, 0, 0.1, 0.8)]
    for count, harmful, needed, low, high in [
        *cases,
        (8, 1, 2, 0.05, 0.95),
        (256, 1, 0, 0.05, 0.95),
        (16, 1, 0, 0.1, 0.1),
    ]:
        ends, runs = Counter(), []
        for seed in range(seeds):
            items = np.random.default_rng([seed, 1]).permutation(count).tolist()
            bad, good = set(items[:harmful]), set(items[harmful : harmful + needed])
            finding, made = simulated_ablate(count, bad, good, low, high, seed)
            ends[
                "exact"
                if set(finding.items) == (bad if high > low else set())
                else "wrong"
                if finding.items
                else "other"
            ] += 1
            runs.append(made)
        shares = {name: ends[name] / seeds for name in ("exact", "wrong", "other")}
        case = {"items": count, "harmful": harmful if high > low else 0, "needed": needed, "with": low, "without": high}
        rows.append(case | shares | {"runs": statistics.median(runs)})
    show(rows)


def coverage(tasks, trials, alpha, beta, repeats):
    """How often the intervals hold the truth, when each task's rate of success comes from Beta(alpha, beta)."""
    random, truth, covered = np.random.default_rng(0), alpha / (alpha + beta), Counter()
    for _ in range(repeats):
        rates = random.beta(alpha, beta, tasks)
        a, b = (random.binomial(trials, chance) / trials for chance in (rates, 0.8 * rates))
        estimates = {
            "rate": (rate_of(a, tasks * trials), truth),
            "difference": (difference_of(b - a, True), -0.2 * truth),
            "number": (mean_of(rates + random.normal(0, 0.3, tasks)), truth),
        }
        covered.update(name for name, (found, true) in estimates.items() if found.low <= true <= found.high)
    return {name: covered[name] / repeats for name in estimates}


def compare(seeds):
    cases = [
        (50, 5, 2, 2),
        (50, 1, 2, 2),
        (50, 5, 0.5, 0.5),
        (50, 10, 14, 6),
        (50, 5, 4.5, 0.5),
        (50, 1, 9, 1),
        (10, 5, 2, 2),
    ]
    show([{"tasks": t, "trials": n, "mean": a / (a + b), **coverage(t, n, a, b, 10 * seeds)} for t, n, a, b in cases])


@nb.tool(effects=False)
def walk(right: bool, call: nb.ToolCall) -> str:
    """Take a step."""
    call.state["path"].append(right)
    return "Done."


def walker(steps, planted, before, after, seed):
    """Make an agent whose step `planted` goes right at one rate, and whose answer makes up for it at another."""
    random = np.random.default_rng(seed)

    def turn(request):
        step = len(request.messages) // 2
        if step < steps - 1:
            is_right = step != planted or random.random() < (before - after) / (1 - after)
            return nb.ScriptedModel.call("walk", right=bool(is_right))
        return "saved" if random.random() < after else "done"

    return nb.Agent(nb.ScriptedModel([turn] * steps), tools=[walk], sandbox=False)


def arrives(run):
    return all(run.state["path"]) or run.text == "saved"


def real(seeds):
    rows = []
    with tempfile.TemporaryDirectory() as folder, nb.Log(Path(folder, "log.duckdb")) as log:
        for seed in range(max(seeds // 20, 1)):
            planted = 7 * seed % 29
            agent = walker(30, planted, 0.8, 0.1, seed)
            while arrives((session := log.session()).run("Walk.", agent, state={"path": []})):
                pass
            began = time.process_time()
            found = session.bisect(agent, score=arrives, concurrency=1, progress=False)
            starts = [event.position for event in session if event.kind == "step_started"]
            figures = {"runs": len(found.trials), "CPU seconds": time.process_time() - began}
            rows.append({"planted": starts[planted], "found": found.position, "verdict": found.verdict, **figures})
    show(rows)


def state(seeds):
    record = {"name": "A passenger's name", "flight": "LH1", "seat": 12, "paid": True, "note": "x" * 20}
    shapes = {
        "one string": "x" * 5_000_000,
        "50,000 records by key": {f"k{n}": record | {"seat": n} for n in range(50_000)},
        "a list of 50,000 records": [record | {"seat": n} for n in range(50_000)],
    }
    rows = []
    for name, data in shapes.items():

        def touch(use: bool, n: int, call: nb.ToolCall) -> str:
            if use and isinstance(inner := call.state["data"], str):
                call.state["n"] = n
            elif use:
                inner[f"k{n}" if isinstance(inner, dict) else n]["seat"] = -1
            return ""

        figures = {}
        with tempfile.TemporaryDirectory() as folder, nb.Log(Path(folder, "log.duckdb")) as log:
            for use in (False, True):
                script = [*(nb.ScriptedModel.call("touch", use=use, n=n) for n in range(40)), "Done."]
                run = log.session().run(
                    "Go.", nb.Agent(nb.ScriptedModel(script), tools=[touch], sandbox=False), state={"data": data}
                )
                ends = [event for event in run.events if event.kind == "tool_completed"]
                figures[use] = 1000 * statistics.median(np.diff([event.timestamp for event in ends]))
        stored = len(json.dumps(ends[-1].stored_payload))
        rows.append(
            {
                "state": name,
                "MB": len(json.dumps(data)) / 1e6,
                "bytes": stored,
                "added ms": figures[True] - figures[False],
            }
        )
    show(rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (compare, bisect, ablate, real, state)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=400)
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.seeds)
