import argparse
import statistics
import sys
from collections import defaultdict

from benchmarks.peers import __doc__ as about
from benchmarks.peers import in_a_kernel, races, report
from benchmarks.peers.api import Api
from benchmarks.peers.contenders import DURABLE_PEERS, LABELS, OURS
from benchmarks.peers.environment import aim_only_at
from benchmarks.peers.tables import publish

SHORT_RUNS_A_ROUND = 5


def measure(api, lengths, rounds):
    short, middle, long = lengths
    samples = defaultdict(list)

    def record(name, measured):
        for measure, value in measured:
            samples[name, measure].append(value)
            print(f"{name}, {measure}: {value:.2f}", file=sys.stderr)

    def medians():
        return {key: statistics.median(values) for key, values in samples.items()}

    for _ in range(rounds):
        for name in LABELS:
            record(name, races.runs(api, name, [*[short] * SHORT_RUNS_A_ROUND, middle]))
        record("kernel", in_a_kernel.cold_starts(api))
    record("kernel", in_a_kernel.magic_and_python(api, short, rounds * SHORT_RUNS_A_ROUND))
    for name in LABELS:
        durable = name in (OURS, *DURABLE_PEERS)
        record(name, races.long_life(api, name, long, rounds) if durable else races.runs(api, name, [long]))
    # Long runs are dear, so only the two that decide the ratio are repeated.
    for name in [OURS, report.best_peer(medians(), long)] * (rounds - 1):
        record(name, races.runs(api, name, [long]))
    return medians()


def main():
    parser = argparse.ArgumentParser(description=about)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--quick", action="store_true", help="one round of shorter runs")
    choice.add_argument("--write", action="store_true", help="put the tables into docs/performance.md")
    lengths, rounds = ((20, 50, 100), 1) if parser.parse_args().quick else ((20, 200, 1000), 3)
    api = Api()
    aim_only_at(api.url)
    medians = measure(api, lengths, rounds)
    publish("peers", report.targets(medians, lengths), report.contenders(medians, lengths))


if __name__ == "__main__":
    main()
