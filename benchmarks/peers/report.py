"""The medians as tables. Each function gives those of one part of the race."""

from benchmarks.peers.contenders import BESIDE, DURABLE_PEERS, FLOOR, LABELS, OURS
from benchmarks.peers.tables import figure, table

SLOW_LABELS = {OURS: LABELS[OURS], BESIDE: "agentnb, beside a second process"} | LABELS
SHARES = {
    OURS: "**agentnb ÷ the best durable peer**",
    BESIDE: "**the same, beside a second process**",
    FLOOR: "the floor ÷ the best durable peer",
}


def best_peer(medians, measure):
    return min((name for name in DURABLE_PEERS if (name, measure) in medians), key=lambda name: medians[name, measure])


def standings(medians, title, columns, labels, *more_rows):
    """A row for each contender, and then ours as a share of the best durable peer's."""

    def share(name, measure):
        ratio = f"{medians[name, measure] / medians[best_peer(medians, measure), measure]:.2f}"
        return ratio if name == FLOOR else f"**{ratio}**"

    rows = [[label, *(figure(medians.get((name, measure))) for measure in columns)] for name, label in labels.items()]
    rows += [[SHARES[name], *(share(name, measure) for measure in columns)] for name in SHARES if name in labels]
    return table([title, *columns.values()], [*rows, *more_rows])


def by_length(lengths):
    return {steps: f"{steps:,} steps" for steps in lengths}


def slow(medians, lengths):
    shares = (f"{medians[OURS, steps] / medians['dbos_steps', steps]:.2f}" for steps in lengths)
    last = ["agentnb ÷ DBOS, which also commits before it acts", *shares]
    return [standings(medians, "ms a step, less the model's", by_length(lengths), SLOW_LABELS, last)]


def instant(medians, lengths):
    long = lengths[-1]
    columns = {("stored", long): f"MB stored, {long:,} steps"}
    for action in ("wake", "fork"):
        columns |= {(action, steps): f"ms to {action} {steps:,}" for steps in (long // 10, long)}
    durable = {name: LABELS[name] for name in (OURS, *DURABLE_PEERS)}
    return [
        standings(medians, "ms a step", by_length(lengths), LABELS),
        standings(medians, "After a crash", columns, durable),
    ]


def kernel(medians):
    def row(label, measure, other, whose):
        return [label, figure(medians["kernel", measure]), f"{figure(medians['kernel', other])} ({whose})"]

    rows = [
        row("`%load_ext agentnb`", "load", "import anthropic", "`import anthropic`"),
        row("to a cold kernel's first request", "cold", "cold SDK", "bare SDK"),
        row("the same, two seconds after `%load_ext`", "after typing", "cold SDK", "bare SDK"),
        row("a step through `%%agent`", "magic", "python", "through Python"),
    ]
    return [table(["In a kernel", "ms", "Against"], rows)]
