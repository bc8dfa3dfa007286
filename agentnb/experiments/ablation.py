"""`Session.ablate`: which prompts and tool results turn a run's score by their absence."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agentnb import events as ev
from agentnb.context import edits
from agentnb.context.plain_text import text_of_event
from agentnb.context.transcript import Transcript, default_context
from agentnb.errors import UsageError
from agentnb.experiments import subsets
from agentnb.experiments.falls import MOST_PLACES
from agentnb.experiments.trials import Fork, Limits, Trials, run_among, steps_of, trials_of
from agentnb.jobs.scoring import Score
from agentnb.replay.commands import AgentFinder
from agentnb.store.store import Store
from agentnb.support.words import listed
from agentnb.views.experiments import Arm, Contrast, Finding, Shown, ablation_view, percent
from agentnb.views.text import gist

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False, eq=False)
class Ablation(Shown):
    """What `ablate` found.

    verdict: "found", "none", "not_reproduced" (the score turns with nothing dropped) or "undecided".
    positions: the smallest set that it found whose absence turns the score, or an empty list.
    confidence: the probability that dropping them changes the chance of success by 0.3 or more.
    trials: a row for each continuation, with the positions that it `dropped` and its `session`.
    """

    verdict: subsets.Verdict
    positions: list[int]
    confidence: float
    trials: "DataFrame"
    cost: float | None
    _view: dict[str, str] = field(default_factory=dict)


def ablate(
    store: Store,
    events: Sequence[ev.Event],
    at: int | None,
    find: AgentFinder,
    score: Score,
    judge: Any,
    limits: Limits,
) -> Ablation:
    at = step_at(store, events, at)
    run = run_among(store, events, at)
    while later := next((e for e in events if getattr(e.body, "continues_run_id", None) == run.id), None):
        run = run_among(store, events, later.position)  # the step is inherited, and this fork finished its run
    agent = find(run.agent)
    own_prompt = max(event.position for event in events[:at] if ev.is_prompt(event))
    shown = droppable(events[:at])
    if len(shown) > MOST_PLACES:
        raise UsageError(f"ablate takes up to {MOST_PLACES:,} prompts and results, and the context has {len(shown):,}.")

    with trials_of("ablate", run, at, agent, score, judge, limits) as trials:
        succeeded = trials.succeeds(trials.original_score())

        def turned(sets: Sequence[subsets.Dropped]) -> list[bool | None]:
            outcomes = trials.make([Fork(at, edits_for(dropped)) for dropped in sets])
            return [None if outcome is None else outcome != succeeded for outcome in outcomes]

        # Without its own prompt a run has no task, so that is dropped last, alone, and only in the hope of a success.
        last_resort = [own_prompt] if own_prompt in shown and not succeeded else []
        search = subsets.Search(turned)
        finding = search.run([position for position in shown if position != own_prompt], last_resort)

    table = trials.table(dropped=[dropped_by(row.edits) for row in trials.rows])
    headline, detail = in_words(finding, search, trials, succeeded, len(shown))
    remarks = trials.remarks()
    remarks += [] if agent.context is default_context else ["The agent's context function may not heed a drop."]
    told = Finding(
        finding.verdict, headline, detail, trials.labels(), [f"from position {at}", *trials.facts()], remarks
    )
    view = view_of(store, trials, told, [events[position] for position in finding.items], succeeded)
    return Ablation(finding.verdict, finding.items, finding.confidence, table, trials.cost, view)


def step_at(store: Store, events: Sequence[ev.Event], at: int | None) -> int:
    if at is None:
        if not (steps := steps_of(run_among(store, events, len(events))._history)):
            raise UsageError("The run has taken no step, so there is none to take again.")
        return steps[-1]
    if (opening := edits.opening_at(events, at)).kind != "step_started":
        starts = edits.listed([event.position for event in events if event.kind == "step_started"])
        raise UsageError(f"at= takes a step, and position {at} is none. Steps start at: {starts}.")
    return opening.position


def droppable(events: Sequence[ev.Event]) -> list[int]:
    """List the positions of the prompts and results that the next request would hold."""
    transcript = Transcript.of(events)
    items = (item for turn in transcript.turns[transcript.first_turn :] if turn.head.shown for item in turn.items)
    return sorted(i.position for i in items if i.shown and isinstance(i.event.body, ev.RunStarted | ev.CallEnd))


def edits_for(dropped: subsets.Dropped) -> list[ev.ContextEdited]:
    """Make a trial's edits. A drop voids the thinking after it, so every trial and the control go without any."""
    drop = ev.ContextEdited("drop", [[position, position + 1] for position in sorted(dropped)], hidden=True)
    return [ev.ContextEdited("forget_thinking"), *([drop] if dropped else [])]


def dropped_by(made: Sequence[ev.ContextEdited]) -> tuple[int, ...]:
    return tuple(start for edit in made for start, _ in edit.ranges)


def view_of(
    store: Store, trials: Trials, told: Finding, culprits: Sequence[ev.Event], succeeded: bool
) -> dict[str, str]:
    found = tuple(event.position for event in culprits)
    arms: dict[tuple[int, ...], list[bool | None]] = {(): [], found: []}
    examples: dict[tuple[int, ...], str] = {}
    for row in trials.rows:
        arms.setdefault(dropped := dropped_by(row.edits), []).append(outcome := trials.outcome_of(row))
        if outcome == (succeeded != bool(dropped)):
            examples.setdefault(dropped, row.session_id)
    contrast = None
    if found and examples.keys() >= {(), found}:
        one, other = (store.sessions.head(examples[dropped]) for dropped in ((), found))
        contrast = Contrast.of(store, "A fork with it beside one without", ("with", one), ("without", other))
    counted = [Arm(dropped, outcomes.count(True), outcomes.count(False)) for dropped, outcomes in arms.items()]
    quotes = [gist(f"Position {e.position}, {': '.join(text_of_event(e) or ())}", 300) for e in culprits]
    trials.record(told, [(arm.name, arm.successes, arm.trials) for arm in counted], quotes)
    return ablation_view(told, counted, culprits, contrast)


def in_words(
    finding: subsets.Finding, search: subsets.Search, trials: Trials, succeeded: bool, count: int
) -> tuple[str, str]:
    """Give the verdict as a headline and a sentence."""
    turns = "fails" if succeeded else "succeeds"
    among = "the one item" if count == 1 else f"the {count} prompts and results"
    if items := finding.items:
        named = f"{'positions' if items[1:] else 'position'} {listed([*map(str, items)])}"
        return f"Without {named}, the run {turns}.", f"Found among {among}. Confidence {percent(finding.confidence)}."
    if finding.verdict == "not_reproduced":
        return "The outcome was not reproduced.", f"From here the run mostly {turns} with nothing dropped."
    if finding.verdict == "none":
        return "Nothing that was dropped turns the score.", f"It tried {among}. An earlier step may, with at=."
    if search.smallest:
        known = f"It {turns} without {listed([*map(str, sorted(search.smallest))])}, and fewer may do."
        return "Undecided.", f"{known} {trials.stopped_by}"
    return "Undecided.", f"Nothing that was dropped has turned the score so far. {trials.stopped_by}"
