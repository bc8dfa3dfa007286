"""The medians, by contender and against the targets."""

from benchmarks.peers.contenders import DURABLE_PEERS, LABELS, OURS
from benchmarks.peers.tables import figure, table, verdict


def best_peer(medians, measure):
    return min(DURABLE_PEERS, key=lambda name: medians[name, measure])


def contenders(medians, lengths):
    measures = [*lengths, "stored", "wake", "fork"]
    head = ["Contender", *(f"ms a step, {steps:,} steps" for steps in lengths), "MB stored", "Wake, ms", "Fork, ms"]
    rows = [[label, *(figure(medians.get((name, measure))) for measure in measures)] for name, label in LABELS.items()]
    return table(head, rows)


def targets(medians, lengths):
    def row(label, ours, theirs, whose, limit):
        ratio = ours / theirs
        return [label, figure(ours), f"{figure(theirs)} ({whose})", f"{ratio:.2f}", f"{limit}", verdict(ratio <= limit)]

    def against_peers(label, measure, limit):
        best = best_peer(medians, measure)
        return row(label, medians[OURS, measure], medians[best, measure], LABELS[best], limit)

    def in_a_kernel(label, measure, other, whose, limit):
        return row(label, medians["kernel", measure], medians["kernel", other], whose, limit)

    longest = f"{lengths[-1]:,} steps"
    rows = [
        *(against_peers(f"ms a step, {steps:,} steps", steps, 0.5) for steps in lengths),
        against_peers(f"MB stored, {longest}", "stored", 1),
        against_peers(f"ms to wake {longest} in a new process", "wake", 0.5),
        against_peers(f"ms to fork {longest} in a new process", "fork", 0.5),
        in_a_kernel("ms for `%load_ext agentnb`", "load", "import anthropic", "`import anthropic`", 0.2),
        in_a_kernel("ms to a cold kernel's first request", "cold", "cold SDK", "bare SDK", 1.15),
        in_a_kernel("the same, two seconds after `%load_ext`", "after typing", "cold SDK", "bare SDK", 0.1),
        in_a_kernel("ms a step through `%%agent`", "magic", "python", "through Python", 2),
    ]
    return table(["Measure", "agentnb", "Against", "Ratio", "At most", "Target"], rows)
