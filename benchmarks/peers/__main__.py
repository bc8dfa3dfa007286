import argparse
import statistics
import sys
import time
from collections import defaultdict

from benchmarks.peers import __doc__ as about
from benchmarks.peers import in_a_kernel, races, report
from benchmarks.peers.api import Api
from benchmarks.peers.contenders import BESIDE, DURABLE_PEERS, FLOOR, LABELS, OURS, TOO_HEAVY
from benchmarks.peers.environment import aim_only_at
from benchmarks.peers.tables import publish

SHORT_RUNS_A_ROUND = 5


class Samples:
    def __init__(self):
        self._values = defaultdict(list)

    def add(self, name, measured):
        for measure, value in measured:
            self._values[name, measure].append(value)
            print(f"{name}, {measure}: {value:.2f}", file=sys.stderr)

    def medians(self):
        return {key: statistics.median(values) for key, values in self._values.items()}


def slow(api, lengths, rounds):
    """The shorter runs have processes of their own, and go on beside the long ones."""
    short, middle, long = lengths
    names, samples = [BESIDE, *LABELS], Samples()
    entries = [(name, [*[short] * SHORT_RUNS_A_ROUND * rounds, middle, middle]) for name in names]
    entries += [(name, [long]) for name in names if name not in TOO_HEAVY]
    for (name, steps), value in races.slow_runs(api, entries):
        samples.add(name, [(steps, value)])
    return report.slow(samples.medians(), lengths)


def instant(api, lengths, rounds):
    short, middle, long = lengths
    samples = Samples()
    for _ in range(min(rounds, 2)):
        for name in LABELS:
            samples.add(name, races.runs(api, name, [*[short] * SHORT_RUNS_A_ROUND, middle]))
    for name in (OURS, *DURABLE_PEERS):
        repeats = rounds if name in (OURS, "langgraph_delta") else 1  # each takes a new process
        samples.add(name, races.long_life(api, name, long, repeats))
        restarts = races.long_life(api, name, long // 10, repeats)
        samples.add(name, (sample for sample in restarts if isinstance(sample[0], tuple)))
    for name in (FLOOR, "bare_sdk"):
        samples.add(name, races.runs(api, name, [long]))
    # Long runs are dear, so only the two that decide the ratio are repeated.
    for name in [OURS, report.best_peer(samples.medians(), long)] if rounds > 1 else []:
        samples.add(name, races.runs(api, name, [long]))
    return report.instant(samples.medians(), lengths)


def kernel(api, lengths, rounds):
    samples = Samples()
    for _ in range(rounds):
        samples.add("kernel", in_a_kernel.cold_starts(api))
    samples.add("kernel", in_a_kernel.magic_and_python(api, lengths[0], rounds * SHORT_RUNS_A_ROUND))
    return report.kernel(samples.medians())


def main():
    parts = {part.__name__: part for part in (slow, instant, kernel)}
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--quick", action="store_true", help="one round of shorter runs")
    choice.add_argument("--write", action="store_true", help="put the tables into docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part called {unknown.pop()}")
    lengths, rounds = ((20, 50, 100), 1) if options.quick else ((20, 200, 1000), 3)
    api = Api()
    aim_only_at(api.url)
    for name in options.parts or parts:
        began = time.monotonic()
        publish(name, *parts[name](api, lengths, rounds))
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
