"""`Session.bisect`: which step lost a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agentnb import events as ev
from agentnb.errors import UsageError, require
from agentnb.experiments import falls
from agentnb.experiments.trials import Fork, Limits, Trials, run_among, steps_of, trials_of
from agentnb.harness.run import Run
from agentnb.jobs.scoring import Score
from agentnb.replay.commands import AgentFinder
from agentnb.store.sessions import Point
from agentnb.store.store import Store
from agentnb.views.experiments import Contrast, Finding, Measured, Shown, bisection_view, percent

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False, eq=False)
class Bisection(Shown):
    """What `bisect` found.

    verdict: "step", "from_start", "not_reproduced" or "undecided".
    position: where the step to blame starts, or None.
    confidence: the probability that the verdict is right; if undecided, that the likeliest answer is.
    trials: a row for each continuation, with the `position` that it forks at and its `session`.
    """

    verdict: falls.Verdict
    position: int | None
    confidence: float
    trials: "DataFrame"
    cost: float | None
    _view: dict[str, str] = field(default_factory=dict)


def bisect(
    store: Store, events: Sequence[ev.Event], chosen: Any, find: AgentFinder, score: Score, judge: Any, limits: Limits
) -> Bisection:
    run = chosen_run(store, events, chosen)
    history = run._history
    if not (positions := steps_of(history)):
        raise UsageError("The run has taken no step, so there is none to blame.")
    if len(positions) > falls.MOST_PLACES:
        raise UsageError(f"bisect takes runs of up to {falls.MOST_PLACES:,} steps, and this has {len(positions):,}.")
    last_step_ended = any(isinstance(event.body, ev.StepCompleted) for event in history[positions[-1] :])
    if run.status != "completed" and run.reason not in ("approval", "superseded") and last_step_ended:
        positions.append(len(history))  # it can go on from its end, so its last step can be to blame too

    with trials_of("bisect", run, positions[0], find(run.agent), score, judge, limits) as trials:
        if trials.succeeds(original := trials.original_score()):
            raise UsageError(
                f"The run succeeded: it scores {original:g}, and the threshold is {limits.threshold:g}. "
                "bisect finds the step that lost a run."
            )
        finding, belief = falls.search(
            len(positions), lambda places: trials.make([Fork(positions[at]) for at in places])
        )
    position = None if finding.place is None else positions[finding.place]
    table = trials.table(position=[row.task for row in trials.rows])
    view = view_of(store, trials, finding, positions, belief.rates().tolist())
    return Bisection(finding.verdict, position, finding.confidence, table, trials.cost, view)


def chosen_run(store: Store, events: Sequence[ev.Event], chosen: Run | str | None) -> Run:
    require(chosen, Run | str | None, "run= takes one of the session's runs, or its id")
    if chosen is None:
        return run_among(store, events, len(events))
    run_id = chosen if isinstance(chosen, str) else chosen.id
    if not (started := next((event for event in events if event.run_id == run_id), None)):
        raise UsageError(f"This session has no run {run_id}.")
    return Run.among(store, events, started)


def view_of(
    store: Store, trials: Trials, finding: falls.Finding, positions: list[int], rates: list[float]
) -> dict[str, str]:
    outcomes = [(row.task, trials.outcome_of(row)) for row in trials.rows]
    measured = [
        Measured(position, outcomes.count((position, True)), outcomes.count((position, False)), rate)
        for position, rate in zip(positions, rates, strict=True)
    ]
    history, step, contrast = trials.run._history, [], None
    if (place := finding.place) is not None:
        step = history[positions[place] : positions[place + 1]]
        won = [row for row in trials.rows if row.task <= positions[place] and trials.outcome_of(row)]
        if best := max(won, key=lambda row: row.task, default=None):
            original = ("the run", Point(trials.run.session_id, len(history)))
            other = ("a fork that succeeded", store.sessions.head(best.session_id))
            contrast = Contrast.of(store, "The run beside a fork that succeeded", original, other)
    headline, detail = in_words(finding, measured, trials)
    told = Finding(finding.verdict, headline, detail, trials.labels(), trials.facts(), trials.remarks())
    trials.record(told, [(f"from position {m.position}", m.successes, m.trials) for m in measured if m.trials])
    return bisection_view(told, measured, place, step, contrast)


def in_words(finding: falls.Finding, measured: Sequence[Measured], trials: Trials) -> tuple[str, str]:
    """Give the verdict as a headline and a sentence."""
    sure = f"Confidence {percent(finding.confidence)}."
    tally = f"{sum(m.successes for m in measured)} of {sum(m.trials for m in measured)} continuations succeeded"
    if (place := finding.likeliest) is not None:
        step = f"{place + 1}, at position {measured[place].position}"
        if finding.verdict == "undecided":
            return "Undecided.", f"The likeliest is step {step}. {sure} {trials.stopped_by}"
        before, after = (percent(measured[at].rate) for at in (place, place + 1))
        return f"Step {step}, lost the run.", f"Across it, success falls from about {before} to {after}. {sure}"
    if finding.verdict == "from_start":
        return "No step is to blame: it mostly fails from the start.", f"{tally}. {sure} Try ablate, or another agent."
    if finding.verdict == "not_reproduced":
        return "The failure was not reproduced.", f"{tally}, from late steps as from early ones. {sure}"
    if finding.confidence >= falls.LIKELY:
        first, last = percent(measured[0].rate), percent(measured[-1].rate)
        return "No one step is to blame.", f"Success falls gradually, from about {first} to {last}. {sure}"
    return "Undecided.", f"{tally}. {trials.stopped_by}"
